"""Keeps scored texts out of training where it can, and counts those that are in both."""

from collections.abc import Iterable, Set
from typing import Any

from pert_lib.jobs.finetuning.splits.history import History
from pert_lib.messages import log
from pert_lib.tasks.task import Task


def without_scored(
    task: Task, more: list[Any], scored: Iterable[Any], trained: Set[int], history: History
) -> list[Any]:
    """Filters the extra training examples `more`, dropping those whose text is also scored.

    `trained` holds the keys of the texts that the model is trained on in any case.
    """
    if history.lists_no_texts or not more:
        return more
    if history.run:  # A resumed run keeps exactly the extra examples that it began with.
        return [x for x in more if task.key_of(x) in trained]
    # A scored text that is also in the training file is kept, since a resumed run would keep it.
    unwanted = set(map(task.key_of, scored)) - trained
    kept = [x for x in more if task.key_of(x) not in unwanted]
    if dropped := len(more) - len(kept):
        log.info("%s further sentences are not trained on, since they are scored.", f"{dropped:,}")
    return kept


def repeats(task: Task, name: str, examples: list[Any], trained: Set[int]) -> list[bool]:
    """For each example of the split `name`, whether the model is trained on its text."""
    marks = [task.key_of(x) in trained for x in examples]
    if any(marks):
        log.warning(
            "%s of the %s %s examples have a text that the model is trained on.",
            f"{sum(marks):,}", f"{len(marks):,}", name,
        )  # fmt: skip
    return marks
