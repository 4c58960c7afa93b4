"""The task that a saved model of whole texts predicts with."""

from pert_lib.checkpoints.manifest import Manifest
from pert_lib.tasks.classification import Classification
from pert_lib.tasks.problem_choice import PROBLEMS

HEADS = tuple(problem.head for problem in PROBLEMS.values())


def for_model(head: str, run: Manifest) -> Classification:
    """`head` is one of `HEADS`. The task's `describe` gives the answer for one text."""
    task = Classification()
    task.continue_from(head, run)
    return task
