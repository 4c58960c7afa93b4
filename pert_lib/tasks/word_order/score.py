"""Scores word order recovery by its spans, and by whole sentences."""

import dataclasses
from collections.abc import Sequence

from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order import orders
from pert_lib.tasks.word_order.decode import Repair
from pert_lib.tasks.word_order.pairs import WrongSentence
from pert_lib.tasks.word_order.tags import reordered, spans_in

_THRESHOLDS = (0.0, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)
_CHOICES = (*(x / 100 for x in range(50, 100, 2)), 0.99, 0.995, 0.999)
_MOST_FALSE_ALARMS = 0.05


def comes_out_right(sentence: Sentence, repair: Repair) -> bool:
    result = reordered([sentence.words[index] for index in repair.order], ())
    if isinstance(sentence, WrongSentence):
        return result in sentence.corrections
    return result == reordered(sentence.words, spans_in(sentence.tags or ()))


def outcomes(
    examples: Sequence[Sentence], predictions: Sequence[Repair]
) -> tuple[list[bool], list[bool]]:
    """Whether each wrong sentence is restored, and whether each correct one is kept."""
    restored, kept = list[bool](), list[bool]()
    for sentence, repair in zip(examples, predictions, strict=True):
        is_wrong = isinstance(sentence, WrongSentence) or spans_in(sentence.tags or ())
        (restored if is_wrong else kept).append(comes_out_right(sentence, repair))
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


def least_confidence(examples: Sequence[Sentence], predictions: Sequence[Repair]) -> float:
    """Returns the `min_confidence` that restores the most sentences with few false alarms.

    If every candidate exceeds `_MOST_FALSE_ALARMS`, the highest is returned.
    """
    rows = {x: _scores_at(x, examples, predictions) for x in _CHOICES}
    safe = [x for x in _CHOICES if rows[x].get("false_alarms", 0) <= _MOST_FALSE_ALARMS]
    return max(safe or _CHOICES[-1:], key=lambda x: rows[x].get("restored", 0))


def by_confidence(examples: Sequence[Sentence], predictions: Sequence[Repair]) -> str:
    """Returns a table of the scores at several values of `min_confidence`, and the one in use."""
    shown = sorted({*_THRESHOLDS, predictions[0].least})
    rows = {least: _scores_at(least, examples, predictions) for least in shown}
    names = [name for name in ("restored", "false_alarms", "f1") if name in rows[0]]
    lines = [["min_confidence", *names]]
    lines += [[f"{least:g}", *(f"{row[x]:.4f}" for x in names)] for least, row in rows.items()]
    return "".join("\t".join(line) + "\n" for line in lines)
