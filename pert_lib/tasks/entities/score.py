"""Precision, recall and F1 of whole entities, overall and by type."""

import collections
from collections.abc import Iterable, Sequence

from pert_lib.tasks.entities import spans
from pert_lib.tasks.entities.decode import describe
from pert_lib.tasks.entities.tags import entities_in, parse_tag
from pert_lib.tasks.tagging.sentence import Sentence

_Entity = tuple[str, int, int]  # Its type, its start and its end.


def scores(
    examples: Sequence[Sentence],
    predictions: Sequence[Sequence[str]],
    labels: Sequence[str],
    tags_pieces: bool,
) -> dict[str, float]:
    """A span that could not be tagged counts as missed."""
    spelling = {tag.casefold()[2:]: tag[2:] for tag in map(parse_tag, labels) if tag}
    actual, predicted, found = (collections.Counter[str]() for _ in range(3))
    for sentence, tags in zip(examples, predictions, strict=True):
        as_written, guessed = _entities(sentence, tags, tags_pieces)
        right = {(spelling.get(x.casefold(), x), start, end) for x, start, end in as_written}
        for counts, entities in ((actual, right), (predicted, guessed), (found, right & guessed)):
            counts.update(entity[0] for entity in entities)

    results: dict[str, float] = {}
    for kind in sorted(actual | predicted):
        by_type = _shares(actual[kind], predicted[kind], found[kind])
        results |= {f"{name}_{kind}": share for name, share in by_type.items()}
    return results | _shares(actual.total(), predicted.total(), found.total())


def _entities(
    sentence: Sentence, tags: Sequence[str], tags_pieces: bool
) -> tuple[Iterable[_Entity], set[_Entity]]:
    """The gold entities and the predicted ones, both by words or both by characters."""
    if sentence.spans is None and not tags_pieces:
        return entities_in(sentence.tags or ()), set(entities_in(tags))
    guessed = {(x["type"], x["start"], x["end"]) for x in describe(sentence, tags)}
    return spans.gold(sentence) or (), guessed


def _shares(actual: int, predicted: int, found: int) -> dict[str, float]:
    return {
        "precision": found / max(predicted, 1),
        "recall": found / max(actual, 1),
        "f1": 2 * found / max(actual + predicted, 1),
    }
