"""Compiles a Keras model into a function of NumPy arrays, which `by_length` can run."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

import modeling
from modeling import Tensor
from pert_lib.objective_kinds import INPUTS
from pert_lib.prediction.by_length import Function
from pert_lib.tasks.model import TaskModel
from pert_lib.training import backends
from pert_lib.training.interface import Batch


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
