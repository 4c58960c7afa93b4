"""Makes errors of word order in clean text."""

import dataclasses
import itertools
import random
from collections.abc import Callable, Sequence

from pert_lib.data.examples.segmentation import Segmenter
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order.tags import Span, swap

_WORDS_PER_ERROR = 15
_TRIES_PER_ERROR = 8
# How often either part of a real error has 1, 2, 3... words, as `benchmarks/word_order_shapes.py`
# counts them in learners' Chinese. The tail is smoothed.
_PART_LENGTHS = (963, 399, 174, 94, 28, 25, 10, 6, 3, 2, 2, 1, 1, 1, 1, 1)
_CUMULATIVE = tuple(itertools.accumulate(_PART_LENGTHS))
# These give about the measured shares: of cuts inside a word, and of spans with punctuation.
_SHIFTED_CUTS, _PUNCTUATED_SPANS = 0.12, 0.05


@dataclasses.dataclass(frozen=True)
class Errors:
    """How examples are made."""

    input_format: str = "auto"
    text_field: str = "text"
    segmenter: str = "auto"
    error_rate: float = 0.8
    max_span_words: int = 4
    dupe_factor: int | None = None
    random_seed: int = 0
    error_shapes: str = "one_word"
    real_copies: int = 1


def word_edges(sentence: Sentence, segmenter: Segmenter) -> list[int]:
    """Where the words that may move begin and end. In Chinese, they hold several units."""
    if not segmenter.applies_to(sentence.text):
        return list(range(len(sentence.words) + 1))
    boundaries = set(segmenter.boundaries(sentence.text))
    edges = [i for i, start in enumerate(sentence.starts) if not i or start in boundaries]
    return [*edges, len(sentence.words)]


def _is_unpunctuated(words: Sequence[str]) -> bool:
    return all(word[0].isalnum() for word in words)


def _one_word(
    words: Sequence[str], edges: Sequence[int], errors: Errors, rng: random.Random
) -> Span | None:
    """The paper's kind: one word goes to the other end of a few."""
    count = len(edges) - 1
    size = rng.randint(2, min(errors.max_span_words, count))
    at = rng.randint(0, count - size)
    first, middle, end = edges[at], edges[at + rng.choice((1, size - 1))], edges[at + size]
    return (first, middle, end) if _is_unpunctuated(words[first:end]) else None


def _like_real(
    words: Sequence[str], edges: Sequence[int], errors: Errors, rng: random.Random
) -> Span | None:
    """Two neighbouring phrases change places. People do not always cut where a segmenter does."""
    left, right = rng.choices(range(1, len(_CUMULATIVE) + 1), cum_weights=_CUMULATIVE, k=2)
    if left + right >= len(edges):
        return None
    at = rng.randrange(len(edges) - left - right)
    first, middle, end = (
        edges[index] + (rng.choice((-1, 1)) if rng.random() < _SHIFTED_CUTS else 0)
        for index in (at, at + left, at + left + right)
    )
    if not 0 <= first < middle < end <= len(words):
        return None
    is_usual = _is_unpunctuated(words[first:end])
    return (first, middle, end) if is_usual or rng.random() < _PUNCTUATED_SPANS else None


# Each draws a span of a sentence of two or more words, or fails.
SHAPES: dict[str, Callable[..., Span | None]] = {"one_word": _one_word, "real": _like_real}


def corrupt(text: str, segmenter: Segmenter, errors: Errors, rng: random.Random) -> Sentence:
    """Exchanges the two parts of each of a few spans, and tags the result."""
    clean = Sentence.from_text(text)
    edges = word_edges(clean, segmenter)
    count = len(edges) - 1
    wanted = (
        rng.randint(1, 1 + count // _WORDS_PER_ERROR) if rng.random() < errors.error_rate else 0
    )
    spans: list[Span] = []
    words, tags = list(clean.words), ["O"] * len(clean.words)
    for _ in range(_TRIES_PER_ERROR * wanted if count > 1 else 0):
        if not (span := SHAPES[errors.error_shapes](words, edges, errors, rng)):
            continue
        first, middle, end = span
        moved = words[middle:end] + words[first:middle]
        if set(tags[first:end]) == {"O"} and moved != words[first:end]:
            spans.append(span)
            words[first:end] = moved
            tags[first:end] = ["B", *"I" * (end - middle - 1), *"E" * (middle - first)]
            if len(spans) == wanted:
                break
    wrong = Sentence.from_text(swap(clean, sorted(spans)))
    if wrong.words != words:  # Two Latin words in Chinese text ran together.
        wrong, tags = clean, ["O"] * len(words)
    return dataclasses.replace(wrong, tags=tags)
