"""Where a run is to take place, as the flags and `TF_CONFIG` say it for either back end."""

import dataclasses
import json
import os

from pert_lib.messages import UserError, log
from pert_lib.training.flags import DeviceFlags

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


def strategy_for(flags: DeviceFlags) -> str:
    """The `--distribution_strategy` that is meant. It stays auto for the devices of this host."""
    kind = flags.distribution_strategy
    if flags.use_tpu and kind not in ("auto", "tpu"):
        raise UserError(f"--use_tpu contradicts --distribution_strategy={kind}.")
    if flags.use_tpu or kind == "tpu":
        check_for_tpu(flags)
        return "tpu"
    if flags.tpu_name or flags.master:
        log.warning("--tpu_name and --master do nothing without --use_tpu.")
    return "multi_worker" if kind == "auto" and len(from_environment().addresses) > 1 else kind


def check_backend(flags: DeviceFlags) -> None:
    if flags.fused_attention and flags.backend != "jax":
        raise UserError("--fused_attention needs --backend=jax.")


def check_for_tpu(flags: DeviceFlags) -> None:
    if flags.precision == "float16":
        raise UserError("A TPU does not compute in float16. Use --precision=bfloat16.")
