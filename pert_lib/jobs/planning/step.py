"""A training step that is described by shapes alone, for a compiler to look at."""

import dataclasses
from typing import Any

import keras
import numpy as np

import modeling
import objectives
from pert_lib import fields, hardware, objective_kinds
from pert_lib.jobs.pretraining import network
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.training import backends, update
from pert_lib.training.interface import Devices


@dataclasses.dataclass(frozen=True)
class Step:
    settings: PretrainingSettings  # With the objective, the lengths and the weight decay filled in.
    config: modeling.BertConfig
    machine: hardware.Machine

    def changed(self, **settings: Any) -> "Step":
        return dataclasses.replace(self, settings=dataclasses.replace(self.settings, **settings))

    @property
    def objective(self) -> objective_kinds.ObjectiveKind:
        return objective_kinds.OBJECTIVES[self.settings.objective or ""]

    @property
    def schedule(self) -> update.Schedule:
        return fields.subset(self.settings, update.Schedule)

    @property
    def rows(self) -> int:
        """The batch rows that one device handles in a step, over all accumulation steps."""
        return self.settings.train_batch_size // self.machine.devices

    def batch(self, rows: int) -> dict[str, np.ndarray]:
        return network.empty_batch(self.settings, rows)

    def build(self, dtype: str) -> objectives.PretrainingObjective:
        usual = objectives.BY_NAME[self.objective.name]
        return network.build(usual, self.settings, self.config, dtype)

    def trainer(self, devices: Devices) -> Any:
        objective = self.build(devices.dtype_policy)
        return backends.trainer(objective, self.schedule, devices, list)

    def memory_estimate(self) -> hardware.MemoryEstimate:
        settings, rows = self.settings, self.schedule.micro_batch_size_among(self.machine.devices)
        # Count the parameters on a model whose weights, however large, are never allocated.
        with keras.StatelessScope(initialize_variables=False):
            objective = self.build(settings.dtype_policy)
        # Forget the unallocated weights, or the next `StatelessScope` would allocate them.
        keras.backend.clear_session(free_memory=False)
        return update.memory_estimate(
            objective, rows, settings.max_seq_length or 0, bool(settings.fused_attention)
        )

    @property
    def flops(self) -> int:
        """The FLOPs of the encoder's matmuls on one device in one step, without recomputation."""
        config, length = self.config, self.settings.max_seq_length or 0
        flops = length * hardware.flops_per_token(config, length)
        # After its attention, the last layer runs only at [CLS] and the predicted positions.
        if not self.objective.permutes:
            skipped = max(length - 1 - (self.settings.max_predictions_per_seq or 0), 0)
            width = config.hidden_size
            flops -= 6 * skipped * width * (width + 2 * config.intermediate_size)
        return self.rows * flops


@dataclasses.dataclass(frozen=True)
class CompilerReport:
    """The compiler's memory (in bytes) and cost figures for one step on one device."""

    arguments: int = 0
    temporaries: int = 0
    flops: float = 0
    bytes_moved: float = 0
    overflow: str = ""  # The compiler's error message, if the step did not fit in memory.

    def fits(self, memory: float) -> bool:
        return not self.overflow and self.arguments + self.temporaries <= memory
