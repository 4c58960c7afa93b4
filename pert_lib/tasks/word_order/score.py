"""Scores word order recovery by its spans, and by whole sentences."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order import orders
from pert_lib.tasks.word_order.decode import Repair
from pert_lib.tasks.word_order.pairs import WrongSentence
from pert_lib.tasks.word_order.tags import reordered, spans_in

_THRESHOLDS = (0.0, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)
_CHOICES = (*(x / 100 for x in range(50, 100)), 0.995, 0.999)
# Shares of the correct sentences that may change. The aim is below the limit, because a confidence
# that just meets the limit on some rows exceeds it on half of all others.
_AIMED_FALSE_ALARMS, _MOST_FALSE_ALARMS = 0.05, 0.06
_MOST_FORGONE = 0.02  # The share of the wrong sentences that may stay wrong for that aim.


def comes_out_right(sentence: Sentence, repair: Repair) -> bool:
    result = reordered([sentence.words[index] for index in repair.order], ())
    if isinstance(sentence, WrongSentence):
        return result in sentence.corrections
    return result == reordered(sentence.words, spans_in(sentence.tags or ()))


def is_wrong(sentence: Sentence) -> bool:
    return isinstance(sentence, WrongSentence) or bool(spans_in(sentence.tags or ()))


def outcomes(
    examples: Sequence[Sentence], predictions: Sequence[Repair]
) -> tuple[list[bool], list[bool]]:
    """Whether each wrong sentence is restored, and whether each correct one is kept."""
    restored, kept = list[bool](), list[bool]()
    for sentence, repair in zip(examples, predictions, strict=True):
        (restored if is_wrong(sentence) else kept).append(comes_out_right(sentence, repair))
    return restored, kept


def scores(examples: Sequence[Sentence], predictions: Sequence[Repair]) -> dict[str, float]:
    """Omits `restored` if no sentence is wrong, and `false_alarms` if no sentence is correct."""
    right = gold = guessed = 0
    restored, kept = outcomes(examples, predictions)
    for sentence, repair in zip(examples, predictions, strict=True):
        wanted, order = spans_in(sentence.tags or ()), repair.order
        found = [orders.span_of(order[first:end]) for first, end in orders.regions(order)]
        if sentence.tags is not None:
            right += len(set(wanted) & set(found))
            gold, guessed = gold + len(wanted), guessed + len(found)
    results = {
        "precision": right / max(guessed, 1),
        "recall": right / max(gold, 1),
        "f1": 2 * right / max(gold + guessed, 1),
        "sentence_accuracy": sum(restored + kept) / len(examples),
    }
    if restored:
        results["restored"] = sum(restored) / len(restored)
    if kept:
        results["false_alarms"] = kept.count(False) / len(kept)
    return results


def _scores_at(
    least: float, examples: Sequence[Sentence], predictions: Sequence[Repair]
) -> dict[str, float]:
    return scores(examples, [dataclasses.replace(x, least=least) for x in predictions])


class _Choice(NamedTuple):
    confidence: float
    restored: float
    false_alarms: float


def _allowed_choices(examples: Sequence[Sentence], predictions: Sequence[Repair]) -> list[_Choice]:
    """The confidences at which at most `_MOST_FALSE_ALARMS` of the correct sentences change."""
    is_right = np.zeros((len(examples), len(_CHOICES)), bool)
    for row, sentence, repair in zip(is_right, examples, predictions, strict=True):
        # The outcome can only differ where the confidence passes that of a move.
        dropped = np.searchsorted(sorted(x.confidence for x in repair.moves), _CHOICES)
        for first in np.unique(dropped, return_index=True)[1]:
            stricter = dataclasses.replace(repair, least=_CHOICES[first])
            row[first:] = comes_out_right(sentence, stricter)
    wrong = np.array(list(map(is_wrong, examples)))
    shares = (x.sum(0) / max(len(x), 1) for x in (is_right[wrong], ~is_right[~wrong]))
    return [x for x in map(_Choice, _CHOICES, *shares) if x.false_alarms <= _MOST_FALSE_ALARMS]


def restorable(examples: Sequence[Sentence], predictions: Sequence[Repair]) -> float:
    """The largest share of the wrong sentences that a confidence with few false alarms restores."""
    return max((float(x.restored) for x in _allowed_choices(examples, predictions)), default=0.0)


def least_confidence(examples: Sequence[Sentence], predictions: Sequence[Repair]) -> float:
    """Returns a `min_confidence` that restores nearly all that is `restorable`.

    It is the one that restores most within `_AIMED_FALSE_ALARMS`, or comes closest to that aim. If
    every candidate exceeds `_MOST_FALSE_ALARMS`, the highest is returned.
    """
    if not (allowed := _allowed_choices(examples, predictions)):
        return _CHOICES[-1]
    enough = max(x.restored for x in allowed) - _MOST_FORGONE
    near = (x for x in allowed if x.restored >= enough)
    return min(
        near, key=lambda x: (max(x.false_alarms, _AIMED_FALSE_ALARMS), -x.restored)
    ).confidence


def by_confidence(examples: Sequence[Sentence], predictions: Sequence[Repair]) -> str:
    """Returns a table of the scores at several values of `min_confidence`, and the one in use."""
    shown = sorted({*_THRESHOLDS, predictions[0].least})
    rows = {least: _scores_at(least, examples, predictions) for least in shown}
    names = [name for name in ("restored", "false_alarms", "f1") if name in rows[0]]
    lines = [["min_confidence", *names]]
    lines += [[f"{least:g}", *(f"{row[x]:.4f}" for x in names)] for least, row in rows.items()]
    return "".join("\t".join(line) + "\n" for line in lines)
