"""Chooses a `tf.distribute` strategy, and moves batches to its replicas and results back."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

import modeling
from pert_lib import hardware
from pert_lib.arrays import hosts
from pert_lib.messages import UserError, log
from pert_lib.settings.common import DeviceSettings
from pert_lib.training import cluster, lean
from pert_lib.training.interface import MakeBatches
from pert_lib.training.on_tensorflow import on_cpu

Batch = dict[str, tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Devices:
    """See `interface.Devices`."""

    strategy: tf.distribute.Strategy
    dtype_policy: str = "float32"
    use_xla: bool = False
    is_chief: bool = True
    recompute: bool | None = None
    peak_flops: float | None = None
    memory: float | None = None
    platform: str = "tpu"  # The kind of device that `kernels` chooses implementations for.
    has_fast_bfloat16: bool = False
    fused_attention = False

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def is_cluster(self) -> bool:
        return isinstance(self.strategy, tf.distribute.MultiWorkerMirroredStrategy)

    def round_up(self, batch_size: int) -> int:
        return batch_size + -batch_size % self.replicas

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return self.strategy.scope()

    def kernels(self, recompute: bool) -> modeling.Kernels:
        if not (self.use_xla or isinstance(self.strategy, tf.distribute.TPUStrategy)):
            usual = on_cpu.KERNELS if self.platform == "cpu" else modeling.Kernels()
            return dataclasses.replace(usual, recompute=tf.recompute_grad if recompute else None)
        attend = lean.for_platform(self.platform)
        return modeling.Kernels(attend, _recompute_in_xla if recompute else None, _recompute_in_xla)

    def compile(self, function: Callable[..., Any], always: bool = False) -> Callable[..., Any]:
        """Marks a replica's function for XLA. A TPU compiles the whole step by itself."""
        if isinstance(self.strategy, tf.distribute.TPUStrategy) or not (self.use_xla or always):
            return function
        return tf.function(function, jit_compile=True, autograph=False)

    def distribute(self, make_batches: MakeBatches) -> Any:
        """Splits each global batch into equal slices, one for each replica.

        The global batches, and so the results, are the same for any number of devices.
        """

        @tf.autograph.experimental.do_not_convert
        def local_slices(context: tf.distribute.InputContext) -> tf.data.Dataset:
            local = self.replicas // context.num_input_pipelines
            host = hosts.Host(context.input_pipeline_id, context.num_input_pipelines)

            def split(batch: Batch) -> Batch:
                return {name: tf.reshape(x, [local, -1, *x.shape[1:]]) for name, x in batch.items()}

            slices = hosts.batches_for(host, make_batches).map(split).unbatch()
            # `repeat` marks the dataset as infinite, so the strategy expects no partial last batch
            # and keeps the shapes static.
            return slices.repeat().prefetch(2 * local)

        return self.strategy.distribute_datasets_from_function(local_slices)

    def mapper(
        self, function: Callable[[Batch], Any], weights: Sequence[Any] = ()
    ) -> Callable[[MakeBatches, int], Iterator[Any]]:
        compiled = self.compile(function)

        @tf.function(autograph=False)
        def step(batch: Batch) -> Any:
            # The lambda hides the tf.function. If given one directly, MirroredStrategy would
            # compile all replicas as a single program.
            results = self.strategy.run(lambda x: compiled(x), (batch,))
            return tf.nest.map_structure(lambda x: self.strategy.gather(x, axis=0), results)

        def run(make_batches: MakeBatches, count: int) -> Iterator[Any]:
            batches = iter(self.distribute(make_batches))
            for _ in range(count):
                yield tf.nest.map_structure(np.asarray, step(next(batches)))

        return run

    def all_gather(self, *values: float) -> np.ndarray:
        """All-gathers `values`, giving one row per worker. All workers must call this together."""
        row = np.array([values], np.float64)
        return self._gather(tf.constant(row)).numpy() if self.is_cluster else row

    @functools.cached_property
    def _gather(self) -> Callable[[tf.Tensor], tf.Tensor]:
        """A cached all-gather. Called eagerly, `strategy.gather` would retrace on every call."""
        return tf.function(
            lambda row: self.strategy.gather(self.strategy.run(tf.identity, (row,)), axis=0),
            autograph=False,
        )


