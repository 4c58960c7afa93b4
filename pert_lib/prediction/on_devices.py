"""Predicts in batches of one fixed shape, which are dealt out to all the devices."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from keras import ops

import modeling
from modeling import Tensor
from pert_lib.prediction.predictor import Predictor, Row
from pert_lib.tasks.features import Features
from pert_lib.tasks.model import TaskModel
from pert_lib.training import batching
from pert_lib.training.interface import Batch, Devices
from pert_lib.training.run_folder.results import require_finite


@dataclasses.dataclass
class OnDevices(Predictor):
    """`function` maps a batch to a tuple of tensors, each with a row per example."""

    function: Callable[[Batch], tuple[Tensor, ...]]
    devices: Devices
    pack: bool = True
    weights: Sequence[Any] = ()  # The model variables that `function` reads.
    shape: batching.BatchShape | None = None  # None: one that suits each call's features.

    def __post_init__(self) -> None:
        self._map = self.devices.mapper(self.function, self.weights)

    def _rows_in_a_part(self, batch_size: int) -> int:
        return self.devices.round_up(batch_size) // self.devices.replicas

    def for_each_of(self, sets: Sequence[Features], batch_size: int) -> "OnDevices":
        """A predictor that runs any of these `sets` in one shape, so that it compiles once."""
        rows, limit = self._rows_in_a_part(batch_size), sets[0].setup.max_seq_length
        longest = max(max(features.sizes()) for features in sets)
        # The longest feature sets the length of a row, and at the end it moves no other feature.
        shapes = (batching.shape_for([*x.sizes(), longest], limit, rows, self.pack) for x in sets)
        return dataclasses.replace(self, shape=max(shapes))

    def stream(
        self, blocks: Iterable[Features], sizes: Sequence[int], batch_size: int
    ) -> Iterator[tuple[Features, Row]]:
        """Runs the same batches that the blocks would make if joined, so it compiles once."""
        replicas = self.devices.replicas
        rows = self._rows_in_a_part(batch_size)
        owners, shape, left_over = collections.deque[Features](), self.shape, None
        for block, following in itertools.pairwise(itertools.chain(blocks, [None])):
            assert block
            owners.extend([block] * len(block.ids))
            shape = shape or batching.shape_for(sizes, block.setup.max_seq_length, rows, self.pack)
            features = block.after(*left_over) if left_over else block
            plan = batching.plan_prediction(features, replicas, rows, self.pack, shape)
            # A block's last batch is put off until the next block, whose first features may fit in
            # it.
            left_over = features, plan.members[-1, 0, 0]
            if steps := len(plan.members) - bool(following):
                results = self._map(functools.partial(batching.batches, features, plan), steps)
                for members, outputs in zip(plan.members[:steps], results, strict=True):
                    require_finite(real := [output[members.ravel() >= 0] for output in outputs])
                    yield from ((owners.popleft(), result) for result in zip(*real, strict=True))


def for_task(model: TaskModel, devices: Devices, pack: bool = True) -> OnDevices:
    """Gives each feature's logits and, if it has targets, its summed loss and their weight."""

    def run(batch: Batch) -> tuple[Tensor, ...]:
        logits = model.logits(batch)
        if "targets" not in batch:
            return (logits,)
        weights = model.metric_weights(batch)["loss"]
        losses = model.head.losses(logits, batch) * weights
        return logits, *(ops.sum(ops.reshape(x, (x.shape[0], -1)), 1) for x in (losses, weights))

    model.encoder.kernels = devices.kernels(recompute=False)
    return OnDevices(run, devices, pack, model.weights)


def for_states(encoder: modeling.BertModel, layers: Sequence[int], devices: Devices) -> OnDevices:
    """Gives each feature's padded states [N, H], once for each of `layers`."""

    def run(batch: Batch) -> tuple[Tensor, ...]:
        states = encoder.encode(batch)
        return tuple(ops.cast(states[layer], "float32") for layer in layers)

    encoder.kernels = devices.kernels(recompute=False)
    return OnDevices(run, devices, False, encoder.weights)
