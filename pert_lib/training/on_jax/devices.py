"""Builds a JAX device mesh over one or more hosts, shards batches on it and gathers results."""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import keras
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import modeling
from pert_lib import hardware
from pert_lib.arrays import hosts
from pert_lib.messages import UserError, log
from pert_lib.settings.common import DeviceSettings
from pert_lib.training import cluster
from pert_lib.training.interface import Batch, MakeBatches
from pert_lib.training.on_jax import fusing, recomputation

AXIS = "replicas"


@dataclasses.dataclass(frozen=True)
class Devices:
    """See `interface.Devices`."""

    mesh: Mesh
    dtype_policy: str = "float32"
    platform: str = "cpu"
    fused_attention: bool = False
    recompute: bool | None = None
    peak_flops: float | None = None
    memory: float | None = None
    has_fast_bfloat16: bool = False
    fuses_in_bfloat16: bool = False  # Whether to fuse attention if a recipe chooses bfloat16.

    def for_training_in(self, precision: str | None) -> "Devices":
        """A recipe may choose bfloat16 after the devices are set up, and so change the kernels."""
        fuses = self.fused_attention or (precision == "bfloat16" and self.fuses_in_bfloat16)
        return dataclasses.replace(self, fused_attention=fuses)

    @property
    def is_chief(self) -> bool:
        return jax.process_index() == 0

    @property
    def replicas(self) -> int:
        return self.mesh.size

    @property
    def everywhere(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @property
    def by_replica(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(AXIS))

    def round_up(self, batch_size: int) -> int:
        return batch_size + -batch_size % self.replicas

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def kernels(self, recompute: bool) -> modeling.Kernels:
        of_layers = recomputation.in_order if self.platform == "cpu" else jax.checkpoint
        return dataclasses.replace(
            fusing.kernels(self.platform, self.fused_attention),
            recompute=of_layers if recompute else None,
        )

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        if self.platform == "gpu" and self.fused_attention:
            given = os.environ.get("XLA_FLAGS", "")
            wanted = fusing.GPU_COMPILER_OPTIONS.items()
            options["compiler_options"] = {name: x for name, x in wanted if name not in given}
        return jax.jit(function, **options)

    def replicate(self, variables: Sequence[keras.Variable]) -> list[jax.Array]:
        """Gives every device a copy of each variable, unless it has one. Returns the values."""
        everywhere = self.everywhere
        for variable in variables:
            if variable.value.sharding != everywhere:
                variable.assign(
                    jax.make_array_from_process_local_data(everywhere, variable.numpy())
                )
        return [variable.value for variable in variables]

    def distribute(self, make_batches: MakeBatches) -> Iterator[Batch]:
        """Splits each global batch into equal slices, one for each replica.

        The global batches, and so the results, are the same for any number of devices.
        """
        host = hosts.Host(jax.process_index(), jax.process_count())
        put = functools.partial(jax.make_array_from_process_local_data, self.by_replica)
        for batch in hosts.batches_for(host, make_batches):
            yield {name: put(np.asarray(x)) for name, x in batch.items()}

    def map_step(self, function: Callable[[Batch], Any], weights: Sequence[Any]) -> Any:
        """Returns `step(weight_values, batch)`, which gives every host all replicas' results."""

        def on_replica(values: Sequence[jax.Array], batch: Batch) -> Any:
            with keras.StatelessScope(list(zip(weights, values, strict=True))):
                return function(batch)

        rows = PartitionSpec(AXIS)
        mapped = jax.shard_map(
            on_replica,
            mesh=self.mesh,
            in_specs=(PartitionSpec(), rows),
            out_specs=rows,
            check_vma=False,
        )
        return self.jit(mapped, out_shardings=self.everywhere)

    def mapper(
        self, function: Callable[[Batch], Any], weights: Sequence[Any] = ()
    ) -> Callable[[MakeBatches, int], Iterator[Any]]:
        step = self.map_step(function, weights)

        def run(make_batches: MakeBatches, count: int) -> Iterator[Any]:
            values = self.replicate(weights)
            for batch in itertools.islice(self.distribute(make_batches), count):
                yield jax.device_get(step(values, batch))

        return run

    def all_gather(self, *values: float) -> np.ndarray:
        row = np.array([values], np.float64)
        if jax.process_count() == 1:
            return row
        # Send each float64 as two int32s, since JAX would round it to float32.
        return multihost_utils.process_allgather(row.view(np.int32), tiled=True).view(np.float64)


def on(found: Sequence[jax.Device], settings: DeviceSettings) -> Devices:
    """Wraps the `found` devices, which may be real or a compile-only TPU topology."""
    return Devices(
        Mesh(np.array(found), (AXIS,)),
        settings.dtype_policy,
        found[0].platform,
        fusing.is_chosen(found[0], settings),
        settings.recompute,
        hardware.peak_flops(found[0].device_kind),
        has_fast_bfloat16=found[0].platform == "tpu" or fusing.is_ampere_or_later(found[0]),
        fuses_in_bfloat16=settings.fused_attention is None and fusing.is_known_to_help(found[0]),
    )


def single() -> Devices:
    return on(jax.local_devices()[:1], DeviceSettings())


def connect(settings: DeviceSettings) -> Devices:
    """Sets up the devices. Call this before any JAX operation, or no cluster can be joined."""
    kind = cluster.strategy_for(settings)
    if kind == "tpu" and (settings.master or settings.tpu_name not in (None, "local")):
        raise UserError(
            "JAX cannot drive a remote TPU. Run this command on every host of the TPU itself, "
            "with `use_tpu` and without `tpu_name` or `master`."
        )
    if settings.deterministic_ops:
        given = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"{given} --xla_gpu_deterministic_ops=true"
    workers = cluster.from_environment()
    try:
        if kind == "multi_worker":
            _join(workers)
        # The TPU runtime connects the chips by itself, but only JAX's distributed service tells a
        # host that another host has died.
        elif kind == "tpu" and not cluster.is_lone_tpu_host():
            with contextlib.suppress(ValueError):  # JAX finds no coordinator outside a TPU pod.
                _join(cluster.Cluster())
        found = jax.devices("tpu" if kind == "tpu" else None)
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"JAX cannot use the devices: {str(error).strip().splitlines()[0]} "
            "See docs/tpu.md for what to install and set."
        ) from None
    # A host reads consecutive rows of each batch, so its devices must be consecutive in the mesh.
    found = sorted(found, key=lambda device: (device.process_index, device.id))
    found = found[: 1 if kind == "one_device" else None]
    limits = jax.local_devices()[0].memory_stats() or {}
    devices = dataclasses.replace(on(found, settings), memory=limits.get("bytes_limit"))
    log.info(
        "Devices: %d %s (JAX, %d host(s)).",
        len(found), found[0].device_kind.replace("cpu", "CPU"), jax.process_count(),
    )  # fmt: skip
    return devices


def _join(workers: cluster.Cluster) -> None:
    if jax.distributed.is_initialized():
        return
    log.info("Waiting for the other workers.")
    # JAX's pre-emption service would catch SIGTERM, which the training loop needs in order to save.
    jax.config.update("jax_enable_preemption_service", False)
    if not workers.addresses:  # JAX reads the settings of Slurm, Open MPI, Kubernetes and TPUs.
        # By default JAX gives each task one GPU. An empty list gives it all the machine's GPUs.
        takes_all = cluster.has_machine_to_itself() and "JAX_LOCAL_DEVICE_IDS" not in os.environ
        jax.distributed.initialize(local_device_ids=[] if takes_all else None)
        return
    jax.distributed.initialize(
        workers.addresses[0],
        len(workers.addresses),
        workers.addresses.index(workers.own),
        cluster_detection_method="deactivate",
    )
