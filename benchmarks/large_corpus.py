"""What each part of a data job costs, and so what the paper's 20 GB of text would.

python -m benchmarks.large_corpus zh.txt google-bert/bert-base-chinese

All the work is done in this process, and measured in CPU time, which other load hardly changes.
"""

import logging
import sys
import tempfile
import time
from pathlib import Path

import create_pretraining_data
from pert_lib import fields
from pert_lib.messages import log

PAPER_BYTES = 20e9


def measure(text: Path, vocabulary: str, **flags: object) -> tuple[dict[str, float], int]:
    """The CPU seconds at each line of the log, by its first word, and the bytes of the records."""
    clock: dict[str, float] = {}

    def note(record: logging.LogRecord) -> bool:
        clock.setdefault(record.getMessage().split()[0], time.process_time())
        return False

    with tempfile.TemporaryDirectory() as folder:
        flags |= {"input_file": text, "output_file": f"{folder}/out", "vocab_file": vocabulary}
        flags |= {"max_seq_length": 512, "num_shards": 8, "num_workers": 1}
        log.addFilter(note)
        create_pretraining_data.main(fields.as_arguments(flags))
        log.removeFilter(note)
        return clock, sum(path.stat().st_size for path in Path(folder).glob("out*"))


def main(text: Path, vocabulary: str) -> None:
    scale = PAPER_BYTES / text.stat().st_size

    def show(title: str, seconds: float) -> None:
        print(f"  {title}: {seconds:.2f} CPU s; for the paper, {seconds * scale / 3600:.2f} hours")

    measure(text, vocabulary, dupe_factor=1)  # Loads the segmenter, which a long job does once.
    for copies in (1, 10):
        clock, size = measure(text, vocabulary, dupe_factor=copies)
        print(f"{copies} copies: {size / 1e6:,.1f} MB; for the paper, {size * scale / 1e9:,.0f} GB")
        show("Without Beam", clock["Wrote"] - clock["Reading"])
        clock, _ = measure(
            text, vocabulary, dupe_factor=copies, beam_options="--runner=FnApiRunner"
        )
        show("Beam's launcher", clock["Handing"] - clock["Reading"])
        show("Beam's workers", clock["Wrote"] - clock["Handing"])


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
