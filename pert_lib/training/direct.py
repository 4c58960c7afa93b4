"""Runs a model on one device, straight from NumPy, for callers that wait for the answer.

`prediction.py` suits files and many devices. Its input pipeline takes longer to build than a few
texts take to run. Shapes: B rows, N positions.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

import modeling
from modeling import Tensor
from pert_lib.models.objectives import INPUTS
from pert_lib.tasks.features import Features
from pert_lib.tasks.model import TaskModel
from pert_lib.training import backends, prediction
from pert_lib.training.interface import Batch
from pert_lib.training.run_folder.results import require_finite

# From the `INPUTS`, stacked as [3, B, N], to a row for each example. More arguments are slower.
Function = Callable[[np.ndarray], np.ndarray]
# Sorted by length, a batch ends before more than this share of it would be padding.
_MOST_PADDING, _FEW_TOKENS = 0.1, 256


def run(
    function: Function, features: Features, batch_size: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the index and the result of each feature, longest first and without its padding."""
    sizes = np.array(features.sizes())
    with prediction.progress_bar(len(sizes), delay=5) as bar:
        for members in _batches(sizes, batch_size):
            index = np.arange(sizes[members[0]])
            mask = index < sizes[members, None]  # [B, N]
            ids = np.zeros(mask.shape, np.int32)
            ids[mask] = np.concatenate([features.ids[member] for member in members])
            is_second = mask & (index >= [[features.first_lengths[member]] for member in members])
            require_finite([results := function(np.stack([ids, mask, is_second]))])
            for member, result in zip(members, results, strict=False):
                yield member, result[: sizes[member]] if result.ndim > 1 else result
            bar.update(len(members))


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
    return _compiled(model.logits, model.encoder, model.weights)


def for_states(encoder: modeling.BertModel) -> Function:
    return _compiled(lambda batch: encoder.encode(batch)[-1], encoder, encoder.weights)


def _compiled(
    function: Callable[[Batch], Tensor], encoder: modeling.BertModel, weights: Sequence[Any]
) -> Function:
    def of_stack(inputs: Tensor) -> Tensor:
        return function(dict(zip(INPUTS, keras.ops.unstack(inputs, len(INPUTS)), strict=True)))

    encoder.kernels = backends.single().kernels(recompute=False)
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        spec = tf.TensorSpec([len(INPUTS), None, None], tf.int32)
        graph = tf.function(of_stack, autograph=False).get_concrete_function(spec)
        # Each step waits for the last, so handing them to other threads only costs time. An
        # operation still uses all cores. That executor cannot span a CPU and a GPU.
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
        """XLA compiles once for each shape, so both sides are rounded up to a power of two."""
        _, rows, length = inputs.shape
        longer = min(max(_power_of_two(length), 16), encoder.config.max_position_embeddings)
        inputs = np.pad(inputs, [(0, 0), (0, _power_of_two(rows) - rows), (0, longer - length)])
        return np.asarray(step([weight.value for weight in weights], inputs))

    return padded


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()
