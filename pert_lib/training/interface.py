"""The interface to devices that the drivers and the loop use, on TensorFlow and JAX alike.

This module imports neither framework directly.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

import modeling

Batch = dict[str, modeling.Tensor]
# Returns a `tf.data.Dataset` of batches. JAX takes any iterable of them. See `hosts.batches_for`.
MakeBatches = Callable[..., Any]


class Devices(Protocol):
    @property
    def dtype_policy(self) -> str: ...

    @property
    def is_chief(self) -> bool: ...

    @property
    def platform(self) -> str:
        """cpu, gpu or tpu."""

    @property
    def has_fast_bfloat16(self) -> bool:
        """Whether matrix products are faster in bfloat16 than in float32."""

    @property
    def replicas(self) -> int: ...

    @property
    def peak_flops(self) -> float | None:
        """One device's peak FLOP/s in half precision, if known."""

    @property
    def memory(self) -> float | None:
        """One device's memory in bytes, if known."""

    @property
    def recompute(self) -> bool | None:
        """Whether to use gradient checkpointing. None decides from a step's estimated memory."""

    @property
    def fused_attention(self) -> bool: ...

    def round_up(self, batch_size: int) -> int: ...

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Returns a context manager that places the weights created in it on these devices."""

    def kernels(self, recompute: bool) -> modeling.Kernels: ...

    def mapper(
        self, function: Callable[[Batch], Any], weights: Sequence[Any] = ()
    ) -> Callable[[MakeBatches, int], Iterator[Any]]:
        """Returns `run(make_batches, count)`, which yields `function(batch)` for `count` batches.

        `weights` are the variables that `function` reads. The replicas' results are concatenated
        into NumPy arrays.
        """

    def all_gather(self, *values: float) -> np.ndarray:
        """All-gathers `values`, giving one row per host. All hosts must call this together."""
