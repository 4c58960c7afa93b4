"""Entities as spans of characters, and the tags that stand for them."""

import collections
import dataclasses
from collections.abc import Sequence

from pert_lib.messages import left_out
from pert_lib.tasks.entities.tags import UNKNOWN, entities_in
from pert_lib.tasks.tagging.sentence import Sentence, Span

OVERLAPS, IS_INSIDE = "overlap another", "begin or end inside a {unit}"
_REMEDIES = {  # For each reason: the advice, and the largest share of spans that may be lost to it.
    OVERLAPS: ("Keep one layer of them.", 0.5),
    IS_INSIDE: ("Check that offsets count the characters of this text, from 0.", 0.25),
}


def tagged(sentence: Sentence) -> tuple[Sentence, dict[Span, str]]:
    """The sentence with BIO tags for its `spans`, and the reason for each span that has none.

    Of spans that overlap, the longest is tagged.
    """
    edges = [sentence.characters(index, index + 1) for index in range(len(sentence.words))]
    # Several pieces may come from one character, as from a Korean syllable.
    firsts = {start: index for index, (start, _) in reversed(list(enumerate(edges)))}
    ends = {end: index + 1 for index, (_, end) in enumerate(edges)}
    tags, lost = ["O"] * len(edges), {}
    for span in sorted(sentence.spans or (), key=lambda span: (span.start - span.end, span.start)):
        first, end = firsts.get(span.start, len(edges)), ends.get(span.end, 0)
        if first >= end:
            lost[span] = IS_INSIDE
        elif set(tags[first:end]) != {"O"}:
            lost[span] = OVERLAPS
        else:
            tags[first:end] = [f"{prefix}-{span.type}" for prefix in "B" + "I" * (end - first - 1)]
    for span in lost:
        for index, (start, end) in enumerate(edges):
            if tags[index] == "O" and start < span.end and span.start < end:
                tags[index] = UNKNOWN
    return dataclasses.replace(sentence, tags=tags), lost


def with_word_tags(sentence: Sentence) -> Sentence:
    """Returns the sentence with `tags` for its spans, using O where `tagged` gives UNKNOWN.

    Other code that reads `tags` does not know that tag.
    """
    tags = tagged(sentence)[0].tags or ()
    return dataclasses.replace(sentence, tags=["O" if tag == UNKNOWN else tag for tag in tags])


def cuts_a_word(sentence: Sentence) -> bool:
    return bool(sentence.spans) and IS_INSIDE in tagged(sentence)[1].values()


def all_tagged(sentences: Sequence[Sentence], unit: str, training: bool = True) -> list[Sentence]:
    """Tags the sentences that have spans, and warns of spans that cannot be tagged.

    `unit` is what the warning calls a token: "word" or "word piece".
    """
    done = [(x, {}) if x.spans is None else tagged(x) for x in sentences]
    for reason, count in collections.Counter(x for _, lost in done for x in lost.values()).items():
        sentence, span = next(
            (x, span) for x, lost in done for span in lost if lost[span] == reason
        )
        what = (
            f"spans {reason.format(unit=unit)}, and cannot be tagged, so they are scored as "
            f"missed. The first is {sentence.text[span.start : span.end][:60]!r}, on line "
            f"{sentence.line}"
        )
        total = sum(len(x.spans or ()) for x in sentences)
        remedy, most = _REMEDIES[reason]
        left_out(sentence.path, count, total, what, remedy, most if training else 0.9)
    return [sentence for sentence, _ in done]


def gold(sentence: Sentence) -> Sequence[Span] | None:
    if sentence.spans is not None or sentence.tags is None:
        return sentence.spans
    found = entities_in(sentence.tags)
    return [Span(kind, *sentence.characters(first, end)) for kind, first, end in found]
