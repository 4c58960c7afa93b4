"""Fine-tuning and prediction at max_seq_length 128: packed rows beside one example to a row.

python -m benchmarks.finetuning MODEL glue/SST-2 conll2003
"""

import functools
import sys
import tempfile

from pert_lib import process

process.prepare()

import numpy as np

from benchmarks import workload
from pert_lib.jobs.finetuning import preparation, trainers
from pert_lib.tasks.classification.task import Classification
from pert_lib.tasks.entities.task import Entities
from pert_lib.tasks.settings import TaskSettings
from pert_lib.tasks.task import Task

STEPS = 8


def measure(task: Task, model: str, data_dir: str, pack: bool) -> tuple[float, float, np.ndarray]:
    """Seconds for some steps of a whole run, seconds to predict, and the predicted labels."""
    with tempfile.TemporaryDirectory() as folder:
        flags = TaskSettings(
            init_checkpoint=model,
            output_dir=folder,
            data_dir=data_dir,
            do_train=True,
            recipe="bert",
            eval_splits="dev" if task.head == "classification" else "test",
            pack_sequences=pack,
        )
        job = preparation.prepare(task, flags)
    (features,) = job.data.scored.values()

    def predict() -> np.ndarray:
        logits, _ = job.predictor.logits(features, 8)
        rows = zip(logits, features.ids, strict=True)
        return np.hstack(
            [x.argmax() if x.ndim == 1 else x[: len(ids)].argmax(1) for x, ids in rows]
        )

    labels, predicting = predict(), workload.median_seconds(predict, 1)
    training = workload.median_seconds(
        functools.partial(trainers.make_trainer(job).train, STEPS), 3
    )
    return training, predicting, labels


def main(model: str, sst2: str, conll: str) -> None:
    for name, task, folder in (
        ("SST-2", Classification("sst2"), sst2),
        ("CoNLL", Entities(), conll),
    ):
        packed, padded = (measure(task, model, folder, pack) for pack in (True, False))
        print(
            f"{name}: a step takes {packed[0] / STEPS:.3f} s, {padded[0] / packed[0]:.1f}x faster; "
            f"prediction {packed[1]:.2f} s, {padded[1] / packed[1]:.1f}x faster (target: 3); "
            f"{(packed[2] != padded[2]).sum()} of {len(packed[2])} predictions differ"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
