"""From a head's logits to tags, and from tags to entities."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from pert_lib.tasks.entities.tags import entities_in
from pert_lib.tasks.tagging.sentence import Sentence


class Prediction(list[str]):
    """A tag for each word, with the probability of the tag of each word or word piece."""

    probabilities: Sequence[float] = ()
    pieces: Sentence | None = None  # The word pieces and their tags, if the model tags pieces.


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
    """Returns the entities, with character offsets and, for a `Prediction`, a score.

    An entity's score is the mean probability of its tags.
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
