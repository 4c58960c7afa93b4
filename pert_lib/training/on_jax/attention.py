"""Chooses the fused form of `modeling.attend` for a device.

cuDNN's dropout takes its seed when the step is compiled, so its masks could not follow the step
and the replica. Wherever there is dropout, the Pallas kernels run instead.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

import modeling
from pert_lib.messages import UserError, log
from pert_lib.training.flags import DeviceFlags

_FIRST_GPU_WITH_KERNELS = 8.0  # Ampere's compute capability.


def choose(device: jax.Device, flags: DeviceFlags) -> Callable[..., jax.Array]:
    """Unless the flag says otherwise, fused attention runs where it has been timed as faster."""
    capability = str(getattr(device, "compute_capability", ""))  # AMD's is a name.
    is_able_gpu = capability[:1].isdigit() and float(capability) >= _FIRST_GPU_WITH_KERNELS
    wanted = flags.fused_attention
    if wanted is None:
        wanted = is_able_gpu and flags.precision != "float32"
    if not wanted:
        return modeling.attend
    if device.platform == "gpu" and not is_able_gpu:
        raise UserError("--fused_attention needs an NVIDIA GPU from Ampere on. Leave it out.")
    if device.platform == "cpu":
        log.warning("On a CPU, --fused_attention is interpreted: fit for checks, and slow.")
    return for_platform(device.platform)


def for_platform(platform: str) -> Callable[..., jax.Array]:
    from pert_lib.training.on_jax import flash  # Importing Pallas takes a second.

    if platform == "gpu":
        return functools.partial(_on_gpu, functools.partial(flash.attend, flash.GPU))
    return functools.partial(flash.attend, flash.TPU if platform == "tpu" else flash.INTERPRETED)


def _on_gpu(
    with_pallas: Callable[..., jax.Array],
    projected: jax.Array,
    groups: Sequence[jax.Array],
    mask: modeling.DropoutMask | None,
) -> jax.Array:
    rows, length, _, _, size = projected.shape
    suits_cudnn = projected.dtype != jnp.float32 and length % 2 == size % 8 == 0 and size <= 128
    if mask or not suits_cudnn:
        return with_pallas(projected, groups, mask)
    visible = groups[0][:, None, :, None] == groups[1][:, None, None, :]
    bias = jnp.where(visible, 0, modeling.MASKED).astype(projected.dtype)
    return jax.nn.dot_product_attention(
        *jnp.unstack(projected, axis=2),
        jnp.broadcast_to(bias, (rows, 1, length, length)),
        scale=1.0,
        implementation="cudnn",
    )
