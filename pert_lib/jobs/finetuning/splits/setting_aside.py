"""Sets examples of the training file aside: as a dev set, or to choose thresholds on."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from pert_lib.checkpoints.manifest import TEXTS_FILE, HeldOut
from pert_lib.data import holdout
from pert_lib.jobs.finetuning.splits import released
from pert_lib.jobs.finetuning.splits.history import History
from pert_lib.messages import UserError, log
from pert_lib.settings.finetuning import FinetuningSettings
from pert_lib.tasks.split import MissingSplit
from pert_lib.tasks.task import Task

FEWEST_TO_DIVIDE = 100
_MOST_FOR_TUNING = 2000


class Division(NamedTuple):
    training: list[Any]
    aside: list[Any]
    held_out: HeldOut | None = None  # What a run saves, to find the same dev set again.


def _rows(task: Task, examples: list[Any]) -> list[Any]:
    texts = (x if len(x) > 1 else x[0] for x in map(task.texts_of, examples))
    return list(zip(task.strata(examples), texts, strict=True))


def checked_digest(task: Task, examples: list[Any], history: History) -> str:
    """A digest of the training file's rows, which must be those that an earlier job divided."""
    digest = hashlib.sha256(repr(_rows(task, examples)).encode()).hexdigest()[:16]
    earlier = history.run.get("held_out") or history.run.get("folds")
    if earlier and earlier["rows"] != digest:
        raise UserError(
            "The training file is not the one that this model was trained on. A new run needs "
            "a new `output_dir`. To score this one, pass that file, in which its dev set is "
            "found again or, without `do_train`, an `eval_file`."
        )
    return digest


def dev_set(task: Task, examples: list[Any], share: float, history: History) -> Division:
    held_out = HeldOut(share=share, rows=checked_digest(task, examples, history))
    if history.lists_no_texts:
        marks = released.marks(task.job, examples, _rows(task, examples), share)
    elif history.run and not history.trained_texts:
        raise UserError(f"The model has lost its {TEXTS_FILE}. Copy it, or give `eval_file`.")
    else:
        marks = _unseen_marks(task, examples, share, history)
    if not any(marks):
        raise MissingSplit(
            f"{history.checkpoint} was trained on every text, so none can be set aside. Pass "
            "`eval_file`."
            if history.trained_texts
            else "No label has two texts that differ, so none can be set aside. Check that "
            "the labels are in the right column, or pass `eval_file`."
        )
    log.info(
        "Set aside %s of the %s training examples as a dev set.",
        f"{sum(marks):,}", f"{len(marks):,}",
    )  # fmt: skip
    return _divided(examples, marks)._replace(held_out=held_out)


def require_unseen(settings: FinetuningSettings, history: History) -> None:
    """Refuses to draw a new dev set from rows that the initial model may have been trained on."""
    if history.has_unlisted_texts and not history.run and not settings.is_given("eval_fraction"):
        raise MissingSplit(
            f"{history.checkpoint} is fine-tuned already, on texts that it does not list, so it "
            "may have seen any row that is set aside. Pass an `eval_file` that it has not seen or, "
            f"if the whole training file is new to it, `eval_fraction={settings.eval_fraction}`."
        )


def require_enough_unseen(
    task: Task, settings: FinetuningSettings, examples: list[Any], history: History
) -> None:
    """A few rows that were added to an old file are there to be learnt, and too few to score."""
    new = len(set(map(task.key_of, examples)) - history.trained_texts)
    is_mostly_old = 0 < new < min(FEWEST_TO_DIVIDE, len(examples) / 2) and history.trained_texts
    if is_mostly_old and not (history.run or settings.asks_for_dev):
        raise MissingSplit(
            f"Only {new} texts are new to {history.checkpoint}, so all are trained on. Pass an "
            "`eval_file` to score it."
        )


def earlier_share(settings: FinetuningSettings, history: History) -> float:
    """The share that the run set aside as its dev set when it began."""
    share = history.run["held_out"]["share"] if "held_out" in history.run else 0
    if history.lists_no_texts and not share:
        share = released.unrecorded_share(history.checkpoint, history.run)
    if share and settings.is_given("eval_fraction") and settings.eval_fraction != share:
        raise UserError(
            f"This model was trained with `eval_fraction={share}`, so another share would hold "
            "texts that it has seen. Leave it out, or give `eval_file`."
        )
    return share


def tunes_on_dev(
    task: Task, settings: FinetuningSettings, dev: list[Any], history: History
) -> bool:
    """Whether thresholds are chosen on `dev`, the examples of the user's own dev file.

    That file may be unlike the training file, and then it shows better what the model will meet.
    """
    if not (settings.do_train and settings.recipe == "chosen" and task.is_tunable):
        return False
    if not history.run:
        return task.can_tune_on(dev)
    began_so = history.run.get("tuning_share") == 0  # Only a run that tunes saves its share.
    if began_so and not dev:
        raise UserError("This run began with a dev set. Give it again, as `eval_file`.")
    return began_so


def tuning_share(task: Task, settings: FinetuningSettings, count: int, history: History) -> float:
    """The share of `count` training examples on which thresholds are chosen, if any are."""
    if history.run:
        return history.run.get("tuning_share", 0.0)
    is_tuned = settings.recipe == "chosen" and task.is_tunable and count >= FEWEST_TO_DIVIDE
    return min(0.1, _MOST_FOR_TUNING / count) if is_tuned else 0.0


def tuning_set(task: Task, examples: list[Any], share: float, is_capped: bool) -> Division:
    division = _divided(examples, _marks(task, examples, share, is_capped))
    log.info("Set aside %s more, to choose thresholds on.", f"{len(division.aside):,}")
    return division


def _marks(task: Task, examples: Sequence[Any], share: float, is_capped: bool = True) -> list[bool]:
    """Whether each example is set aside."""
    return holdout.marks(list(map(task.key_of, examples)), task.strata(examples), share, is_capped)


def _unseen_marks(task: Task, examples: list[Any], share: float, history: History) -> list[bool]:
    """Like `_marks`, but never marks an example that the model has already been trained on."""
    taken = history.trained_texts | history.unsampled_texts
    is_unseen = [task.key_of(x) not in taken for x in examples]
    if history.run or not any(is_unseen):
        return is_unseen
    marks = _marks(task, examples, share)
    if all(itertools.compress(is_unseen, marks)):
        return marks
    unseen = list(itertools.compress(examples, is_unseen))
    # At least half of what is new is left to train on.
    share = min(share * len(examples) / len(unseen), max(share, 0.5))
    among_unseen = iter(_marks(task, unseen, share))
    return [x and next(among_unseen) for x in is_unseen]


def _divided(examples: Sequence[Any], marks: Sequence[bool]) -> Division:
    pairs = list(zip(examples, marks, strict=True))
    return Division(
        training=[x for x, is_aside in pairs if not is_aside],
        aside=[x for x, is_aside in pairs if is_aside],
    )
