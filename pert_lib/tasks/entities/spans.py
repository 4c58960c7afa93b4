"""Entities as spans of characters, and the tags that stand for them."""

import collections
import dataclasses
from collections.abc import Sequence

from pert_lib.messages import log
from pert_lib.tasks.entities.tags import UNKNOWN, entities_in
from pert_lib.tasks.tagging.sentence import Sentence, Span

OVERLAPS, IS_INSIDE = "overlap another", "begin or end inside a {unit}"


def tagged(sentence: Sentence) -> tuple[Sentence, dict[Span, str]]:
    """The sentence with BIO tags for its `spans`, and the reason for each span that has none.

    Of spans that overlap, the longest is tagged.
    """
    edges = [sentence.characters(index, index + 1) for index in range(len(sentence.words))]
    # Several pieces may come from one character, as from a Korean syllable.
    firsts = {start: index for index, (start, _) in reversed(list(enumerate(edges)))}
    ends = {end: index + 1 for index, (_, end) in enumerate(edges)}
    tags, left_out = ["O"] * len(edges), {}
    for span in sorted(sentence.spans or (), key=lambda span: (span.start - span.end, span.start)):
        first, end = firsts.get(span.start, len(edges)), ends.get(span.end, 0)
        if first >= end:
            left_out[span] = IS_INSIDE
        elif set(tags[first:end]) != {"O"}:
            left_out[span] = OVERLAPS
        else:
            tags[first:end] = [f"{prefix}-{span.type}" for prefix in "B" + "I" * (end - first - 1)]
    for span in left_out:
        for index, (start, end) in enumerate(edges):
            if tags[index] == "O" and start < span.end and span.start < end:
                tags[index] = UNKNOWN
    return dataclasses.replace(sentence, tags=tags), left_out


def with_word_tags(sentence: Sentence) -> Sentence:
    """For readers of `tags`, which know no UNKNOWN."""
    tags = tagged(sentence)[0].tags or ()
    return dataclasses.replace(sentence, tags=["O" if tag == UNKNOWN else tag for tag in tags])


def cuts_a_word(sentence: Sentence) -> bool:
    return bool(sentence.spans) and IS_INSIDE in tagged(sentence)[1].values()


def all_tagged(sentences: Sequence[Sentence], unit: str) -> list[Sentence]:
    """Tags those that have spans, and warns of the spans that are left out. A word is a `unit`."""
    done = [(x, {}) if x.spans is None else tagged(x) for x in sentences]
    for reason, count in collections.Counter(x for _, lost in done for x in lost.values()).items():
        sentence, span = next(
            (x, span) for x, lost in done for span in lost if lost[span] == reason
        )
        log.warning(
            "%s: %s of %s spans %s, and cannot be tagged. They are not trained on, and are scored "
            "as missed. The first is %r, on line %d.",
            sentence.path, f"{count:,}", f"{sum(len(x.spans or ()) for x in sentences):,}",
            reason.format(unit=unit), sentence.text[span.start : span.end][:60], sentence.line,
        )  # fmt: skip
    return [sentence for sentence, _ in done]


def gold(sentence: Sentence) -> Sequence[Span] | None:
    if sentence.spans is not None or sentence.tags is None:
        return sentence.spans
    found = entities_in(sentence.tags)
    return [Span(kind, *sentence.characters(first, end)) for kind, first, end in found]
