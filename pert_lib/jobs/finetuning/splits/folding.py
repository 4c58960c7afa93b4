"""Decides whether a run is scored by cross-validation, and deals its examples into folds."""

import dataclasses
import posixpath
from collections.abc import Mapping
from typing import Any

from pert_lib.checkpoints.manifest import SavedFolds
from pert_lib.jobs.finetuning.splits import reading, setting_aside
from pert_lib.jobs.finetuning.splits.history import History
from pert_lib.messages import UserError
from pert_lib.settings.finetuning import FinetuningSettings
from pert_lib.tasks.task import Task

# A tenth of a smaller file is under 100 rows, whose accuracy is uncertain by 10 points either way.
_FEWEST_FOR_A_DEV_SET = 1000
# More folds give a score nearer to that of the final model, and each costs a run. With these, all
# the runs together read no more than 3,000 rows in an epoch.
_MOST_ROWS_FOR_FIVE_FOLDS = 600


@dataclasses.dataclass(frozen=True)
class Folds:
    saved: SavedFolds
    by_key: Mapping[int, int]  # The fold of each text, from 0.
    # The folder of the run that has trained the folds already, if this job continues one.
    trained_in: str | None


def count(task: Task, settings: FinetuningSettings, history: History, whole: list[Any]) -> int:
    """How many folds the job is scored in, or 0. `whole` has the training file's examples."""
    if history.run:
        return _earlier_count(task, settings, history)
    if not settings.do_train:
        return 0
    keys = set(map(task.key_of, whole))
    obstacle = _obstacle(task, history, keys)
    if settings.num_folds is not None:
        if settings.num_folds > len(keys):
            obstacle = f"there are only {len(keys)} different texts"
        if settings.num_folds and obstacle:
            raise UserError(f"`num_folds={settings.num_folds}` cannot be used, since {obstacle}.")
        return settings.num_folds

    fewest = 0 if settings.do_eval else setting_aside.FEWEST_TO_DIVIDE
    is_small = fewest <= len(whole) < _FEWEST_FOR_A_DEV_SET and not settings.max_train_examples
    is_free = settings.recipe == "chosen" and not (obstacle or settings.rules_out_folds)
    folds = 5 if len(whole) <= _MOST_ROWS_FOR_FIVE_FOLDS else 3
    return (
        folds if is_small and is_free and len(keys) >= folds and _lacks_dev(task, settings) else 0
    )


def _obstacle(task: Task, history: History, keys: set[int]) -> str | None:
    if task.always_holds_out_dev:
        return "this task makes its own training examples. Give an `eval_file` instead"
    if history.has_unlisted_texts or keys & history.trained_texts:
        return f"{history.checkpoint} may have been trained on these texts. Give an `eval_file`"
    return None


def _lacks_dev(task: Task, settings: FinetuningSettings) -> bool:
    return reading.is_missing(task, settings, "dev", None)


def _earlier_count(task: Task, settings: FinetuningSettings, history: History) -> int:
    """A run is scored as it began, unless the job names a dev set, or scores nothing."""
    began = history.run["folds"]["count"] if "folds" in history.run else 0
    if settings.do_train and settings.num_folds not in (None, began):
        raise UserError(
            f"This run began with `num_folds={began}`. Leave that flag out, or choose a new "
            "`output_dir`."
        )
    if not began or settings.rules_out_folds:
        return 0
    if settings.do_train:
        return began
    has_rows = not reading.is_missing(task, settings, "train", settings.train_file)
    return began if settings.do_eval and _lacks_dev(task, settings) and has_rows else 0


def deal(task: Task, examples: list[Any], folds: int, history: History) -> Folds:
    """Each fold gets the same share of each stratum. Equal texts stay together."""
    saved = SavedFolds(count=folds, rows=setting_aside.checked_digest(task, examples, history))
    pairs = zip(map(str, task.strata(examples)), map(task.key_of, examples), strict=True)
    keys = dict.fromkeys(key for _, key in sorted(pairs))
    by_key = {key: place % folds for place, key in enumerate(keys)}
    return Folds(saved, by_key, posixpath.dirname(history.checkpoint) if history.run else None)
