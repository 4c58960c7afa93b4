"""Training from Python. The keywords are the flags of the scripts."""

import gc
import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from pert_lib import files
from pert_lib.api import frameworks
from pert_lib.api.data import Data
from pert_lib.api.keywords import Argument, as_settings, check_known, names_of
from pert_lib.api.model import Model, load
from pert_lib.experiments.rows import Row
from pert_lib.experiments.settings import ExperimentSettings
from pert_lib.jobs import dispatch
from pert_lib.messages import UserError, listing
from pert_lib.settings.base import as_text
from pert_lib.settings.common import TrainingSettings
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.tasks.catalog import TASKS
from pert_lib.tasks.settings import TaskSettings
from pert_lib.tasks.split import is_one_split

if TYPE_CHECKING:
    from pert_lib.experiments.comparison.results import Comparison

_OF_A_COMPARISON = {
    "output_dir", "eval_file", "num_seeds", "metric", "keep_checkpoints", "encoding",
    "finetuning_flags", "script",
}  # fmt: skip


def pretrain(corpus: Data, **keywords: Any) -> Model:
    """Pre-trains as `run_pretraining.py` does. In a list, each string is one document."""
    return _trained(PretrainingSettings, {"input_file": Argument("corpus", corpus)}, keywords)


def finetune(task: str, train: Data, **keywords: Any) -> Model:
    """Fine-tunes as a script does. `task` is classification, entities, questions or word_order."""
    setting = "data_dir" if _holds_splits(train) else "train_file"
    return _trained(_settings_of(task), {setting: Argument("train", train)}, keywords)


def compare(
    train: Data, checkpoints: Mapping[str, Any], task: str | None = None, **keywords: Any
) -> "Comparison":
    """Compares models on your own data, as `run_experiments.py` does.

    The first of `checkpoints` is the baseline. Each is a path, a hub name, a loaded model, or a
    dict of `init_checkpoint` and keywords for that row alone. Any fine-tuning keyword passed to
    this function applies to every run.
    """
    backend = frameworks.start()
    from pert_lib.experiments.comparison import job, report, request

    if not isinstance(checkpoints, Mapping) or not checkpoints:
        raise UserError("`checkpoints` must be a dict, as in {'before': model, 'after': other}.")
    kinds = [_settings_of(task)] if task else TASKS.values()
    of_finetuning = set().union(*map(names_of, kinds))
    check_known(keywords, of_finetuning | _OF_A_COMPARISON)
    rows = [_row(name, model, of_finetuning) for name, model in checkpoints.items()]
    own = {name: x for name, x in keywords.items() if name in _OF_A_COMPARISON}
    shared = _as_texts({name: x for name, x in keywords.items() if name not in own})
    if backend != "tensorflow":
        shared.setdefault("backend", backend)

    arguments = {"train_file": Argument("train", train)}
    if task:
        arguments["script"] = Argument("task", TASKS[task].SCRIPT)
    with as_settings(ExperimentSettings, arguments, own) as settings:
        shared = settings.passed_on("finetuning_flags") | shared
        comparison = job.run(request.check(settings, rows, shared))
    assert comparison  # Only a dry run returns None, and the API does not accept `dry_run`.
    print(report.for_terminal(comparison))
    return comparison


def _settings_of(task: object) -> type[TaskSettings]:
    if not isinstance(task, str) or task not in TASKS:
        raise UserError(f"`task` must be one of {listing(TASKS)}, not {task!r:.40}.")
    return TASKS[task]


def _holds_splits(train: Data) -> bool:
    if not isinstance(train, str | os.PathLike):
        return False
    return files.is_folder(path := os.fspath(train)) and not is_one_split(path)


def _trained(
    kind: type[TrainingSettings], arguments: Mapping[str, Argument], keywords: Mapping[str, Any]
) -> Model:
    try:
        with as_settings(kind, arguments, {"do_train": True, **keywords}) as settings:
            dispatch.run(settings)
    finally:
        gc.collect()  # A traced model has many reference cycles, so only this frees its memory.
    return load(settings.output_dir)


def _row(name: object, model: Any, known: Collection[str]) -> Row:
    values = dict(model) if isinstance(model, Mapping) else {"init_checkpoint": model}
    check_known(values, known)
    checkpoint = values.pop("init_checkpoint", None)
    if not isinstance(checkpoint, str | os.PathLike):
        raise UserError(f"`checkpoints`: {name!r} needs a model, or an `init_checkpoint`.")
    return Row(str(name), os.fspath(checkpoint), _as_texts(values))


def _as_texts(values: Mapping[str, Any]) -> dict[str, Any]:
    """Converts values to flag text, so that the API and the script name a run's folder alike.

    Each can then reuse the runs that the other has finished.
    """
    return {name: as_text(x, name) for name, x in values.items() if x is not None}
