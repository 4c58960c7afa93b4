"""From a head's logits to tags, and from tags to entities."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from pert_lib.tasks.entities.tags import entities_in
from pert_lib.tasks.tagging.sentence import Sentence


class Prediction(list[str]):
    """A tag for each word, and what the model said of each word or piece that it tagged."""

    probabilities: Sequence[float] = ()
    pieces: Sentence | None = None  # With its tags, if the model tags pieces.


def prediction(
    sentence: Sentence, units: Sentence, scores: np.ndarray, labels: Sequence[str]
) -> Prediction:
    """`scores` has a row for each of `units`, which is the sentence itself or its pieces."""
    found = Prediction(labels[index] for index in scores.argmax(1))
    found.probabilities = 1 / np.exp(scores - scores.max(1, keepdims=True)).sum(1)
    if units is not sentence:
        found.pieces = dataclasses.replace(units, tags=list(found))
        firsts = np.searchsorted(units.starts, sentence.starts[: len(sentence.words)])
        found[:] = [found[first] for first in firsts]
    return found


def describe(sentence: Sentence, tags: Sequence[str]) -> list[dict[str, Any]]:
    """The entities, with character offsets and, for a `Prediction`, a score.

    That is the mean probability of the entity's tags.
    """
    probabilities: Sequence[float] = ()
    if isinstance(tags, Prediction):
        probabilities = tags.probabilities
        if tags.pieces:
            sentence, tags = tags.pieces, tags.pieces.tags or ()
    described = []
    for kind, first, after in entities_in(tags):
        start, end = sentence.characters(first, after)
        entity = {"type": kind, "text": sentence.text[start:end], "start": start, "end": end}
        if len(probabilities):
            entity["score"] = round(float(np.mean(probabilities[first:after])), 6)
        described.append(entity)
    return described
