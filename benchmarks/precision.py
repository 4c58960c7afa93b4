"""Fine-tuning in the precision that is chosen, beside float32: the scores, and the CPU time.

python -m benchmarks.precision DATA OUTPUT_DIR JOB...

The jobs are those of `benchmarks.defaults`. The time covers training and scoring. OUTPUT_DIR must
be new, since a finished run would take no time.
"""

import pathlib
import statistics
import sys
import time

from benchmarks import defaults
from pert_lib import process

SEEDS = (1, 2, 3)


def measure(name: str, data: pathlib.Path, out: pathlib.Path) -> list[str]:
    job, lines = defaults.JOBS[name], []
    rows = job.make(data)
    for precision in ("float32", None):
        title, scores, seconds = precision or "chosen", [], []
        for seed in SEEDS:
            folder, began = out / f"{name}-{title}-{seed}", time.process_time()
            found = defaults.ours(job, rows, folder, precision=precision, random_seed=seed)
            seconds.append(time.process_time() - began)
            scores.append(100 * found[job.metric])
        lines.append(
            f"{name}, {title}: {job.metric} {statistics.fmean(scores):.1f} "
            f"({min(scores):.1f} to {max(scores):.1f}), {statistics.median(seconds):.0f} s"
        )
    return lines


def main(data: str, output_dir: str, *names: str) -> None:
    (out := pathlib.Path(output_dir)).mkdir(parents=True)
    print("\n".join(line for name in names for line in measure(name, pathlib.Path(data), out)))


if __name__ == "__main__":
    process.prepare()
    main(*sys.argv[1:])
