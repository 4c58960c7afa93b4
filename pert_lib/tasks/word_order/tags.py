"""The tags of word order recovery (paper, section 4.6), and how to derive them from a pair.

A span in error is tagged B I... E..., and is corrected by putting its E words before the others.
For example, "sat the cat" is tagged B E E. The unit is the word in English and the character in
Chinese, as in the paper's example.
"""

import re
from collections.abc import Iterable, Sequence

LABELS = ("O", "B", "I", "E")
Span = tuple[int, int, int]  # The first word, the first E, and the end.
LONGEST_SPAN = 200  # In words. This limit keeps the time to align a pair linear in its length.


def spans_in(tags: Sequence[str]) -> list[Span]:
    return [(m.start(), m.start(1), m.end()) for m in re.finditer("BI*(E+)", "".join(tags))]


def tags_for(spans: Iterable[Span], length: int) -> list[str]:
    tags = ["O"] * length
    for first, middle, end in spans:
        tags[first:end] = ["B", *"I" * (middle - first - 1), *"E" * (end - middle)]
    return tags


def reordered(words: Sequence[str], spans: Iterable[Span]) -> tuple[str, ...]:
    """Returns the words with `spans` corrected, and case-folded for comparison.

    Case is ignored because the capital stays at the front of a sentence when its first word moves.
    """
    result = [word.casefold() for word in words]
    for first, middle, end in spans:
        result[first:end] = result[middle:end] + result[first:middle]
    return tuple(result)


def align(wrong: Sequence[str], right: Sequence[str]) -> list[Span] | None:
    """The fewest, then shortest, spans that turn one list of words into the other, if any do."""
    wrong, right = reordered(wrong, ()), reordered(right, ())
    if sorted(wrong) != sorted(right):
        return None
    if wrong == right:
        return []
    # Encode each word as one character. Swapping two adjacent parts is a rotation, which is found
    # by searching for the target in the doubled source.
    letters = {word: chr(index) for index, word in enumerate(dict.fromkeys(wrong))}
    source, target = ("".join(map(letters.__getitem__, words)) for words in (wrong, right))
    # For each prefix that can be corrected: the number of spans, their total length in words, and
    # the start and first E of the last step. That E is None if the step keeps a word in place.
    best: dict[int, tuple[int, int, int, int | None]] = {0: (0, 0, 0, None)}
    for end in range(1, len(source) + 1):
        options: list[tuple[int, int, int, int | None]] = []
        if end - 1 in best and source[end - 1] == target[end - 1]:
            options.append((*best[end - 1][:2], end - 1, None))
        for first in filter(best.__contains__, range(max(end - LONGEST_SPAN, 0), end - 1)):
            if (turn := (source[first:end] * 2).find(target[first:end])) > 0:
                count, size = best[first][:2]
                options.append((count + 1, size + end - first, first, first + turn))
        if options:
            best[end] = min(options, key=lambda option: option[:2])
    if (end := len(source)) not in best:
        return None
    spans = []
    while end:
        first, middle = best[end][2:]
        if middle is not None:
            spans.append((first, middle, end))
        end = first
    return spans[::-1]
