"""Predicts on one device, straight from NumPy, in batches of texts of similar length.

Shapes: B rows, N positions.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

import modeling
from modeling import Tensor
from pert_lib.objective_kinds import INPUTS
from pert_lib.prediction.predictor import Predictor, Row
from pert_lib.tasks.features import Features
from pert_lib.tasks.model import TaskModel
from pert_lib.training import backends
from pert_lib.training.interface import Batch
from pert_lib.training.run_folder.results import require_finite

# Maps the `INPUTS`, stacked as [3, B, N], to an output row for each example. One stacked argument
# is faster to pass than three.
Function = Callable[[np.ndarray], np.ndarray]
# Texts are sorted by length, and a batch ends before more than `_MOST_PADDING` of it would be
# padding. A batch of up to `_FEW_TOKENS` tokens is exempt.
_MOST_PADDING, _FEW_TOKENS = 0.1, 256
# Features are sorted in groups of this size. That limits how many results are buffered to restore
# the input order, and lets the progress bar move after each group.
_SORTED_TOGETHER = 4096


@dataclasses.dataclass
class ByLength(Predictor):
    function: Function

    def stream(
        self, blocks: Iterable[Features], sizes: Sequence[int], batch_size: int
    ) -> Iterator[tuple[Features, Row]]:
        for features in blocks:
            lengths, firsts = np.array([features.sizes(), features.first_segment_lengths()])
            for first in range(0, len(lengths), _SORTED_TOGETHER):
                results: dict[int, np.ndarray] = {}
                for batch in _batches(lengths[first : first + _SORTED_TOGETHER], batch_size):
                    members = [first + index for index in batch]
                    results |= self._run(features, members, lengths, firsts)
                yield from ((features, (results[index],)) for index in sorted(results))

    def _run(
        self, features: Features, members: list[int], lengths: np.ndarray, firsts: np.ndarray
    ) -> dict[int, np.ndarray]:
        """The result of each member, without its padding. The first member is the longest."""
        index = np.arange(lengths[members[0]])
        mask = index < lengths[members, None]  # [B, N]
        ids = np.zeros(mask.shape, np.int32)
        ids[mask] = np.concatenate([features.ids[member] for member in members])
        is_second = mask & (index >= firsts[members, None])
        require_finite([results := self.function(np.stack([ids, mask, is_second]))])
        return {
            member: result[: lengths[member]] if result.ndim > 1 else result
            for member, result in zip(members, results, strict=True)
        }


def _batches(sizes: np.ndarray, batch_size: int) -> Iterator[list[int]]:
    members: list[int] = []
    tokens = 0
    for member in np.argsort(-sizes, kind="stable").tolist():
        if members:
            area = (len(members) + 1) * sizes[members[0]]
            is_wasteful = area > _FEW_TOKENS and tokens + sizes[member] < area * (1 - _MOST_PADDING)
            if is_wasteful or len(members) >= batch_size:
                yield members
                members, tokens = [], 0
        members.append(member)
        tokens += sizes[member]
    if members:
        yield members


def for_logits(model: TaskModel) -> Function:
    return compiled(model.logits, model.encoder, model.weights)


def for_states(encoder: modeling.BertModel) -> Function:
    return compiled(lambda batch: encoder.encode(batch)[-1], encoder, encoder.weights)


def compiled(
    function: Callable[[Batch], Tensor],
    encoder: modeling.BertModel,
    weights: Sequence[Any],
    names: Sequence[str] = INPUTS,
) -> Function:
    """Compiles `function`, to take the features of these `names` as one stacked array."""

    def of_stack(inputs: Tensor) -> Tensor:
        return function(dict(zip(names, keras.ops.unstack(inputs, len(names)), strict=True)))

    encoder.kernels = backends.single().kernels(recompute=False)
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        spec = tf.TensorSpec([len(names), None, None], tf.int32)
        graph = tf.function(of_stack, autograph=False).get_concrete_function(spec)
        # Each operation depends on the previous one, so scheduling them on other threads only costs
        # time. One operation still uses all cores. The single-threaded executor cannot span a CPU
        # and a GPU.
        executor = "" if tf.config.get_visible_devices("GPU") else "SINGLE_THREADED_EXECUTOR"

        def call(inputs: np.ndarray) -> np.ndarray:
            with tf.experimental.function_executor_type(executor):
                return graph(tf.constant(inputs)).numpy()

        return call
    import jax

    @jax.jit
    def step(values: Sequence[Tensor], inputs: Tensor) -> Tensor:
        with keras.StatelessScope(list(zip(weights, values, strict=True))):
            return of_stack(inputs)

    def padded(inputs: np.ndarray) -> np.ndarray:
        """Pads the rows and the length to powers of two, since XLA compiles once for each shape."""
        _, rows, length = inputs.shape
        longer = min(max(_power_of_two(length), 16), encoder.config.max_position_embeddings)
        inputs = np.pad(inputs, [(0, 0), (0, _power_of_two(rows) - rows), (0, longer - length)])
        return np.asarray(step([weight.value for weight in weights], inputs))[:rows]

    return padded


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()
