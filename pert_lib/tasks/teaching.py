"""What a task needs so that one model can teach it to another, which may have another vocabulary.

The teacher's answer for a text is a matrix of numbers about its characters, words or labels. It
names no token, and holds none of the text.
"""

import abc
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pert_lib.data import holdout
from pert_lib.messages import UserError, listing
from pert_lib.tables.lines import Line
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.settings import TaskSettings
from pert_lib.tasks.task import Task, TrainingDefaults


class Teaching(abc.ABC):
    """Examples flow one way: `read_rows`, the teacher, `answers`, then `encode` for the student."""

    # For the unlabelled texts alone. The labelled rows get the task's own number of epochs.
    training_defaults = TrainingDefaults(3000, 2.5, epochs=3, wide_rate=2)
    # Whether an example is one text, so that it can be made from a part of a document.
    has_single_texts = True
    recombines = False  # Whether a small file is filled up with texts that are made of its words.

    def __init__(self, task: Any, settings: TaskSettings, training: Sequence[Any]) -> None:
        """`task` is the student's, which has read the `training` examples."""
        self.task, self.settings = task, settings

    @abc.abstractmethod
    def read_rows(self, path: str, head: Sequence[Line]) -> Iterable[Any] | None:
        """The examples of a file in one of the task's own layouts, or None for a plain corpus.

        `head` has the file's first lines, unless it is a pipe.
        """

    def example_of(self, text: str) -> Any:
        """Only a task that `has_single_texts` is asked."""
        raise NotImplementedError

    def texts_of(self, example: Any) -> tuple[str | None, ...]:
        """All that a model reads of the example."""
        return self.task.texts_of(example)

    def key_of_text(self, text: str) -> int:
        """What `Task.key_of` gives for an example with this text."""
        return holdout.key(text)

    def check_teacher(
        self, labels: Sequence[str], student_labels: Sequence[str], run: Mapping[str, Any]
    ) -> None:
        """Refuses a teacher whose answers are not this task's. `run` is the teacher's manifest."""
        return

    def adopt_thresholds(self, teacher: Any, labels: Sequence[str]) -> None:
        """For a student with no rows to choose them on. Its probabilities follow the teacher's."""
        return

    @abc.abstractmethod
    def answers(
        self, teacher: Task, features: Features, logits: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """The teacher's answer for each example. All have the same number of columns."""

    @abc.abstractmethod
    def encode(
        self,
        examples: Sequence[Any],
        answers: Sequence[np.ndarray],
        teacher_labels: Sequence[str],
        setup: Setup,
    ) -> Features:
        """The student's features, with `targets` and, for probabilities, `soft_targets`."""

    def agreement(self, first: Features, second: Features) -> float:
        """How alike two models' answers are, from 0 to 1. Each was given to `encode`."""
        pairs = zip(first.arrays["targets"], second.arrays["targets"], strict=True)
        return float(np.mean([np.array_equal(a, b) for a, b in pairs]))

    def as_probabilities(self, targets: np.ndarray, tokens: int, labels: int) -> np.ndarray:
        """The `soft_targets` of a labelled feature, of that many `tokens`."""
        return np.asarray(targets)[..., None] == np.arange(labels)


def other_labels_error(labels: Iterable[str], student_labels: Iterable[str]) -> UserError:
    theirs, ours = set(labels), set(student_labels)
    only = {"teacher": theirs - ours, "data": ours - theirs}
    differences = (f"Only the {side} has {listing(sorted(x))}." for side, x in only.items() if x)
    return UserError(
        f"`teacher` has other labels than the training data. {' '.join(differences)} Name a model "
        "that was trained on these labels, or one without a head, which is then fine-tuned on them."
    )
