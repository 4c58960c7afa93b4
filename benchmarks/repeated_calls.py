"""The memory of one process after each of ten calls of `api.finetune`.

python -m benchmarks.repeated_calls MODEL glue/SST-2/train.tsv
"""

import argparse
import contextlib
import io
import tempfile

import psutil

from pert_lib import api


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("table")
    options = parser.parse_args()
    with open(options.table) as file:
        cells = [line.rstrip("\n").split("\t") for line in file][1:501]
    rows = [{"text": text, "label": label} for text, label in cells]
    for call in range(1, 11):
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.redirect_stdout(output := io.StringIO()),
            contextlib.redirect_stderr(output),
        ):
            flags = {"init_checkpoint": options.model, "output_dir": folder, "num_train_steps": 10}
            api.finetune("classification", rows, **flags).classify("a fine film")
        print(f"Call {call}: {psutil.Process().memory_info().rss / 1e6:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
