"""The tags of word order recovery (paper, section 4.6), and how a pair of sentences gives them.

A span in error is tagged B I... E...: putting its E words before the others mends it. The unit
is the word in English and the character in Chinese, as in the paper's example.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from pert_lib.tasks.tagging import Sentence

LABELS = ("O", "B", "I", "E")
Span = tuple[int, int, int]  # The first word, the first E, and the end.
LONGEST_SPAN = 200  # In words. It keeps the time to align a pair linear in its length.
_MAY_FOLLOW = {"O": "OB", "B": "IE", "I": "IE", "E": "OBE"}


def spans_in(tags: Sequence[str]) -> list[Span]:
    return [(m.start(), m.start(1), m.end()) for m in re.finditer("BI*(E+)", "".join(tags))]


def tags_for(spans: Iterable[Span], length: int) -> list[str]:
    tags = ["O"] * length
    for first, middle, end in spans:
        tags[first:end] = ["B", *"I" * (middle - first - 1), *"E" * (end - middle)]
    return tags


def swap(sentence: Sentence, spans: Sequence[Span]) -> str:
    """The text with the two parts of each span exchanged. Spacing stays where it was."""
    text, pieces, done = sentence.text, [], 0
    for first, middle, end in spans:
        (a, b), (c, d) = sentence.characters(first, middle), sentence.characters(middle, end)
        pieces += [text[done:a], text[c:d], text[b:c], text[a:b]]
        done = d
    return "".join(pieces) + text[done:]


def reordered(words: Sequence[str], spans: Iterable[Span]) -> tuple[str, ...]:
    """As sentences are compared: without case, since a capital stays at the front."""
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
    # With a letter for each word, an exchange of two parts is found by a search for a substring.
    letters = {word: chr(index) for index, word in enumerate(dict.fromkeys(wrong))}
    source, target = ("".join(map(letters.__getitem__, words)) for words in (wrong, right))
    # For each prefix that can be mended: its count of spans, their words, and its last step.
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


def best_tags(scores: np.ndarray, labels: Sequence[str]) -> list[str]:
    """The likeliest tags that form whole spans (Viterbi). `scores` is [words, labels]."""
    penalty = np.array([[0 if b in _MAY_FOLLOW[a] else -np.inf for b in labels] for a in labels])
    totals, came_from = penalty[labels.index("O")], []
    for row in scores:
        options = (totals + row)[:, None] + penalty
        came_from.append(options.argmax(0))
        totals = options.max(0)
    state, tags = labels.index("O"), []  # The sentence ends as if an O followed.
    for choices in reversed(came_from):
        state = choices[state]
        tags.append(labels[state])
    return tags[::-1]


def with_confidence(scores: np.ndarray, labels: Sequence[str]) -> dict[Span, float]:
    """The spans of `best_tags`, each with the geometric mean of its tags' probabilities."""
    tags = best_tags(scores, labels)
    chosen = scores[np.arange(len(tags)), [labels.index(tag) for tag in tags]]
    logs = chosen - np.logaddexp.reduce(scores, axis=1)
    return {span: float(np.exp(logs[span[0] : span[2]].mean())) for span in spans_in(tags)}
