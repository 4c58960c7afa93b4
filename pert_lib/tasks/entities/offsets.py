"""Infers the unit of a file's offsets from how well its spans then match word boundaries."""

import bisect
import dataclasses
import itertools
from collections.abc import Sequence

from pert_lib.messages import UserError, log
from pert_lib.tasks.tagging.sentence import Sentence, Span

# Browsers count UTF-16 units, so an emoji counts twice. Some programs count bytes.
_UNITS = {"UTF-16 units": "utf-16-le", "bytes": "utf-8"}


def settled(sentences: Sequence[Sentence]) -> list[Sentence]:
    """Returns the sentences with spans in character offsets, whose ends are exclusive."""
    best, total = list(sentences), sum(len(x.spans or ()) for x in sentences)
    fewest = as_given = _count_misaligned(best)
    said = ""
    for unit, extra in itertools.product(("characters", *_UNITS), (0, 1)) if fewest else ():
        # Try inclusive ends only if most spans are misaligned. One span such as "German" in
        # "Germans" must not move the ends of all the others.
        if extra and 2 * as_given <= total:
            continue
        other = [_reread(sentence, _UNITS.get(unit, "utf-32-le"), extra) for sentence in sentences]
        if (misfits := _count_misaligned(other)) < fewest and misfits <= total / 10:
            best, fewest, said = other, misfits, unit + ", and includes each end" * extra
    if said:
        log.info("%s: the spans fit their words where an offset counts %s.", best[0].path, said)
    return list(map(_trimmed, best))


def _reread(sentence: Sentence, encoding: str, extra: int) -> Sentence:
    if not sentence.spans:
        return sentence
    unit = len("a".encode(encoding))
    edges = [0, *itertools.accumulate(len(x.encode(encoding)) // unit for x in sentence.text)]

    def place(offset: int) -> int:
        """Converts an offset to characters. One that is inside a character stays out of range."""
        index = bisect.bisect_left(edges, offset)
        return index if edges[index : index + 1] == [offset] else max(offset, len(edges))

    spans = [Span(x.type, place(x.start), place(x.end + extra)) for x in sentence.spans]
    return dataclasses.replace(sentence, spans=spans)


def _count_misaligned(sentences: Sequence[Sentence]) -> int:
    count = 0
    for sentence in (x for x in sentences if x.spans):
        starts = set(sentence.starts)
        ends = {a + len(word) for a, word in zip(sentence.starts, sentence.words, strict=True)}
        spans = sentence.spans or ()
        count += sum(not (x.start < x.end and x.start in starts and x.end in ends) for x in spans)
    return count


def _trimmed(sentence: Sentence) -> Sentence:
    """Strips white space from each span, since a double click often selects a space too."""
    if not sentence.spans:
        return sentence
    text, spans = sentence.text, []
    for kind, start, end in sentence.spans:
        if not 0 <= start < end <= len(text) or not (covered := text[start:end]).strip():
            raise UserError(
                f"{sentence.path}, line {sentence.line}: the span {[start, end, kind]} covers no "
                f"words of the text, which has {len(text)} characters. Offsets count from 0, and "
                "the end is the first character after the span."
            )
        start += len(covered) - len(covered.lstrip())
        spans.append(Span(kind, start, start + len(covered.strip())))
    return dataclasses.replace(sentence, spans=list(dict.fromkeys(spans)))
