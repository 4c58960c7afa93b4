"""Chooses the form of `modeling.attend` for a device.

cuDNN's dropout takes its seed when the step is compiled, so its masks could not follow the step
and the replica. Wherever there is dropout, the Pallas kernels run instead.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

import modeling
from pert_lib.messages import UserError, log
from pert_lib.training import lean

_FIRST_GPU_WITH_KERNELS = 8.0  # Ampere's compute capability.


def check_for_fusing(device: jax.Device) -> None:
    capability = str(getattr(device, "compute_capability", ""))  # AMD's is a name.
    is_able = capability[:1].isdigit() and float(capability) >= _FIRST_GPU_WITH_KERNELS
    if device.platform == "gpu" and not is_able:
        raise UserError("`fused_attention` needs an NVIDIA GPU from Ampere on. Leave it out.")
    if device.platform == "cpu":
        log.warning("On a CPU, `fused_attention` is interpreted: fit for checks, and slow.")


def for_platform(platform: str, fused: bool) -> Callable[..., jax.Array]:
    if not fused:
        return lean.for_platform(platform)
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
    bias = modeling.attention_bias(groups).astype(projected.dtype)
    return jax.nn.dot_product_attention(
        *jnp.unstack(projected, axis=2),
        jnp.broadcast_to(bias, (rows, 1, length, length)),
        scale=1.0,
        implementation="cudnn",
    )
