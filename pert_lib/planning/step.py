"""A training step that is described by shapes alone, for a compiler to look at."""

import dataclasses
from typing import Any

import keras
import numpy as np

import modeling
from pert_lib import cli
from pert_lib.training import hardware, objectives, update
from pert_lib.training.flags import PretrainingFlags
from pert_lib.training.seam import Devices


@dataclasses.dataclass(frozen=True)
class Step:
    flags: PretrainingFlags  # With the objective, the lengths and the weight decay filled in.
    config: modeling.BertConfig
    machine: hardware.Machine

    def changed(self, **flags: Any) -> "Step":
        return dataclasses.replace(self, flags=dataclasses.replace(self.flags, **flags))

    @property
    def schedule(self) -> update.Schedule:
        return cli.narrow(self.flags, update.Schedule)

    @property
    def rows(self) -> int:
        """Those of one device, over all the steps of accumulation."""
        return self.flags.train_batch_size // self.machine.devices

    def batch(self, rows: int) -> dict[str, np.ndarray]:
        flags = self.flags
        lengths: dict[str, int | None] = dict.fromkeys(
            ("input_ids", "input_mask", "segment_ids"), flags.max_seq_length
        )
        prefix, targets = (
            ("perlm", "labels") if flags.objective == "perlm" else ("masked_lm", "ids")
        )
        for name in ("positions", targets, "weights"):
            lengths[f"{prefix}_{name}"] = flags.max_predictions_per_seq
        if flags.objective == "mlm":
            lengths["next_sentence_labels"] = 1
        return {
            name: np.zeros((rows, length or 0), "float32" if "weights" in name else "int32")
            for name, length in lengths.items()
        }

    def trainer(self, devices: Devices) -> Any:
        objective = objectives.for_pretraining(self.flags, self.config, devices.dtype_policy)
        return devices.trainer(objective, self.schedule, list)

    def footprint(self) -> hardware.Footprint:
        flags, rows = self.flags, self.schedule.part_size_among(self.machine.devices)
        # Counted from a model whose weights are never made, however large they would be.
        with keras.StatelessScope(initialize_variables=False):
            objective = objectives.for_pretraining(flags, self.config, flags.dtype_policy)
        keras.backend.clear_session(free_memory=False)  # Or the next scope would make them.
        return update.footprint(objective, rows, flags.max_seq_length or 0, flags.fused_attention)

    @property
    def flops(self) -> int:
        """Of one device's products in the encoder, with nothing recomputed."""
        config, length = self.config, self.flags.max_seq_length or 0
        flops = length * hardware.flops_per_token(config, length)
        if self.flags.objective != "perlm":  # The last layer ends only where there are targets.
            skipped = max(length - 1 - (self.flags.max_predictions_per_seq or 0), 0)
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
