"""Reads the distribution strategy and cluster from the settings and `TF_CONFIG`.

Both back ends use this module.
"""

import dataclasses
import json
import os

from pert_lib.messages import UserError, log
from pert_lib.settings.common import DeviceSettings

_TRAINING_JOBS = ("chief", "worker")


@dataclasses.dataclass(frozen=True)
class Cluster:
    addresses: tuple[str, ...] = ()  # The chief's comes first.
    own: str | None = None


def from_environment() -> Cluster:
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not (jobs := config.get("cluster", {})):
            return Cluster()
        if not (own := jobs[config["task"]["type"]][int(config["task"]["index"])]):
            raise ValueError
        return Cluster(tuple(host for job in _TRAINING_JOBS for host in jobs.get(job, ())), own)
    except (ValueError, LookupError, AttributeError, TypeError):
        raise UserError(
            'TF_CONFIG must look like {"cluster": {"worker": ["a:2222", "b:2222"]}, '
            '"task": {"type": "worker", "index": 0}}, with a task that is in the cluster.'
        ) from None


def has_machine_to_itself() -> bool:
    """Whether Open MPI's or Slurm's environment says that this is the machine's only task."""
    if neighbours := os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return neighbours == "1"
    tasks = os.environ.get("SLURM_NTASKS")
    return bool(tasks) and tasks == os.environ.get("SLURM_STEP_NUM_NODES")


def is_lone_tpu_host() -> bool:
    """Whether the environment lists just one TPU host.

    Kaggle lists it as "local", which JAX would try to look up as a host name for five minutes.
    """
    hosts = os.environ.get("TPU_PROCESS_ADDRESSES", os.environ.get("TPU_WORKER_HOSTNAMES"))
    is_one_slice = os.environ.get("MEGASCALE_NUM_SLICES", "1") == "1"
    return hosts is not None and "," not in hosts and is_one_slice


def strategy_for(settings: DeviceSettings) -> str:
    """Resolves `distribution_strategy`. On a single host without `use_tpu`, "auto" stays "auto"."""
    kind = settings.distribution_strategy
    if settings.use_tpu and kind not in ("auto", "tpu"):
        raise UserError(f"`use_tpu` contradicts `distribution_strategy={kind}`.")
    if settings.use_tpu or kind == "tpu":
        check_for_tpu(settings)
        return "tpu"
    if settings.tpu_name or settings.master:
        log.warning("`tpu_name` and `master` do nothing without `use_tpu`.")
    return "multi_worker" if kind == "auto" and len(from_environment().addresses) > 1 else kind


def check_backend(settings: DeviceSettings) -> None:
    if settings.fused_attention and settings.backend != "jax":
        raise UserError("`fused_attention` needs `backend=jax`.")


def check_for_tpu(settings: DeviceSettings) -> None:
    if settings.precision == "float16":
        raise UserError("A TPU does not compute in float16. Use `precision=bfloat16`.")
