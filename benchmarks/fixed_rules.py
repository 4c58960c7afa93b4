"""What rules that read no text score on PerLM records: the floor under any model's accuracy.

python -m benchmarks.fixed_rules eval.tfrecord
"""

import sys

import numpy as np

from pert_lib.data.records import inspection, stream


def main(pattern: str) -> None:
    data = inspection.inspect(pattern, "eval_file", {})
    (rows,) = stream.evaluation_batches(data, sum(data.counts)).as_numpy_iterator()
    row, slot = np.nonzero(rows["perlm_weights"])
    shifts = (rows["perlm_labels"] - rows["perlm_positions"])[row, slot]
    hits = {
        "any position": 1 / rows["input_mask"].sum(1)[row],
        "itself": shifts == 0,
        "the position before": shifts == -1,
        "the position after": shifts == 1,
    }
    print(f"{len(shifts):,} predictions, {np.count_nonzero(shifts):,} of them moved")
    for rule, hit in hits.items():
        print(f"Point at {rule}: {hit[shifts != 0].mean():.1%} of moved, {hit.mean():.1%} of all")


if __name__ == "__main__":
    main(*sys.argv[1:])
