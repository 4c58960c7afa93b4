"""Builds the model that pre-training's settings describe, and a batch of the right shape."""

import numpy as np

from objectives import PretrainingObjective
from pert_config import BertConfig
from pert_lib import objective_kinds
from pert_lib.jobs.pretraining import own_code
from pert_lib.settings.pretraining import PretrainingSettings


def build(
    usual: type[PretrainingObjective], settings: PretrainingSettings, config: BertConfig, dtype: str
) -> PretrainingObjective:
    """Builds the built-in objective `usual`, or the subclass that `objective_class` names."""
    kind = objective_kinds.OBJECTIVES[settings.objective or ""]
    options = {name: getattr(settings, name) for name in kind.model_variants}
    if not kind.permutes:
        options["next_sentence"] = kind.next_sentence
    chosen = own_code.objective_class(settings, usual)
    return chosen(config, seed=settings.random_seed, dtype=dtype, **options)


def empty_batch(
    settings: PretrainingSettings, rows: int, packed: bool = False
) -> dict[str, np.ndarray]:
    kind = objective_kinds.OBJECTIVES[settings.objective or ""]
    length, predictions = settings.max_seq_length or 0, settings.training_slots
    lengths = kind.record_lengths(length, predictions, packed)
    if rate := settings.mask_rate:
        lengths |= dict.fromkeys(objective_kinds.MASKED_TARGETS, kind.predictions_for(length, rate))
    return {
        name: np.zeros((rows, size), "float32" if "weights" in name else "int32")
        for name, size in lengths.items()
        if not name.endswith("_starts")
    }
