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
        """Those of one device, over all the steps of accumulation."""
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
        settings, rows = self.settings, self.schedule.part_size_among(self.machine.devices)
        # Counted from a model whose weights are never made, however large they would be.
        with keras.StatelessScope(initialize_variables=False):
            objective = self.build(settings.dtype_policy)
        keras.backend.clear_session(free_memory=False)  # Or the next scope would make them.
        return update.memory_estimate(
            objective, rows, settings.max_seq_length or 0, bool(settings.fused_attention)
        )

    @property
    def flops(self) -> int:
        """Of one device's products in the encoder, with nothing recomputed."""
        config, length = self.config, self.settings.max_seq_length or 0
        flops = length * hardware.flops_per_token(config, length)
        if not self.objective.permutes:  # The last layer ends only where there are targets.
            skipped = max(length - 1 - (self.settings.max_predictions_per_seq or 0), 0)
            width = config.hidden_size
            flops -= 6 * skipped * width * (width + 2 * config.intermediate_size)
        return self.rows * flops


@dataclasses.dataclass(frozen=True)
class Figures:
    """What a compiler says of one device's step."""

    arguments: int = 0
    temporaries: int = 0
    flops: float = 0
    bytes_moved: float = 0
    overflow: str = ""  # Its words, if it gave up for want of memory.

    def fits(self, memory: float) -> bool:
        return not self.overflow and self.arguments + self.temporaries <= memory
