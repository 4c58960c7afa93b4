"""Which devices get the Pallas kernels, and which get cuBLAS."""

from unittest import mock

import jax
import pytest

from pert_lib.messages import UserError
from pert_lib.settings.common import DeviceSettings
from pert_lib.training.on_jax import devices, fusing


def gpu(name, capability):
    return mock.Mock(platform="gpu", device_kind=name, compute_capability=capability)


@pytest.mark.parametrize(
    ("device", "given", "chosen"),
    [
        (gpu("NVIDIA H100 80GB HBM3", "9.0"), None, True),
        (gpu("NVIDIA H200", "9.0"), None, True),
        (gpu("NVIDIA H100 80GB HBM3", "9.0"), False, False),
        (gpu("NVIDIA L4", "8.9"), None, False),
        (gpu("NVIDIA L4", "8.9"), True, True),
        (gpu("Tesla T4", "7.5"), None, False),
        (mock.Mock(platform="tpu", device_kind="TPU v4"), None, False),
    ],
)
def test_fusing_is_obeyed_and_otherwise_on_where_it_is_known_to_help(device, given, chosen):
    settings = DeviceSettings(precision="bfloat16", fused_attention=given)
    assert fusing.is_chosen(device, settings) is chosen
    assert fusing.is_chosen(device, DeviceSettings(fused_attention=given)) is bool(given)


@pytest.mark.parametrize(("given", "is_fused"), [(None, True), (False, False)])
def test_a_chosen_bfloat16_brings_fused_attention_with_it(given, is_fused):
    with mock.patch.object(devices, "Mesh"):
        h100 = gpu("NVIDIA H100 80GB HBM3", "9.0")
        found = devices.on([h100], DeviceSettings(fused_attention=given))
    assert found.has_fast_bfloat16 and not found.for_training_in("float32").fused_attention
    assert found.for_training_in("bfloat16").fused_attention is is_fused


@pytest.mark.parametrize("device", [gpu("Tesla T4", "7.5"), gpu("AMD Instinct MI300X", "gfx942")])
def test_a_gpu_without_the_kernels_is_refused_them(device):
    with pytest.raises(UserError, match="from Ampere on"):
        fusing.is_chosen(device, DeviceSettings(fused_attention=True))


@pytest.mark.parametrize(
    ("platform", "flags", "options"),
    [
        (
            "gpu",
            "",
            {"compiler_options": {"xla_gpu_enable_triton_gemm": False, "xla_gpu_ftz": True}},
        ),
        ("gpu", "--xla_gpu_enable_triton_gemm=true", {"compiler_options": {"xla_gpu_ftz": True}}),
        ("tpu", "", {}),
    ],
)
def test_a_gpus_products_go_to_cublas_unless_xla_is_told(platform, flags, options, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", flags)
    with mock.patch.object(jax, "jit") as jit:
        devices.Devices(None, platform=platform, fused_attention=True).jit(abs)
    jit.assert_called_once_with(abs, **options)
