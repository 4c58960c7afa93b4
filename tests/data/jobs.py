"""Data jobs of many small chunks, that can be watched and killed. Workers import this file."""

import os
import signal
import sys
from pathlib import Path

import create_pretraining_data as script
from pert_lib import fields
from pert_lib.data import creation
from pert_lib.data.examples.making import ExampleMaker

_VOCAB = Path(__file__).parents[1] / "fixtures/tf1_bert/vocab.txt"
SMALL = {"vocab_file": _VOCAB, "max_seq_length": 32, "dupe_factor": 2, "num_workers": 1}


class WatchedMaker(ExampleMaker):
    """Notes each chunk in $WATCH/made. A file $WATCH/die-N kills, once, whoever makes chunk N."""

    def __call__(self, chunk):
        folder = Path(os.environ["WATCH"])
        if (order := folder / f"die-{chunk.index}").exists():
            order.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        with (folder / "made").open("a") as file:
            file.write(f"{chunk.index} {os.getpid()}\n")
        return super().__call__(chunk)


def watch(set_attribute):
    set_attribute(creation, "ExampleMaker", WatchedMaker)
    set_attribute(creation, "_CHUNK_CHARACTERS", 0)
    set_attribute(creation, "_MIN_CHUNK_CHARACTERS", 1000)


def made_since_last_asked():
    """The index of each chunk, and the process that made it."""
    path = Path(os.environ["WATCH"]) / "made"
    lines = path.read_text().splitlines() if path.exists() else []
    path.unlink(missing_ok=True)
    return [tuple(map(int, line.split())) for line in lines]


def flags(corpus, folder, **changes):
    outputs = {"output_file": f"{folder}/train", "eval_output_file": f"{folder}/eval"}
    return SMALL | outputs | {"input_file": corpus, "num_shards": 3, "eval_fraction": 0.3} | changes


def run(corpus, folder, **changes):
    """Returns the indices of the chunks that had to be made."""
    script.main(fields.as_arguments(flags(corpus, folder, **changes)))
    return sorted(index for index, _ in made_since_last_asked())


def contents(folder):
    """Fails if a folder was left in it."""
    return {path.name: path.read_bytes() for path in folder.iterdir()}


if __name__ == "__main__":
    watch(setattr)
    script.main(sys.argv[1:])
