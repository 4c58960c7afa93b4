"""Precision, recall and F1 of whole entities, overall and by type."""

import warnings
from collections.abc import Iterable, Sequence

from seqeval.metrics import sequence_labeling

from pert_lib.tasks.entities import spans
from pert_lib.tasks.entities.decode import describe
from pert_lib.tasks.entities.tags import parse_tag
from pert_lib.tasks.tagging.sentence import Sentence, Span


def scores(
    examples: Sequence[Sentence],
    predictions: Sequence[Sequence[str]],
    labels: Sequence[str],
    tags_pieces: bool,
) -> dict[str, float]:
    """A span that could not be tagged counts as missed."""
    spelling = {tag.casefold()[2:]: tag[2:] for tag in map(parse_tag, labels) if tag}

    def spelt(kind: str) -> str:
        return spelling.get(kind.casefold(), kind)

    gold, guessed = [], []
    for sentence, tags in zip(examples, predictions, strict=True):
        if sentence.spans is None and not tags_pieces:
            right = [tag[:2] + spelt(tag[2:]) for tag in sentence.tags or ()]
            found = [parse_tag(tag) or "O" for tag in tags]
        else:
            right, found = _as_scored_tags(
                (x._replace(type=spelt(x.type)) for x in spans.gold(sentence) or ()),
                (Span(x["type"], x["start"], x["end"]) for x in describe(sentence, tags)),
            )
        gold.append(right)
        guessed.append(found)
    with warnings.catch_warnings(action="ignore"):  # NumPy warns if the data has no entities.
        report = sequence_labeling.classification_report(
            gold, guessed, output_dict=True, zero_division=0
        )
    return {
        name + ("" if kind == "micro avg" else f"_{kind}"): row[key]
        for kind, row in report.items()
        if kind not in ("macro avg", "weighted avg")
        for name, key in (("precision", "precision"), ("recall", "recall"), ("f1", "f1-score"))
    }


def _as_scored_tags(gold: Iterable[Span], guessed: Iterable[Span]) -> tuple[list[str], list[str]]:
    """Returns gold and predicted tags with one position for each distinct span.

    This lets seqeval score spans that overlap.
    """
    sides = set(gold), set(guessed)
    either = sorted(sides[0] | sides[1])
    right, found = ([f"B-{x.type}" if x in side else "O" for x in either] for side in sides)
    return right, found
