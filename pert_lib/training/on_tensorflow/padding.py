"""Spares a CPU the padding in batches of examples. Only a compiler needs their fixed shapes.

Shapes are as in `modeling.py`, with T tokens in a batch. No head of a task reads the padding.
"""

from collections.abc import Callable, Mapping

import tensorflow as tf

import modeling
from pert_lib.training.interface import Batch


def without_empty_rows(part: Batch) -> Batch:
    """Packed examples have the rows of their run's fullest batch."""
    if "starts" not in part or "document_ids" not in part:
        return part
    rows = tf.reduce_max(part["starts"]) // part["input_ids"].shape[1] + 1
    by_row = ("input_ids", "input_mask", "segment_ids", "document_ids")
    return {name: x[:rows] if name in by_row else x for name, x in part.items()}


def on_tokens_alone(inputs: Mapping[str, tf.Tensor]) -> modeling.Positionwise:
    """Records for pre-training are too full to repay the copying."""
    if "starts" not in inputs:
        return modeling.everywhere
    places = tf.where(inputs["input_mask"] > 0)  # [T, 2]

    def apply(function: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
        result = function(tf.gather_nd(x, places))
        rows = tf.shape(x, places.dtype)[0]
        return tf.scatter_nd(places, result, [rows, x.shape[1], result.shape[1]])

    return apply
