"""What the drivers and the loop know of any devices. Neither framework is imported here."""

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
    def replicas(self) -> int: ...

    @property
    def peak_flops(self) -> float | None:
        """Of one device, in half precision, if known."""

    @property
    def memory(self) -> float | None:
        """The bytes of one device, if known."""

    @property
    def recompute(self) -> bool | None:
        """`recompute`. None leaves it to the memory that a step would need."""

    @property
    def fused_attention(self) -> bool: ...

    def round_up(self, batch_size: int) -> int: ...

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Weights that are made in it belong to these devices."""

    def kernels(self, recompute: bool) -> modeling.Kernels: ...

    def mapper(
        self, function: Callable[[Batch], Any], weights: Sequence[Any] = ()
    ) -> Callable[[MakeBatches, int], Iterator[Any]]:
        """Returns a generator that runs `function`, which reads `weights`, on some batches.

        It joins the replicas' results into NumPy arrays.
        """

    def share(self, *values: float) -> np.ndarray:
        """Every host's `values`, a row each. All hosts must call this together."""
