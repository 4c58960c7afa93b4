"""A PerLM update on the CPU: 4 layers, width 256, length 128, batch 32, dropout 0.1.

python -m benchmarks.step_on_cpu
Each side has a process of its own, and they take turns, so that a busy moment slows them alike.
"""

import contextlib
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from benchmarks import workload
from pert_lib import cli

LAYERS, WIDTH, ROWS, LENGTH, STEPS, ROUNDS = 4, 256, 32, 128, 3, 5
SIDES = ("PyTorch", "Ours", "Ours with --use_xla", "Ours, MLM")
_train: Callable[[int], object]


def ours(side: str) -> Callable[[int], object]:
    cli.prepare_process()
    import tensorflow as tf

    import modeling
    from pert_lib.models.masked_lm import MaskedLM
    from pert_lib.models.objective import Objective
    from pert_lib.models.perlm import PerLM
    from pert_lib.settings import DeviceSettings
    from pert_lib.training import update
    from pert_lib.training.on_tensorflow import devices, trainer

    found = devices.connect(DeviceSettings(use_xla="use_xla" in side))
    config = modeling.BertConfig(**workload.shape(LAYERS, WIDTH))
    batch = workload.perlm_batch(ROWS, LENGTH)
    objective: Objective = PerLM(config)
    if "MLM" in side:
        objective = MaskedLM(config, next_sentence=False)
        renamed = {"positions": "positions", "ids": "labels", "weights": "weights"}
        batch |= {f"masked_lm_{new}": batch[f"perlm_{old}"] for new, old in renamed.items()}
    schedule = update.Schedule(ROWS, 1, 1e-4, 10**6, 0, 0.1, 0)
    batches = tf.data.Dataset.from_tensors(batch).repeat()
    return trainer.Trainer(objective, schedule, found, lambda _: batches).train


def start(side: str) -> None:
    global _train
    if side == "PyTorch":
        from benchmarks import torch_peer

        shape, batch = workload.shape(LAYERS, WIDTH), workload.perlm_batch(ROWS, LENGTH)
        _train = torch_peer.trainer(shape, batch, "cpu")
    else:
        _train = ours(side)
    _train(2)


def tokens_per_second() -> float:
    began = time.perf_counter()
    _train(STEPS)
    return STEPS * ROWS * LENGTH / (time.perf_counter() - began)


def main() -> None:
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in SIDES]
        for started in [pool.submit(start, side) for pool, side in zip(pools, SIDES, strict=True)]:
            started.result()
        rounds = [
            [pool.submit(tokens_per_second).result() for pool in pools] for _ in range(ROUNDS)
        ]
    rates = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for side, rate in zip(SIDES, rates, strict=True):
        print(f"{side}: {rate:,.0f} tokens/s, {rate / rates[0]:.2f} times PyTorch's PerLM")


if __name__ == "__main__":
    main()
