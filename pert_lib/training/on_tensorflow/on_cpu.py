"""Shortcuts for a CPU that runs TensorFlow's operations one by one, not as a compiled step."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

import modeling
from pert_lib.training.interface import Batch

Activation = Callable[[tf.Tensor], tf.Tensor]
_TOKENS_MULTIPLE = 32
_UNITS_TO_COMPILE = 1024  # Compiling takes 0.15 s a shape, which a narrower layer is slow to repay.


def without_empty_rows(part: Batch) -> Batch:
    """Packed examples have the rows of their run's fullest batch, which only a compiler needs."""
    if "starts" not in part or "document_ids" not in part:
        return part
    rows = tf.reduce_max(part["starts"]) // part["input_ids"].shape[1] + 1
    by_row = ("input_ids", "input_mask", "segment_ids", "document_ids")
    return {name: x[:rows] if name in by_row else x for name, x in part.items()}


def _on_tokens_alone(inputs: Mapping[str, tf.Tensor], is_training: bool) -> modeling.Positionwise:
    """For batches of examples, whose padding no head reads. Full records would only lose."""
    if "starts" not in inputs:
        return modeling.everywhere
    is_taken = tf.reshape(tf.cast(inputs["input_mask"] > 0, tf.int32), [-1])
    if is_training:  # Some padding is taken too, since the activation is compiled for each count.
        lacking = -tf.reduce_sum(is_taken) % _TOKENS_MULTIPLE
        is_taken |= tf.cast(tf.cumsum(1 - is_taken) <= lacking, tf.int32)
    left, taken = tf.dynamic_partition(tf.range(tf.size(is_taken)), is_taken, 2)

    # These copy whole rows. `scatter_nd`, the gradient of `gather_nd`, is slow in bfloat16.
    def apply(function: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
        result = function(tf.dynamic_partition(tf.reshape(x, [-1, x.shape[2]]), is_taken, 2)[1])
        zeros = tf.zeros([tf.size(left), result.shape[1]], result.dtype)
        whole = tf.dynamic_stitch([left, taken], [zeros, result])
        return tf.reshape(whole, [tf.shape(x)[0], x.shape[1], result.shape[1]])

    return apply


def _compile_activation(activation: Activation) -> Activation:
    return lambda x: _activate(activation, x) if x.shape[-1] >= _UNITS_TO_COMPILE else activation(x)


@tf.function(autograph=False)
def _activate(activation: Activation, x: tf.Tensor) -> tf.Tensor:
    """A graph with a custom gradient is never freed, so this one is not the step's own."""

    @tf.custom_gradient
    def run(x: tf.Tensor) -> Any:
        return _in_one_pass(activation, x), lambda upstream: _in_one_pass(activation, x, upstream)

    return run(x)


@tf.function(jit_compile=True, autograph=False)
def _in_one_pass(activation: Activation, x: tf.Tensor, upstream: Any = None) -> tf.Tensor:
    """The activation or, given the `upstream` gradient, its own."""
    with tf.GradientTape() as tape:
        tape.watch(x)
        result = activation(x)
    return result if upstream is None else tape.gradient(result, x, upstream)


def _spare_units(config: modeling.BertConfig) -> int:
    """oneDNN reads a narrow model's inner states in place, for the weights' gradient.

    Rows that lie 4 KB apart then evict each other from the cache, at half the speed.
    """
    return 16 if config.hidden_size <= 256 and config.intermediate_size % 1024 == 0 else 0


@tf.function(autograph=False)  # For the same reason as `_activate`.
def _loss_and_prediction(logits: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Three passes over the logits, with the gradient. Keras's two functions take a dozen."""
    flat = tf.reshape(logits, [-1, logits.shape[-1]])
    rows, best = tf.range(tf.shape(flat)[0]), tf.argmax(flat, 1, tf.int32)
    at_best, at_label = (tf.stack([rows, x], 1) for x in (best, tf.reshape(labels, [-1])))

    @tf.custom_gradient
    def losses_of(x: tf.Tensor) -> Any:
        shares = tf.nn.softmax(x)
        # The label's share may round to 0. The greatest cannot.
        behind = tf.gather_nd(x, at_best) - tf.gather_nd(x, at_label)
        losses = behind - tf.math.log(tf.gather_nd(shares, at_best))
        return losses, lambda up: tf.tensor_scatter_nd_sub(shares * up[:, None], at_label, up)

    return tf.reshape(losses_of(flat), tf.shape(labels)), tf.reshape(best, tf.shape(labels))


KERNELS = modeling.Kernels(
    compile_activation=_compile_activation,
    positionwise=_on_tokens_alone,
    spare_units=_spare_units,
    loss_and_prediction=_loss_and_prediction,
)
