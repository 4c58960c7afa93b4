"""Scores a model that is in memory, by the same job as `do_eval`."""

import contextlib
import io
import logging
import tempfile
from collections.abc import Mapping
from typing import Any

from pert_lib import fields
from pert_lib.api.data import Data
from pert_lib.api.keywords import Argument, as_settings
from pert_lib.checkpoints.sources import Source
from pert_lib.jobs.finetuning import driver as finetuning
from pert_lib.jobs.pretraining import driver as pretraining
from pert_lib.messages import UserError
from pert_lib.settings.base import Settings
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.tasks import saved_head
from pert_lib.tasks.catalog import TASKS


def scores(
    model: Source, data: Data, max_seq_length: int, keywords: Mapping[str, Any]
) -> dict[str, float]:
    """Scores `model` on labelled data or, if it has no fine-tuned head, on plain text."""
    arguments = {"init_checkpoint": Argument("self", model.name)}
    job: Any
    kind: type[Settings]
    if task := saved_head.task_of(model):
        kind, job, usual = TASKS[task], finetuning.run, {"max_seq_length": max_seq_length}
        arguments["eval_file"] = Argument("data", data)
    else:
        kind, job = PretrainingSettings, pretraining.run
        usual = {"max_eval_steps": 0, "eval_fraction": 0}
        arguments["input_file"] = Argument("data", data)
    if "batch_size" in keywords:  # The usual hint for this slip names a keyword of training.
        raise UserError("`batch_size` is not a keyword here. Did you mean `eval_batch_size`?")
    for field in fields.flags_of(kind):
        if field.metadata["training_only"] and keywords.get(field.name) is not None:
            function = "api.finetune" if task else "api.pretrain"
            raise UserError(
                f"`{field.name}` is for training, and `evaluate` changes no model. Leave it out, "
                f"or use {function}."
            )

    # The temporary folder receives any in-memory data and the reports. No weights are written.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        values = {**usual, "output_dir": folder, **keywords, "do_eval": True}
        with as_settings(kind, arguments, values, logging.WARNING) as settings:
            found = job(settings, model)
    return {name: x for name, x in found.items() if name != "global_step"}
