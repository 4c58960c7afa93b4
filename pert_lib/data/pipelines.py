"""Builds the batches of a `tf.data` pipeline on several cores."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def map_in_parallel(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    """Maps in order, and turns off `tf.data`'s autotuning for the whole pipeline.

    Deleting an iterator waits for its autotuning thread, which sleeps for up to a minute at a time.
    With autotuning off, `AUTOTUNE` means one parallel call for each core, and at most 16.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.map(function, tf.data.AUTOTUNE, deterministic=True).with_options(options)
