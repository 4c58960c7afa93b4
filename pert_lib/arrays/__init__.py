"""Array operations for token selection and shuffling, implemented in NumPy and in TensorFlow.

Records are created with NumPy, which is quick to import, and are permuted again inside `tf.data`
during training. Both implementations give bit-identical results. An array is a batch of rows, and
each operation works along a row.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pert_lib.arrays import philox

Array = Any  # A NumPy array or a tensor.


class NumPyOps:
    shape = staticmethod(np.shape)
    where = staticmethod(np.where)
    minimum = staticmethod(np.minimum)
    maximum = staticmethod(np.maximum)
    round = staticmethod(np.round)
    split = staticmethod(philox.split)
    uniform = staticmethod(philox.uniform)
    integers = staticmethod(philox.integers)

    def cast(self, values: Array, dtype: str) -> Array:
        return np.asarray(values, dtype)

    def range(self, count: Array) -> Array:
        return np.arange(count, dtype=np.int32)

    def pad(self, values: Array, before: int, after: int) -> Array:
        padded = np.zeros((len(values), before + values.shape[1] + after), values.dtype)
        padded[:, before : before + values.shape[1]] = values
        return padded

    def count(self, mask: Array) -> Array:
        """Counts the true values in each row. Returns shape [B]."""
        return mask.sum(1, np.int32)

    def cumsum(self, values: Array) -> Array:
        return values.cumsum(1, values.dtype)

    def argmax(self, values: Array) -> Array:
        return values.argmax(1).astype(np.int32)

    def argsort(self, values: Array) -> Array:
        """Returns the indices that sort each row in ascending order. The sort is stable."""
        return values.argsort(1, "stable").astype(np.int32)

    def smallest(self, values: Array, count: Array) -> Array:
        """Returns the indices of the `count` smallest values in each row, in `argsort` order.

        The values must be float32 multiples of 2 ** -23 between -1 and 1.
        """
        # Pack each value and its index into one int64. Sorting those integers is several times
        # faster than `argsort`.
        keys = (values * np.float32(2**55)).astype(np.int64)
        keys |= np.arange(values.shape[1])
        keys.sort()
        return keys[:, :count].astype(np.int32)

    def searchsorted(self, ascending: Array, limits: Array) -> Array:
        """For each of `limits`, counts the entries in the same row of `ascending` that are <= it.

        This is a batched `searchsorted(side="right")`. Both arrays hold non-negative integers.
        """
        width = int(ascending[:, -1].max()) + 1
        histograms = np.bincount(_flat(ascending, width).ravel(), minlength=len(limits) * width)
        totals = histograms.reshape(-1, width).cumsum(1, np.int32)
        return self.gather(totals, np.minimum(limits, width - 1))

    def gather(self, values: Array, indices: Array) -> Array:
        return values.take(_flat(indices, values.shape[1]))

    def scatter(self, values: Array, positions: Array, used: Array, new: Array) -> Array:
        """Copies `values` [B, N], writing `new` [B, K] at `positions` wherever `used` is true."""
        values = values.copy()
        values.put(_flat(positions, values.shape[1])[used], new[used])
        return values

    def call_numpy(self, function: Any, inputs: Sequence[Array], like: Sequence[Array]) -> Any:
        """Calls `function` on NumPy arrays. Its results have the shapes and dtypes of `like`."""
        return function(*inputs)


def _flat(indices: np.ndarray, width: int) -> np.ndarray:
    return indices + np.arange(len(indices))[:, None] * width


class TensorFlowOps:
    def __init__(self) -> None:
        import tensorflow as tf

        self._tf = tf
        self.shape, self.where, self.round = tf.shape, tf.where, tf.round
        self.minimum, self.maximum = tf.minimum, tf.maximum
        self.split, self.cast, self.range = tf.random.split, tf.cast, tf.range

    def uniform(self, shape: Sequence[Array], seed: Array, dtype: str) -> Array:
        return self._tf.random.stateless_uniform(shape, seed, dtype=dtype)

    def integers(self, shape: Sequence[Array], seed: Array, limit: int) -> Array:
        return self._tf.random.stateless_uniform(shape, seed, 0, limit, "int32")

    def pad(self, values: Array, before: int, after: int) -> Array:
        return self._tf.pad(values, [[0, 0], [before, after]])

    def count(self, mask: Array) -> Array:
        return self._tf.reduce_sum(self.cast(mask, "int32"), 1)

    def cumsum(self, values: Array) -> Array:
        return self._tf.cumsum(values, 1)

    def argmax(self, values: Array) -> Array:
        return self._tf.argmax(values, 1, "int32")

    def argsort(self, values: Array) -> Array:
        return self._tf.argsort(values, stable=True)

    def smallest(self, values: Array, count: Array) -> Array:
        return self._tf.math.top_k(-values, count).indices

    def searchsorted(self, ascending: Array, limits: Array) -> Array:
        return self._tf.searchsorted(ascending, limits, side="right")

    def gather(self, values: Array, indices: Array) -> Array:
        return self._tf.gather(values, indices, batch_dims=1)

    def scatter(self, values: Array, positions: Array, used: Array, new: Array) -> Array:
        tf = self._tf
        rows = tf.broadcast_to(tf.range(tf.shape(values)[0])[:, None], tf.shape(positions))
        indices = tf.boolean_mask(tf.stack([rows, positions], -1), used)
        return tf.tensor_scatter_nd_update(values, indices, tf.boolean_mask(new, used))

    def call_numpy(self, function: Any, inputs: Sequence[Array], like: Sequence[Array]) -> Any:
        tf = self._tf
        results = tf.numpy_function(function, inputs, [x.dtype for x in like], stateful=False)
        return [tf.ensure_shape(x, model.shape) for x, model in zip(results, like, strict=True)]


def of(*arrays: Array) -> Any:
    """Returns the NumPy operations if every argument is a NumPy array, else TensorFlow's."""
    return NumPyOps() if all(isinstance(x, np.ndarray) for x in arrays) else TensorFlowOps()
