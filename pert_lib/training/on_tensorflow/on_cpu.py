"""Shortcuts for a CPU that runs TensorFlow's operations one by one, not as a compiled step."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

import modeling
from pert_lib.training.interface import Batch

Activation = Callable[[tf.Tensor], tf.Tensor]
_TOKENS_MULTIPLE = 32
# Compiling takes 0.15 s for each shape. A narrower layer needs too many steps to win that back.
_MIN_WIDTH_TO_COMPILE = 1024


def without_empty_rows(part: Batch) -> Batch:
    """Drops the empty rows at the end of a packed micro-batch.

    Every batch has as many rows as the run's fullest one, but only a compiled step needs that
    static shape.
    """
    if "starts" not in part or "document_ids" not in part:
        return part
    rows = tf.reduce_max(part["starts"]) // part["input_ids"].shape[1] + 1
    by_row = ("input_ids", "input_mask", "segment_ids", "document_ids")
    return {name: x[:rows] if name in by_row else x for name, x in part.items()}


def _skip_padding(inputs: Mapping[str, tf.Tensor], is_training: bool) -> modeling.Positionwise:
    """Returns a replacement for `modeling.everywhere` that skips the padding positions.

    This applies to fine-tuning batches (they have "starts"), whose padding no head reads.
    Pre-training records have little padding, so the extra copying would only slow them down.
    """
    if "starts" not in inputs:
        return modeling.everywhere
    is_taken = tf.reshape(tf.cast(inputs["input_mask"] > 0, tf.int32), [-1])
    # The activation is compiled anew for each token count, so include enough padding positions to
    # round the count up to a multiple of `_TOKENS_MULTIPLE`.
    if is_training:
        lacking = -tf.reduce_sum(is_taken) % _TOKENS_MULTIPLE
        is_taken |= tf.cast(tf.cumsum(1 - is_taken) <= lacking, tf.int32)
    left, taken = tf.dynamic_partition(tf.range(tf.size(is_taken)), is_taken, 2)

    # `dynamic_partition` and `dynamic_stitch` copy whole rows. `gather_nd` is avoided because its
    # gradient, `scatter_nd`, is slow in bfloat16.
    def apply(function: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
        result = function(tf.dynamic_partition(tf.reshape(x, [-1, x.shape[2]]), is_taken, 2)[1])
        zeros = tf.zeros([tf.size(left), result.shape[1]], result.dtype)
        whole = tf.dynamic_stitch([left, taken], [zeros, result])
        return tf.reshape(whole, [tf.shape(x)[0], x.shape[1], result.shape[1]])

    return apply


def _compile_activation(activation: Activation) -> Activation:
    return lambda x: (
        _activate(activation, x) if x.shape[-1] >= _MIN_WIDTH_TO_COMPILE else activation(x)
    )


@tf.function(autograph=False)
def _activate(activation: Activation, x: tf.Tensor) -> tf.Tensor:
    """Runs the activation, and its gradient, as one compiled pass each.

    TensorFlow never frees a graph that has a custom gradient. A separate `tf.function` keeps the
    custom gradient out of the training step's large graph.
    """

    @tf.custom_gradient
    def run(x: tf.Tensor) -> Any:
        return _in_one_pass(activation, x), lambda upstream: _in_one_pass(activation, x, upstream)

    return run(x)


@tf.function(jit_compile=True, autograph=False)
def _in_one_pass(activation: Activation, x: tf.Tensor, upstream: Any = None) -> tf.Tensor:
    """Returns the activation of `x` or, if `upstream` is given, the gradient for `x`."""
    with tf.GradientTape() as tape:
        tape.watch(x)
        result = activation(x)
    return result if upstream is None else tape.gradient(result, x, upstream)


def _feed_forward_padding(config: modeling.BertConfig) -> int:
    """The number of zero columns to pad the feed-forward layer with, to avoid cache conflicts.

    In a narrow model, oneDNN computes the weights' gradient by reading the feed-forward activations
    in place. If their width is a multiple of 1024, the rows lie a multiple of 4 KB apart and evict
    each other from the cache, which halves the speed.
    """
    return 16 if config.hidden_size <= 256 and config.intermediate_size % 1024 == 0 else 0


@tf.function(autograph=False)  # Keeps the custom gradient in its own graph; see `_activate`.
def _loss_and_prediction(logits: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A faster `modeling.loss_and_prediction`.

    It makes three passes over the logits, gradient included. Keras's cross-entropy and argmax make
    a dozen.
    """
    flat = tf.reshape(logits, [-1, logits.shape[-1]])
    rows, best = tf.range(tf.shape(flat)[0]), tf.argmax(flat, 1, tf.int32)
    at_best, at_label = (tf.stack([rows, x], 1) for x in (best, tf.reshape(labels, [-1])))

    @tf.custom_gradient
    def losses_of(x: tf.Tensor) -> Any:
        probs = tf.nn.softmax(x)
        # The label's probability may underflow to 0, but the largest probability cannot. So take
        # the log of the largest, and add the difference between the two logits.
        behind = tf.gather_nd(x, at_best) - tf.gather_nd(x, at_label)
        losses = behind - tf.math.log(tf.gather_nd(probs, at_best))
        return losses, lambda up: tf.tensor_scatter_nd_sub(probs * up[:, None], at_label, up)

    return tf.reshape(losses_of(flat), tf.shape(labels)), tf.reshape(best, tf.shape(labels))


KERNELS = modeling.Kernels(
    compile_activation=_compile_activation,
    positionwise=_skip_padding,
    feed_forward_padding=_feed_forward_padding,
    loss_and_prediction=_loss_and_prediction,
)
