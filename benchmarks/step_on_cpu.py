"""A pre-training step on a CPU, in the default recipe for a trained model, beside PyTorch.

python -m benchmarks.step_on_cpu [--layers=4] [--width=256] [--use_xla]

That is PerLM with masked tokens, on 16 rows of 128, with dropout, clipping and the update. The
processor's precisions are taken in turn. Our target: 1.3 times the best peer.
"""

import argparse
from collections.abc import Callable, Mapping
from typing import Any

from pert_lib import process

process.prepare()

import numpy as np
import tensorflow as tf

import modeling
from benchmarks import contest, torch_peer, workload
from objectives import PerLM
from pert_lib import hardware
from pert_lib.settings.common import DeviceSettings
from pert_lib.training import update
from pert_lib.training.on_tensorflow import devices, trainer

ROWS, LENGTH, MASK_RATE, TURNS = 16, 128, 0.15, 4
Train = Callable[[int], object]


def ours(shape: Mapping[str, Any], batch: Mapping[str, np.ndarray], **flags: Any) -> Train:
    found = devices.connect(DeviceSettings(**flags))
    objective = PerLM(modeling.BertConfig(**shape), 0, found.dtype_policy, mask_rate=MASK_RATE)
    schedule = update.Schedule(ROWS, 1, 1e-4, 10**6, 0, 0.1, 0)
    batches = tf.data.Dataset.from_tensors(batch).repeat()
    return trainer.Trainer(objective, schedule, found, lambda _: batches).train


def side(train: Train, steps: int) -> contest.Side:
    def run(_: int) -> int:
        train(steps)
        return steps * ROWS * LENGTH

    return run


def main(layers: int, width: int, use_xla: bool) -> None:
    shape, batch = workload.shape(layers, width), workload.perlm_batch(ROWS, LENGTH)
    batch |= {
        "masked_lm_positions": (batch["perlm_positions"] + 1) % LENGTH,
        "masked_lm_ids": batch["input_ids"][:, : batch["perlm_labels"].shape[1]],
        "masked_lm_weights": batch["perlm_weights"],
    }
    flops = hardware.flops_per_token(modeling.BertConfig(**shape), LENGTH)
    flops += round(6 * batch["masked_lm_ids"].shape[1] / LENGTH * width * shape["vocab_size"])
    for precision in contest.precisions():
        trainers = {
            name: torch_peer.trainer(shape, batch, "cpu", precision=precision, compiles=compiles)
            for name, compiles in (("transformers", False), ("The same, compiled", True))
        }
        trainers["Ours"] = ours(shape, batch, precision=precision)
        if use_xla:
            trainers["Ours, with XLA"] = ours(shape, batch, precision=precision, use_xla=True)
        sides = {name: side(x, 3 if width < 512 else 1) for name, x in trainers.items()}
        contest.report(contest.speeds(sides, TURNS), flops, precision)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--use_xla", action="store_true", help="Time that too.")
    main(**vars(parser.parse_args()))
