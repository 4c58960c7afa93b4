"""Teaches a corrector of word order, by the repairs that the teacher is sure of.

An answer has a row for each move that the teacher proposes: the move's four cuts, and whether it
reaches the teacher's `min_confidence`.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pert_lib.tables.lines import Line, numbered
from pert_lib.tasks import plain_texts
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.split import Split
from pert_lib.tasks.tagging import tagged_text
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.task import Task, TrainingDefaults
from pert_lib.tasks.teaching import Teaching
from pert_lib.tasks.word_order import orders, pairs
from pert_lib.tasks.word_order.decode import Repair
from pert_lib.tasks.word_order.orders import Move
from pert_lib.tasks.word_order.read import Clean
from pert_lib.tasks.word_order.tags import LABELS


class WordOrderTeaching(Teaching):
    training_defaults = TrainingDefaults(300, 2.5, epochs=1, wide_rate=2.5)

    def read_rows(self, path: str, head: Sequence[Line]) -> Iterable[Sentence] | None:
        if tagged_text.has_tags(head, lambda tag: tag if tag.upper() in LABELS else None):
            return tagged_text.stream(path, numbered(path), None)
        if plain_texts.is_table(path, head) or any(pairs.M2_EDIT.match(x) for _, x in head):
            found = self.task.read(Split("unlabelled", path, None, labelled=False))
            return (dataclasses.replace(sentence, fields=None) for sentence in found)
        return None

    def example_of(self, text: str) -> Sentence:
        return Sentence.from_text(text)

    def key_of_text(self, text: str) -> int:
        return self.task.key_of(Clean(text, 0))

    def answers(
        self, teacher: Task, features: Features, logits: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        return [
            np.reshape([(*move[:4], move in repair.made) for move in repair.moves], (-1, 5))
            for repair in teacher.decode(features, logits)
        ]

    def encode(
        self,
        examples: Sequence[Sentence],
        answers: Sequence[np.ndarray],
        teacher_labels: Sequence[str],
        setup: Setup,
    ) -> Features:
        taught = [x for pair in zip(examples, answers, strict=True) for x in _lessons(*pair)]
        return self.task.encode(taught, setup)


def _lessons(sentence: Sentence, answer: np.ndarray) -> Iterator[Sentence]:
    """Yields the sentence with its repair and, if that changes it, the repaired one as correct.

    A sentence that the teacher doubts, but not enough to change it, gives nothing: to teach it as
    correct would make the student more timid than its teacher.
    """
    moves = [Move(*cuts) for *cuts, is_made in answer.astype(int).tolist() if is_made]
    if moves:
        repair = Repair(moves, [0] * len(sentence.words))
        tags = repair.tags if set(repair.tags) <= set(LABELS) else None
        yield pairs.WrongSentence(
            sentence.words, sentence.text, sentence.starts, tags, order=repair.order
        )
        sentence = Sentence.from_text(orders.mended(sentence, repair.order))
    if moves or not len(answer):
        yield dataclasses.replace(sentence, tags=["O"] * len(sentence.words))
