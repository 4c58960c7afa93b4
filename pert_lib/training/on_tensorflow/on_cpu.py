"""Shortcuts for a CPU that runs TensorFlow's operations one by one, with no compiler.

Shapes are as in `modeling.py`, with T tokens in a batch.
"""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

import modeling
from pert_lib.training.interface import Batch


def without_empty_rows(part: Batch) -> Batch:
    """Packed examples have the rows of their run's fullest batch, which only a compiler needs."""
    if "starts" not in part or "document_ids" not in part:
        return part
    rows = tf.reduce_max(part["starts"]) // part["input_ids"].shape[1] + 1
    by_row = ("input_ids", "input_mask", "segment_ids", "document_ids")
    return {name: x[:rows] if name in by_row else x for name, x in part.items()}


def _on_tokens_alone(inputs: Mapping[str, tf.Tensor]) -> modeling.Positionwise:
    """For batches of examples, whose padding no head reads. Full records would only lose."""
    if "starts" not in inputs:
        return modeling.everywhere
    places = tf.where(inputs["input_mask"] > 0)  # [T, 2]

    def apply(function: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
        result = function(tf.gather_nd(x, places))
        rows = tf.shape(x, places.dtype)[0]
        return tf.scatter_nd(places, result, [rows, x.shape[1], result.shape[1]])

    return apply


def _spare_units(config: modeling.BertConfig) -> int:
    """oneDNN reads a narrow model's inner states in place, for the weights' gradient.

    Rows that lie 4 KB apart then evict each other from the cache, at half the speed.
    """
    return 16 if config.hidden_size <= 256 and config.intermediate_size % 1024 == 0 else 0


def _grade(logits: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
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


KERNELS = modeling.Kernels(positionwise=_on_tokens_alone, spare_units=_spare_units, grade=_grade)
