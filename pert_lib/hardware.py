"""Vendors' peak figures for accelerators, and the FLOPs and memory that a training step needs."""

import dataclasses
import pathlib
import re

from pert_config import BertConfig

GIB = 2**30
AMPERE = 8  # The compute capability from which NVIDIA's GPUs have bfloat16.
_CPU_INFO = pathlib.Path("/proc/cpuinfo")


@dataclasses.dataclass(frozen=True)
class Chip:
    """One device as a program sees it: a core of a TPU v2 or v3, and otherwise a whole chip."""

    pattern: str  # Matches the name that JAX or TensorFlow reports.
    flops: float  # Per second, in dense bfloat16.
    bandwidth: float  # Bytes per second.
    # Bytes that the TPU runtime leaves for a program. This is 0 for GPUs, which report their own
    # memory.
    memory: float = 0


CHIPS = {
    "v3": Chip("TPU v3", 123e12 / 2, 900e9 / 2, 15.5 * GIB),
    "v4": Chip("TPU v4$", 275e12, 1200e9, 30.75 * GIB),
    "v5e": Chip("TPU v5( lite|e)", 197e12, 819e9, 15.75 * GIB),
    "v5p": Chip("TPU v5p?$", 459e12, 2765e9, 95 * GIB),
    "v6e": Chip("TPU v6( lite|e)", 918e12, 1640e9, 31.25 * GIB),
    "A100": Chip(r"\bA100\b", 312e12, 1555e9),
    "H100": Chip("H100.*HBM3", 989e12, 3350e9),  # The SXM model. Other H100s are slower.
    "H200": Chip("H200$", 989e12, 4800e9),
}
# TensorFlow reports neither a TPU's generation nor its memory, so a v3 is assumed.
ASSUMED_BY_TENSORFLOW = CHIPS["v3"]


@dataclasses.dataclass(frozen=True)
class Machine:
    chip: Chip
    devices: int
    topology: str  # The topology's name in libtpu.
    accelerator_type: str
    joins_cores: bool = False

    @property
    def layout(self) -> dict[str, str]:
        """The options that libtpu needs in addition to `topology`."""
        return {"chip_config_name": "megacore"} if self.joins_cores else {}


# The 8 in v4-8 and v5p-8 counts cores. A program sees each pair of cores as one device.
MACHINES = {
    "v3-8": Machine(CHIPS["v3"], 8, "v3:2x2", "v3-8"),
    "v4-8": Machine(CHIPS["v4"], 4, "v4:2x2x1", "v4-8", joins_cores=True),
    "v5e-8": Machine(CHIPS["v5e"], 8, "v5e:2x4", "v5litepod-8"),
    "v5p-8": Machine(CHIPS["v5p"], 4, "v5p:2x2x1", "v5p-8", joins_cores=True),
    "v6e-8": Machine(CHIPS["v6e"], 8, "v6e:2x4", "v6e-8"),
}


def peak_flops(device_name: str) -> float | None:
    found = (chip.flops for chip in CHIPS.values() if re.search(chip.pattern, device_name))
    return next(found, None)


def cpu_has_bfloat16() -> bool:
    """Whether the CPU has bfloat16 instructions.

    Only x86 on Linux is detected, because that is where they are known to speed TensorFlow up.
    """
    described = _CPU_INFO.read_text() if _CPU_INFO.exists() else ""
    return bool(re.search(r"\b(avx512|amx)_bf16\b", described))


def flops_per_token(config: BertConfig, length: int) -> int:
    """Counts the encoder's matmul FLOPs per token, forward and backward, without recomputation."""
    width = config.hidden_size
    return 12 * config.num_hidden_layers * width * (2 * width + config.intermediate_size + length)


def pretraining_flops_per_token(
    config: BertConfig,
    length: int,
    *,
    position_share: float,
    token_share: float,
    is_mlm: bool = False,
) -> float:
    """`flops_per_token`, plus the heads.

    `position_share` of the tokens get a predicted position, and `token_share` a predicted token.
    """
    width = config.hidden_size
    heads = position_share * (width + length) + token_share * (width + config.vocab_size)
    # After its attention, MLM's last layer works only where it predicts.
    skipped = is_mlm * (1 - token_share) * (width + 2 * config.intermediate_size)
    return flops_per_token(config, length) + 6 * width * (heads - skipped)


@dataclasses.dataclass(frozen=True)
class MemoryEstimate:
    """A rough count of the memory that a training step takes on one device."""

    config: BertConfig
    parameters: int
    rows: int
    length: int
    element_bytes: int
    fused_attention: bool = False

    @property
    def state(self) -> int:
        """The bytes taken by the weights and the optimizer's two moments, all in float32."""
        return 12 * self.parameters

    @property
    def least(self) -> int:
        """The bytes that are kept even with recomputation: `state`, and each layer's input."""
        config = self.config
        return self.state + config.num_hidden_layers * self._bytes(config.hidden_size)

    def estimate(self, recompute: bool) -> int:
        """Estimates the peak memory in bytes.

        The formula is fitted to the TPU compiler's figures for a v3: see docs/reference/devices.md.
        """
        config = self.config
        scores = 0 if self.fused_attention else config.num_attention_heads * self.length
        layer = self._bytes(7 * config.hidden_size + config.intermediate_size + scores)
        kept = self.least + layer if recompute else self.state + config.num_hidden_layers * layer
        # Add the gradients, and working memory for the layer whose backward pass is running.
        return kept + 4 * self.parameters + 2 * layer

    def needs_recompute(self, memory: float) -> bool:
        """Whether to recompute activations so that a step fits in `memory` bytes.

        This errs towards yes: needless recomputation costs a third more work, but running out of
        memory ends the run.
        """
        return self.estimate(recompute=False) > 0.9 * memory

    def _bytes(self, per_token: int) -> int:
        return self.rows * self.length * per_token * self.element_bytes
