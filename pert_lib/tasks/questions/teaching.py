"""Teaches a model to answer questions.

An answer has a row for each of the teacher's likeliest spans: its first character, its end and its
probability. "No answer" is the span from 0 to 0.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pert_lib.messages import UserError
from pert_lib.tables.lines import Line
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.questions import encode, read
from pert_lib.tasks.questions.read import Question
from pert_lib.tasks.questions.task import QuestionState
from pert_lib.tasks.settings import TaskSettings
from pert_lib.tasks.task import Task, TrainingDefaults
from pert_lib.tasks.teaching import Teaching


class QuestionTeaching(Teaching):
    has_single_texts = False
    training_defaults = TrainingDefaults(1000, 1.5, epochs=3, wide_rate=1.5)

    def __init__(self, task: Any, settings: TaskSettings, training: Sequence[Question]) -> None:
        super().__init__(task, settings, training)
        self._has_unanswerable = not all(question.answers for question in training)

    def read_rows(self, path: str, head: Sequence[Line]) -> Iterable[Question]:
        if self.settings.unlabelled_column:
            raise UserError(
                'Questions are read from "question" and "context". Leave out `unlabelled_column`.'
            )
        return read.without_answers(path)

    def texts_of(self, example: Question) -> tuple[str, ...]:
        return example.text, example.context

    def check_teacher(
        self, labels: Sequence[str], student_labels: Sequence[str], run: Mapping[str, Any]
    ) -> None:
        options = QuestionState.of(run).span_options
        if self._has_unanswerable and options and not options.version_2_with_negative:
            raise UserError(
                "Some training questions have no answer, but `teacher` always gives one. Name a "
                "model that was trained with `version_2_with_negative`, or one without a head."
            )

    def adopt_thresholds(self, teacher: Any, labels: Sequence[str]) -> None:
        theirs = teacher.state.span_options.null_score_diff_threshold
        own = dataclasses.replace(self.task.state.span_options, null_score_diff_threshold=theirs)
        self.task.state = QuestionState(span_options=own)

    def answers(
        self, teacher: Task, features: Features, logits: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        return [
            np.column_stack([answer.spans, [entry["probability"] for entry in answer.nbest]])
            for answer in teacher.decode(features, logits)
        ]

    def encode(
        self,
        examples: Sequence[Question],
        answers: Sequence[np.ndarray],
        teacher_labels: Sequence[str],
        setup: Setup,
    ) -> Features:
        features, soft_targets = self.task.encode(examples, setup), []
        for ids, context_start, window in zip(
            features.ids, features.first_lengths, features.origins, strict=True
        ):
            probabilities = np.zeros((len(ids), 2), np.float32)  # Of the first token and the last.
            for start, end, probability in answers[window.question]:
                first, last = encode.token_span(window.starts, window.ends, (start, end))
                places = [first + context_start, last + context_start]
                is_held = first <= last and window.starts[0] <= start < end <= window.ends[-1]
                # As in training, a window that lacks the answer points at [CLS].
                probabilities[places if is_held else [0, 0], [0, 1]] += probability
            soft_targets.append(probabilities)
        arrays = {"targets": [x.argmax(0) for x in soft_targets], "soft_targets": soft_targets}
        return dataclasses.replace(features, arrays=arrays, per_token=["soft_targets"])

    def as_probabilities(self, targets: np.ndarray, tokens: int, labels: int) -> np.ndarray:
        return np.arange(tokens)[:, None] == targets
