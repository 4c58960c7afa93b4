"""Orders and moves. An order lists a sentence's word indices in their corrected sequence.

For example, the order [1, 0, 2] turns "cat the sat" into "the cat sat".
"""

import difflib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order.tags import LONGEST_SPAN, Span, reordered

Order = list[int]


class Move(NamedTuple):
    """Exchanges the words `first:gap` with `second:end`. What lies between stays between."""

    first: int
    gap: int
    second: int
    end: int
    confidence: float = 1.0

    @classmethod
    def of_span(cls, span: Span, confidence: float = 1.0) -> "Move":
        first, middle, end = span
        return cls(first, middle, middle, end, confidence)

    def shifted(self, words: int) -> "Move":
        return Move._make([*(cut + words for cut in self[:4]), self.confidence])


def after(moves: Iterable[Move], order: Iterable[int]) -> Order:
    order = list(order)
    for first, gap, second, end, _ in moves:
        order[first:end] = order[second:end] + order[gap:second] + order[first:gap]
    return order


def regions(order: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yields (first, end) of each smallest range of words that is permuted only within itself.

    For example, [0, 2, 1, 3, 5, 4] gives (1, 3) and (4, 6).
    """
    first = 0
    for end, highest in enumerate(itertools.accumulate(order, max), 1):
        if highest < end:
            if end - first > 1:
                yield first, end
            first = end


def runs(order: Sequence[int]) -> list[tuple[int, int]]:
    """Returns (first, end) of each run of words that stay together, in their new order.

    For example, [2, 3, 0, 1] gives [(2, 4), (0, 2)].
    """
    cuts = [i for i in range(len(order)) if not i or order[i] != order[i - 1] + 1]
    return [(order[a], order[a] + b - a) for a, b in itertools.pairwise([*cuts, len(order)])]


def span_of(part: Sequence[int]) -> Span | None:
    """Returns the `Span` for one region of an order, if it swaps two adjacent runs of words.

    Tags cannot express any other reordering, so the result is then None.
    """
    found = runs(part)
    return (found[1][0], found[0][0], found[0][1]) if len(found) == 2 else None


def text_of(sentence: Sentence, part: Sequence[int]) -> str:
    """A region's text in its new order. Each gap between runs stays where it was."""
    places = [sentence.characters(*run) for run in runs(part)]
    gaps = [sentence.text[a[1] : b[0]] for a, b in itertools.pairwise(sorted(places))]
    pieces = zip(places, [*gaps, ""], strict=True)
    return "".join(sentence.text[start:end] + gap for (start, end), gap in pieces)


def mended(sentence: Sentence, order: Sequence[int]) -> str:
    pieces, done = [], 0
    for first, end in regions(order):
        start, stop = sentence.characters(first, end)
        pieces += [sentence.text[done:start], text_of(sentence, order[first:end])]
        done = stop
    return "".join(pieces) + sentence.text[done:]


def between(wrong: Sequence[str], right: Sequence[str]) -> Order | None:
    """An order that turns one list of words into the other, keeping the longest runs together."""
    source, target = (list[object](reordered(words, ())) for words in (wrong, right))
    if sorted(map(str, source)) != sorted(map(str, target)):
        return None
    order = list(range(len(source)))
    differing = [index for index in order if source[index] != target[index]] or [0]
    first, end = differing[0], differing[-1] + 1
    if end - first > LONGEST_SPAN:
        return None
    source, target = source[first:end], target[first:end]
    while (match := difflib.SequenceMatcher(None, source, target, False).find_longest_match()).size:
        at, to, size = match
        order[first + to : first + to + size] = range(first + at, first + at + size)
        # Fill the matched words with two different placeholders, so that they cannot match again.
        source[at : at + size], target[to : to + size] = [0] * size, [1] * size
    return order
