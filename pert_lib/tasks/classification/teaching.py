"""Teaches a classifier. An answer is one row: each label's probability, or the score."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pert_lib import fields
from pert_lib.messages import UserError
from pert_lib.tables import annotation_tools
from pert_lib.tables.lines import Line
from pert_lib.tasks import plain_texts
from pert_lib.tasks.classification import class_labels
from pert_lib.tasks.classification.multi_label import MultiLabel
from pert_lib.tasks.classification.processors import InputExample
from pert_lib.tasks.classification.read import TextTable
from pert_lib.tasks.classification.regression import Regression
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.settings import TaskSettings
from pert_lib.tasks.task import Task
from pert_lib.tasks.teaching import Teaching, other_labels_error

_TEXT_ROLES = ("text", "text_b")


class ClassificationTeaching(Teaching):
    training_defaults = Teaching.training_defaults._replace(rate=4)

    def __init__(self, task: Any, settings: TaskSettings, training: Sequence[Any]) -> None:
        super().__init__(task, settings, training)
        self.has_single_texts = all(example.text_b is None for example in training)
        self.recombines = self.has_single_texts
        self._is_regression = task.head == Regression.head
        self._is_multi_label = task.head == MultiLabel.head

    def read_rows(self, path: str, head: Sequence[Line]) -> Iterable[InputExample] | None:
        is_table = plain_texts.is_table(path, head) or annotation_tools.is_fasttext(head)
        if self.has_single_texts and not is_table:
            return None
        roles = _TEXT_ROLES[: 1 if self.has_single_texts else 2]
        named = fields.comma_list(self.settings.unlabelled_column)
        if named and len(named) != len(roles):
            raise UserError(
                "The task has pairs of texts, so `unlabelled_column` takes two columns."
            )
        table = TextTable(None, dict(zip(roles, named, strict=False)))
        table.remember({role: self.task.state.columns.get(role, role) for role in roles})
        return (InputExample(None, x.text_a, x.text_b) for x in table.examples(path, False))

    def example_of(self, text: str) -> InputExample:
        return InputExample(None, text)

    def check_teacher(
        self, labels: Sequence[str], student_labels: Sequence[str], run: Mapping[str, Any]
    ) -> None:
        if not self.task.can_reuse_head(labels, student_labels):
            raise other_labels_error(labels, student_labels)

    def adopt_thresholds(self, teacher: Any, labels: Sequence[str]) -> None:
        theirs = {class_labels.folded(label): x for label, x in teacher.state.thresholds.items()}
        if all(class_labels.folded(label) in theirs for label in labels):
            own = {label: theirs[class_labels.folded(label)] for label in labels}
            self.task.state = self.task.state.model_copy(update={"thresholds": own})

    def answers(
        self, teacher: Task, features: Features, logits: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        return [prediction[None] for prediction in teacher.decode(features, logits)]

    def encode(
        self,
        examples: Sequence[InputExample],
        answers: Sequence[np.ndarray],
        teacher_labels: Sequence[str],
        setup: Setup,
    ) -> Features:
        features = self.task.encode(examples, setup)
        features.samples_windows = len(features.ids) > len(examples)
        rows = np.concatenate(answers)[features.owners()]
        if self._is_regression:
            features.arrays["targets"] = list(rows)
            return features
        # A published head may name the classes 0 and 1 "negative" and "positive".
        ids = {"0": 0, "1": 1} | class_labels.ids_of(teacher_labels)
        rows = rows[
            :, [class_labels.find(x, ids, teacher_labels, "`teacher`") for x in setup.labels]
        ]
        targets = (rows > 0.5).astype(np.int32) if self._is_multi_label else rows.argmax(1)
        features.arrays |= {"targets": list(targets), "soft_targets": list(rows)}
        return features

    def agreement(self, first: Features, second: Features) -> float:
        """Scores are never equal, so they get their correlation."""
        if not self._is_regression:
            return super().agreement(first, second)
        scores = [features.joined("targets").ravel() for features in (first, second)]
        return float(np.corrcoef(scores)[0, 1]) if all(map(np.ptp, scores)) else 0.0

    def as_probabilities(self, targets: np.ndarray, tokens: int, labels: int) -> np.ndarray:
        return (
            targets if self._is_multi_label else super().as_probabilities(targets, tokens, labels)
        )