def _recompute_in_xla(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """Gradient checkpointing that works under XLA.

    With `tf.recompute_grad`, XLA notices that the recomputation repeats the forward pass, and
    merges the two again. An optimization barrier prevents that.
    """

    @tf.custom_gradient
    def wrapped(*arguments: tf.Tensor) -> Any:
        def gradient(upstream: tf.Tensor) -> Any:
            *again, upstream = xla.optimization_barrier(*arguments, tf.convert_to_tensor(upstream))
            with tf.GradientTape() as tape:
                tape.watch(again)
                result = function(*again)
            return tape.gradient(result, again, upstream)

        return function(*arguments), gradient

    return wrapped


def single() -> Devices:
    """The default device, with no change to the process's settings."""
    return Devices(tf.distribute.get_strategy())


def connect(settings: DeviceSettings) -> Devices:
    """Sets up the devices. Call this before any TensorFlow op, or no cluster can be joined."""
    cluster.check_backend(settings)
    if settings.deterministic_ops:
        tf.config.experimental.enable_op_determinism()
    gpus = tf.config.get_visible_devices("GPU")
    kind = cluster.strategy_for(settings)
    if kind == "auto":
        kind = "mirrored" if len(gpus) > 1 else "one_device"

    is_chief = True
    if kind == "tpu":
        strategy = _connect_to_tpu(settings)
    elif kind == "multi_worker":
        if not cluster.from_environment().addresses:
            raise UserError("`distribution_strategy=multi_worker` needs a cluster in TF_CONFIG.")
        log.info("Waiting for the other workers.")
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        is_chief = strategy.extended.should_checkpoint
    elif kind == "mirrored":
        strategy = _mirrored("GPU" if gpus else "CPU")
    else:
        strategy = tf.distribute.get_strategy()

    processor = "TPU" if kind == "tpu" else "GPU" if gpus else "CPU"
    replicas = strategy.num_replicas_in_sync
    level = logging.DEBUG if (processor, replicas) == ("CPU", 1) else logging.INFO
    log.log(level, "Devices: %d %s (%s).", replicas, processor, kind)
    use_xla = processor != "CPU" if settings.use_xla is None else settings.use_xla
    details = tf.config.experimental.get_device_details(gpus[0]) if gpus else {}
    memory = hardware.ASSUMED_BY_TENSORFLOW.memory if kind == "tpu" else _gpu_memory(gpus)
    peak = hardware.peak_flops(details.get("device_name", ""))
    has_fast_bfloat16 = {
        "TPU": True,
        "GPU": details.get("compute_capability", (0,))[0] >= hardware.AMPERE,
        # XLA computes a CPU's matrix products in float32, whatever their operands' type.
        "CPU": not use_xla and hardware.cpu_has_bfloat16(),
    }
    return Devices(
        strategy,
        settings.dtype_policy,
        use_xla,
        is_chief,
        settings.recompute,
        peak,
        memory,
        processor.lower(),
        has_fast_bfloat16[processor],
    )


def _gpu_memory(gpus: Sequence[Any]) -> float | None:
    """The bytes that TensorFlow reserved on the smallest GPU. Only the TF1 API reports this."""
    if not gpus:
        return None
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        found = session.list_devices()
    return min((x.memory_limit_bytes for x in found if x.device_type == "GPU"), default=None)


@functools.cache
def _mirrored(device_type: str) -> tf.distribute.Strategy:
    """Returns a cached strategy: a second one would reuse the first one's collective op keys."""
    return tf.distribute.MirroredStrategy(tf.config.list_logical_devices(device_type))


def _connect_to_tpu(settings: DeviceSettings) -> tf.distribute.Strategy:
    name = settings.tpu_name or settings.master or os.environ.get("TPU_NAME") or "local"
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(
            tpu=name, zone=settings.tpu_zone, project=settings.gcp_project
        )
        if name != "local":
            tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        strategy = tf.distribute.TPUStrategy(resolver)
    except (ValueError, RuntimeError, ImportError, OSError, tf.errors.OpError) as error:
        raise UserError(
            f"Cannot use the TPU {name!r}: {str(error).strip().splitlines()[0]} "
            "On a TPU VM, install tensorflow-tpu (make install-tpu) and pass `tpu_name=local`."
        ) from None
    if strategy.num_replicas_in_sync != settings.num_tpu_cores:
        log.warning(
            "`num_tpu_cores` is %d, but the TPU has %d. Using them all, with the same batch size.",
            settings.num_tpu_cores,
            strategy.num_replicas_in_sync,
        )
    return strategy
