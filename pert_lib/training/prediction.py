"""Runs a model over features, and gives one result for each, in their order."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tqdm
from keras import ops

import modeling
from modeling import Tensor
from pert_lib.models.task_model import TaskModel
from pert_lib.tasks.task import Features
from pert_lib.training import batching
from pert_lib.training.interface import Batch, Devices
from pert_lib.training.run_folder.results import require_finite


@dataclasses.dataclass
class Predictor:
    """`function` maps a batch to a tuple of tensors, each with a row per example."""

    function: Callable[[Batch], tuple[Tensor, ...]]
    devices: Devices
    pack: bool = True
    weights: Sequence[Any] = ()  # Those that `function` reads.

    def __post_init__(self) -> None:
        self._map = self.devices.mapper(self.function, self.weights)

    def __call__(self, features: Features, batch_size: int) -> Iterator[tuple[Any, ...]]:
        with progress_bar(len(features.ids), delay=5) as bar:
            for result in self.stream(lambda: [features], batch_size):
                bar.update()
                yield result

    def stream(
        self, blocks: Callable[[], Iterable[Features]], batch_size: int
    ) -> Iterator[tuple[Any, ...]]:
        """Runs the very batches that all the blocks would make as one, so it compiles once."""
        replicas = self.devices.replicas
        rows = self.devices.round_up(batch_size) // replicas
        shape, waiting = batching.shape_for(blocks, rows, self.pack), None
        filled = (block for block in blocks() if block.ids)
        for block, following in itertools.pairwise(itertools.chain(filled, [None])):
            assert block
            features = waiting or Features(block.setup)
            features.extend(block)
            plan = batching.plan_prediction(features, replicas, rows, self.pack, shape)
            if following:  # The last step may have room for some of its features.
                waiting = Features(block.setup)
                waiting.extend(features, plan.members[-1, 0, 0])
            if steps := len(plan.members) - bool(following):
                results = self._map(functools.partial(batching.batches, features, plan), steps)
                for members, outputs in zip(plan.members[:steps], results, strict=True):
                    require_finite(real := [output[members.ravel() >= 0] for output in outputs])
                    yield from zip(*real, strict=True)


def progress_bar(total: int, delay: float = 0) -> tqdm.tqdm:
    """Shows only on a terminal."""
    layout = "{l_bar}{bar}| {n:,.0f}/{total:,} [{elapsed}<{remaining}]"
    return tqdm.tqdm(
        desc="Predicting", total=total, bar_format=layout, delay=delay, leave=False, disable=None
    )


def for_task(model: TaskModel, devices: Devices, pack: bool = True) -> Predictor:
    """Gives each feature's logits, its summed loss, and its number of targets."""

    def run(batch: Batch) -> tuple[Tensor, ...]:
        logits, weights = model.logits(batch), model.weights_of(batch)["loss"]
        losses = model.losses_of(logits, batch) * weights
        return logits, *(ops.sum(ops.reshape(x, (x.shape[0], -1)), 1) for x in (losses, weights))

    model.encoder.kernels = devices.kernels(recompute=False)
    return Predictor(run, devices, pack, model.weights)


def for_states(encoder: modeling.BertModel, layers: Sequence[int], devices: Devices) -> Predictor:
    """Gives each feature's padded states [N, H], once for each of `layers`."""

    def run(batch: Batch) -> tuple[Tensor, ...]:
        states = encoder.encode(batch)
        return tuple(ops.cast(states[layer], "float32") for layer in layers)

    encoder.kernels = devices.kernels(recompute=False)
    return Predictor(run, devices, False, encoder.weights)


def logits_and_loss(results: Iterator[tuple[Any, ...]]) -> tuple[list[np.ndarray], float | None]:
    """Collects the results of `for_task`. The loss is None if there were no targets."""
    logits, total, count = [], 0.0, 0.0
    for row, loss, targets in results:
        logits.append(row)
        total, count = total + float(loss), count + float(targets)
    return logits, total / count if count else None
