"""Chooses between fused attention (the Pallas kernels in `flash.py`) and XLA's attention."""

import functools
import re

import jax

import modeling
from pert_lib import hardware
from pert_lib.messages import UserError, log
from pert_lib.settings.common import DeviceSettings
from pert_lib.training import lean

_MEASURED_FASTER_ON = "H100", "H200"  # The H200 is the H100's processor with different memory.


def is_ampere_or_later(device: jax.Device) -> bool:
    # An AMD GPU reports a name here, such as "gfx90a", and not a number.
    capability = str(getattr(device, "compute_capability", ""))
    return capability[:1].isdigit() and float(capability) >= hardware.AMPERE


def is_known_to_help(device: jax.Device) -> bool:
    """Whether fused attention has been measured to be faster on `device`, in bfloat16."""
    patterns = (hardware.CHIPS[name].pattern for name in _MEASURED_FASTER_ON)
    return any(re.search(pattern, device.device_kind) for pattern in patterns)


def is_chosen(device: jax.Device, settings: DeviceSettings) -> bool:
    if settings.fused_attention is None:
        return is_known_to_help(device) and settings.precision == "bfloat16"
    if not settings.fused_attention:
        return False
    if device.platform == "gpu" and not is_ampere_or_later(device):
        raise UserError("`fused_attention` needs an NVIDIA GPU from Ampere on. Leave it out.")
    if device.platform == "cpu":
        log.warning("On a CPU, `fused_attention` is interpreted: fit for checks, and slow.")
    return True


def kernels(platform: str, fused: bool) -> modeling.Kernels:
    if not fused:
        return modeling.Kernels(lean.for_platform(platform))
    from pert_lib.training.on_jax import flash  # Importing Pallas takes a second.

    target = {"gpu": flash.GPU, "tpu": flash.TPU}.get(platform, flash.INTERPRETED)
    return modeling.Kernels(functools.partial(flash.attend, target))
