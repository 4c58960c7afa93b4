"""Peak memory of teaching, with an unlabelled file of some size and of ten times that.

python -m benchmarks.teaching_memory MODEL data

MODEL gives the vocabulary. Teacher and student are one narrow layer: real models would take long,
and their memory would hide the file's. Every text is labelled, and is trained on once.
"""

import argparse
import itertools
import json
import pathlib
import tempfile

from benchmarks import labelled_data as sets
from benchmarks import workload
from benchmarks.prediction_memory import peak_megabytes
from pert_lib import fields

SCRIPT = pathlib.Path(__file__).parent.parent / "run_classifier.py"


def measure(model: str, data: pathlib.Path, size: int, folder: pathlib.Path) -> list[float]:
    rows = sets.shuffled(sets.sst2(data, "train"))
    (config := folder / "config.json").write_text(json.dumps(workload.shape(1, 64)))
    flags = {"bert_config_file": config, "vocab_file": model, "do_train": True, "do_eval": False}
    flags |= {"train_file": sets.save_table(folder / "train.csv", rows[:300])}
    untrained = {"output_dir": folder / "teacher", "num_train_steps": 1}
    peak_megabytes(SCRIPT, *fields.as_arguments(flags | untrained))

    flags |= {"teacher": folder / "teacher", "num_train_epochs": 1, "train_batch_size": 512}
    peaks = []
    for count in (size, 10 * size):
        # The number makes each copy a text of its own, since repeats are left out.
        numbered = zip(itertools.cycle(rows), range(count))
        corpus = sets.save_text(folder / "corpus.txt", ((f"{x} {n}", "") for (x, _), n in numbered))
        own = {"unlabelled_file": corpus, "max_unlabelled_examples": count}
        own |= {"output_dir": folder / str(count)}
        peaks.append(peak_megabytes(SCRIPT, *fields.as_arguments(flags | own)))
        print(f"{count:,} texts: {peaks[-1]:,.0f} MB", flush=True)
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=pathlib.Path)
    parser.add_argument("--texts", type=int, default=40_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        small, large = measure(
            arguments.model, arguments.data, arguments.texts, pathlib.Path(folder)
        )
    print(f"{large / small:.2f} times the memory (target: 1.1)")


if __name__ == "__main__":
    main()
