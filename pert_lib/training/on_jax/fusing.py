"""Chooses between what XLA compiles and the Pallas kernels of `flash.py` and `residual_norm.py`."""

import functools
import re
from collections.abc import Callable

import jax

import modeling
from pert_lib import hardware
from pert_lib.messages import UserError, log
from pert_lib.settings.common import DeviceSettings
from pert_lib.training import lean

_MEASURED_FASTER_ON = "H100", "H200"  # The H200 is the H100's processor with different memory.
GPU_COMPILER_OPTIONS = {
    # cuBLAS adds the bias inside the matmul. XLA's own Triton matmuls need an extra pass for it.
    "xla_gpu_enable_triton_gemm": False,
    # Rounding numbers below 1e-38 to zero makes attention's exponential a single instruction.
    "xla_gpu_ftz": True,
}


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
        return modeling.Kernels(lean.for_platform(platform), recompute_cheap=jax.checkpoint)
    from pert_lib.training.on_jax import flash, residual_norm  # Importing Pallas takes a second.

    if platform != "gpu":
        target = flash.TPU if platform == "tpu" else flash.INTERPRETED
        attend = functools.partial(flash.attend, target)
        return modeling.Kernels(attend, recompute_cheap=jax.checkpoint)
    return modeling.Kernels(
        functools.partial(flash.attend, flash.GPU),
        recompute_cheap=_recompute_on_gpu,
        residual_norm=residual_norm.add_and_normalize,
    )


def _recompute_on_gpu(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """`jax.checkpoint`, except that it leaves GELU's tanh form to the matmul before it."""
    if function is not modeling.activation_in_float32("gelu", True):
        return jax.checkpoint(function)

    @jax.custom_vjp
    def gelu(x: jax.Array) -> jax.Array:
        # XLA recognises this spelling of GELU, and has cuBLAS apply it before writing the product.
        return jax.nn.gelu(x) if x.dtype == "bfloat16" else function(x)

    gelu.defvjp(lambda x: (gelu(x), x), lambda x, upstream: jax.vjp(function, x)[1](upstream))
    return lambda x: gelu(x.reshape(-1, x.shape[-1])).reshape(x.shape)
