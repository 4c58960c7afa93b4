"""Teaches a tagger of entities.

An answer has a row for each unit that the teacher tags, which is a word or a word piece: its first
character, and then the probability of each tag. Shapes: U units, C tags, T entity types.
"""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.special

from pert_lib.tables.lines import Line
from pert_lib.tasks.entities import brat, read, tags
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.tagging import windows
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.teaching import Teaching, other_labels_error


class EntityTeaching(Teaching):
    def read_rows(self, path: str, head: Sequence[Line]) -> Iterable[Sentence] | None:
        layout = read.layout_of(path, head) if head else "text"
        if layout == "text" and not brat.is_brat(path):
            return None
        column = getattr(self.settings, "text_column", None) if layout == "table" else None
        found = read.unlabelled(path, column, "columns" if layout == "columns" else "auto")
        return (Sentence(x.words, x.text, x.starts) for x in found)

    def example_of(self, text: str) -> Sentence:
        return Sentence.from_line(text)

    def check_teacher(
        self, labels: Sequence[str], student_labels: Sequence[str], run: Mapping[str, Any]
    ) -> None:
        """The two must have the same types of entity. Their schemes, such as BIO, may differ."""
        if _types(labels) != _types(student_labels):
            raise other_labels_error(labels, student_labels)

    def answers(
        self, teacher: Any, features: Features, logits: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        units = _units(teacher, features)
        return [
            np.column_stack([unit.starts[: len(scores)], scipy.special.softmax(scores, 1)])
            for unit, scores in zip(
                units, windows.word_logits(units, features, logits), strict=True
            )
        ]

    def encode(
        self,
        examples: Sequence[Sentence],
        answers: Sequence[np.ndarray],
        teacher_labels: Sequence[str],
        setup: Setup,
    ) -> Features:
        features = self.task.encode(examples, setup)
        by_unit = [
            converted(answer, teacher_labels, unit.starts[: len(unit.words)], setup.labels)
            for answer, unit in zip(answers, _units(self.task, features), strict=True)
        ]
        soft_targets = []
        for (index, owned, positions), targets in zip(
            features.origins, features.arrays["targets"], strict=True
        ):
            probabilities = np.zeros((len(targets), len(setup.labels)), np.float32)
            probabilities[positions] = by_unit[index][owned]
            targets[positions] = by_unit[index][owned].argmax(1)
            soft_targets.append(probabilities)
        features.arrays["soft_targets"] = soft_targets
        return dataclasses.replace(features, per_token=["targets", "soft_targets"])


def converted(
    answer: np.ndarray, teacher_labels: Sequence[str], starts: Sequence[int], labels: Sequence[str]
) -> np.ndarray:
    """The teacher's probabilities [U, C] for the student's `labels`, and its units at `starts`."""
    begins, continues = _roles(tuple(teacher_labels))
    nearest = np.searchsorted(answer[:, 0], starts, "right") - 1
    # Several pieces may come from one character. The first of them speaks for it.
    nearest = np.searchsorted(answer[:, 0], answer[nearest, 0])
    probabilities = answer[nearest, 1:]
    first, later = probabilities @ begins, probabilities @ continues  # [U, T]
    outside = np.clip(1 - first.sum(1) - later.sum(1), 0, 1)

    # A unit that starts inside one of the teacher's goes on with that one's entity.
    is_inside = np.append(False, np.diff(nearest) == 0)[:, None]
    first, later = first * ~is_inside, later + first * is_inside
    # IOB1 opens an entity with I-, where the student's training rows have B-.
    is_likeliest = _likeliest(first + later, outside)
    opens = is_likeliest & ~np.insert(is_likeliest[:-1], 0, False, 0)
    first, later = first + later * opens, later * ~opens

    by_prefix = {"B": first, "I": later}
    spelt = [_spelt(label) for label in tags.with_prefixes(labels)]
    if any(prefix in "ES" for prefix, _ in spelt):
        goes_on = np.pad((is_likeliest & (later > first))[1:], [(0, 1), (0, 0)])
        by_prefix = {"B": first * goes_on, "I": later * goes_on}
        by_prefix |= {"S": first * ~goes_on, "E": later * ~goes_on}
    result = np.zeros((len(starts), len(labels)), np.float32)
    if ("O", "") in spelt:
        result[:, spelt.index(("O", ""))] = outside
    for number, kind in enumerate(_types(teacher_labels)):
        # A head may lack a tag, as one that was trained on IOB1 lacks the B- of some types.
        columns = {prefix: column for column, (prefix, x) in enumerate(spelt) if x == kind}
        for prefix, shares in by_prefix.items():
            column = columns.get(prefix, columns.get("I", min(columns.values())))
            result[:, column] += shares[:, number]
    return result


def _likeliest(by_type: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """[U, T]: marks each unit's likeliest type, unless it is likelier to have none."""
    return (by_type == by_type.max(1, keepdims=True)) & (by_type > outside[:, None])


@functools.cache
def _roles(labels: tuple[str, ...]) -> list[np.ndarray]:
    """Two matrices [C, T]: the tags of an entity's first unit, and those of its later ones."""
    spelt, types = list(map(_spelt, tags.with_prefixes(labels))), _types(labels)
    return [
        np.array([[prefix in prefixes and kind == x for x in types] for prefix, kind in spelt])
        for prefixes in ("BS", "IE")
    ]


def _spelt(label: str) -> tuple[str, str]:
    """A tag's prefix and its type."""
    tag = tags.parse_tag(label) or "O"
    return tag[0], tag[2:].casefold()


def _types(labels: Sequence[str]) -> list[str]:
    return sorted({_spelt(label)[1] for label in tags.with_prefixes(labels)} - {""})


def _units(task: Any, features: Features) -> Sequence[Sentence]:
    if task.state.tags_pieces:
        return windows.in_pieces(features.examples, features.setup.vocabulary)
    return features.examples
