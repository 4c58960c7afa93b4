"""A model and a batch for each objective and head, on either back end."""

import numpy as np

from objectives import MaskedLM, PerLM
from pert_lib.prediction import on_devices
from pert_lib.tasks.model import TaskModel

KINDS = ["perlm", "perlm_variants", "mlm", "classification", "span", "tagging"]


def batch_of(kind, rows, length):
    shapes = dict.fromkeys(
        ("input_ids", "input_mask", "segment_ids", "document_ids"), (rows, length)
    )
    if kind.startswith("perlm"):
        shapes |= {f"perlm_{name}": (rows, 9) for name in ("positions", "labels", "weights")}
    elif kind == "mlm":
        shapes |= {f"masked_lm_{name}": (rows, 9) for name in ("positions", "ids", "weights")}
        shapes["next_sentence_labels"] = (rows, 1)
    else:
        targets = {"classification": (), "span": (2,), "tagging": (length,)}[kind]
        shapes |= {"starts": (2 * rows,), "lengths": (2 * rows,), "targets": (2 * rows, *targets)}
    if kind in ("perlm", "mlm"):
        del shapes["document_ids"]
    return {
        name: np.zeros(shape, "float32" if name.endswith("weights") else "int32")
        for name, shape in shapes.items()
    }


def model_of(kind, config, dtype="mixed_bfloat16"):
    if kind == "perlm":
        return PerLM(config, 0, dtype)
    if kind == "perlm_variants":
        return PerLM(config, 0, dtype, "both", full_prediction=True)
    if kind == "mlm":
        return MaskedLM(config, 0, dtype)
    return TaskModel(config, kind, 3, 0, dtype)


def evaluation_of(model, devices):
    if isinstance(model, TaskModel):
        return on_devices.for_task(model, devices).function
    return lambda batch: model.measure(batch, None, model.losses_at(0))
