"""Makes errors of word order in clean text."""

import dataclasses
import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence

from pert_lib.data.examples.segmentation import Segmenter
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order import orders
from pert_lib.tasks.word_order.habits import Habits, RealError
from pert_lib.tasks.word_order.orders import Move
from pert_lib.tasks.word_order.pairs import WrongSentence
from pert_lib.tasks.word_order.tags import reordered, spans_in, tags_for

_WORDS_PER_ERROR = 15
_TRIES_PER_ERROR = 8
# How often each of the two swapped parts of a real error has 1, 2, 3... words, as
# `benchmarks/word_order_shapes.py` counts them in learners' Chinese. The tail is smoothed.
_PART_LENGTHS = (963, 399, 174, 94, 28, 25, 10, 6, 3, 2, 2, 1, 1, 1, 1, 1)
_CUMULATIVE = tuple(itertools.accumulate(_PART_LENGTHS))
# The probabilities of shifting a boundary by one character or word, and of keeping a span with
# punctuation. They roughly reproduce how often real errors cut a word or include punctuation.
_SHIFTED_CUTS, _PUNCTUATED_SPANS = 0.12, 0.05
_DISTANT, _COORDINATED = 0.08, 0.06
# The phrases that these conjunctions join often have a fixed order in time.
# An example is 发现并解决: "find and solve".
_CONJUNCTIONS = frozenset(("并", "并且", "和", "、", "而且", "还", "更", "再", "then"))
# With `Habits`, this share of the errors is picked by them from among this many random draws. The
# rest keep the errors varied, since the real ones show only some of what people do.
_HABITUAL, _CANDIDATES = 0.8, 32


@dataclasses.dataclass(frozen=True)
class ErrorOptions:
    """The settings for reading text and making synthetic errors in it."""

    input_format: str = "auto"
    text_field: str = "text"
    segmenter: str = "auto"
    error_rate: float = 0.8
    max_span_words: int = 4
    dupe_factor: int | None = None
    random_seed: int = 0
    error_shapes: str | None = None
    real_copies: int | None = None


def word_edges(sentence: Sentence, segmenter: Segmenter) -> list[int]:
    """Returns the boundaries of the words that may move, as indices into `sentence.words`.

    In Chinese, `sentence.words` holds single characters, which the segmenter groups into words.
    """
    if not segmenter.applies_to(sentence.text):
        return list(range(len(sentence.words) + 1))
    boundaries = set(segmenter.boundaries(sentence.text))
    edges = [i for i, start in enumerate(sentence.starts) if not i or start in boundaries]
    return [*edges, len(sentence.words)]


def _is_unpunctuated(words: Sequence[str]) -> bool:
    return all(word[0].isalnum() for word in words)


def _one_word(
    words: Sequence[str], edges: Sequence[int], errors: ErrorOptions, rng: random.Random
) -> Move | None:
    """Draws the paper's kind of error: a word moves from one end of a short span to the other."""
    count = len(edges) - 1
    size = rng.randint(2, min(errors.max_span_words, count))
    at = rng.randint(0, count - size)
    first, middle, end = edges[at], edges[at + rng.choice((1, size - 1))], edges[at + size]
    return Move(first, middle, middle, end) if _is_unpunctuated(words[first:end]) else None


def _like_real(
    words: Sequence[str], edges: Sequence[int], errors: ErrorOptions, rng: random.Random
) -> Move | None:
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
    is_kept = is_usual or rng.random() < _PUNCTUATED_SPANS
    return Move(first, middle, middle, end) if is_kept else None


def _varied(
    words: Sequence[str], edges: Sequence[int], errors: ErrorOptions, rng: random.Random
) -> Move | None:
    """Native writers also exchange parts that lie apart, often the two sides of an "and"."""
    if (draw := rng.random()) > _DISTANT + _COORDINATED:
        return _like_real(words, edges, errors, rng)
    left, between, right = rng.choices(range(1, len(_CUMULATIVE) + 1), cum_weights=_CUMULATIVE, k=3)
    gaps = list(range(1, len(edges)))
    if draw > _DISTANT:
        units = ("".join(words[a:b]) for a, b in itertools.pairwise(edges))
        gaps, between, right = [i for i, x in enumerate(units) if x in _CONJUNCTIONS], 1, left
    if not (gaps := [x for x in gaps if left <= x < len(edges) - between - right]):
        return None
    gap = rng.choice(gaps)
    a, b, c, d = (edges[x] for x in (gap - left, gap, gap + between, gap + between + right))
    return Move(a, b, c, d) if _is_unpunctuated([*words[a:b], *words[c:d]]) else None


# Each function draws a random move in a sentence of two or more words, or returns None.
SHAPES: dict[str, Callable[..., Move | None]] = {
    "one_word": _one_word,
    "real": _like_real,
    "varied": _varied,
    "learnt": _varied,  # Where there are no real errors to learn `Habits` from.
}


def _candidates(
    words: Sequence[str], edges: Sequence[int], errors: ErrorOptions, rng: random.Random
) -> list[Move]:
    return [x for _ in range(_CANDIDATES) if (x := _like_real(words, edges, errors, rng))]


def _habitual(
    weigh: Callable[[Move], float],
    words: Sequence[str],
    edges: Sequence[int],
    errors: ErrorOptions,
    rng: random.Random,
) -> Move | None:
    if rng.random() > _HABITUAL:
        return _varied(words, edges, errors, rng)
    moves = _candidates(words, edges, errors, rng)
    return rng.choices(moves, list(map(weigh, moves)))[0] if moves else None


def real_errors(
    sentences: Iterable[Sentence], segmenter: Segmenter, errors: ErrorOptions
) -> Iterator[RealError]:
    """Yields each error that the tags of `sentences` mark, as a move in the correct sentence."""
    rng = random.Random(errors.random_seed)
    for wrong in sentences:
        if not (spans := spans_in(wrong.tags or ())):
            continue
        order = orders.after(map(Move.of_span, spans), range(len(wrong.words)))
        right = Sentence.from_text(orders.mended(wrong, order))
        # Mending can run two words together, and a tagged file has its own idea of a word.
        if len(right.words) == len(wrong.words):
            others = _candidates(right.words, word_edges(right, segmenter), errors, rng)
            for first, middle, end in spans:
                yield RealError(right, Move.of_span((first, first + end - middle, end)), others)


def corrupt(
    text: str,
    segmenter: Segmenter,
    errors: ErrorOptions,
    rng: random.Random,
    habits: Habits | None = None,
) -> Sentence:
    """Returns `text` with a few moves that do not overlap, labelled with how to undo them."""
    clean = Sentence.from_text(text)
    edges, length = word_edges(clean, segmenter), len(clean.words)
    count = len(edges) - 1
    wanted = (
        rng.randint(1, 1 + count // _WORDS_PER_ERROR) if rng.random() < errors.error_rate else 0
    )
    moves: list[Move] = []
    words = list(clean.words)
    draw = SHAPES[errors.error_shapes or "one_word"]
    if habits and wanted:
        draw = functools.partial(_habitual, habits.weigher(clean))
    for _ in range(_TRIES_PER_ERROR * wanted if count > 1 else 0):
        if not (move := draw(words, edges, errors, rng)):
            continue
        first, gap, second, end, _ = move
        moved = words[second:end] + words[gap:second] + words[first:gap]
        if moved != words[first:end] and all(x.end <= first or end <= x.first for x in moves):
            moves.append(move)
            words[first:end] = moved
            if len(moves) == wanted:
                break
    shuffled = orders.after(moves, range(length))
    wrong = Sentence.from_text(orders.mended(clean, shuffled))
    if wrong.words != words:  # Two Latin words in Chinese text ran together.
        return dataclasses.replace(clean, tags=["O"] * length)
    if all(move.gap == move.second for move in moves):
        spans = ((x.first, x.first + x.end - x.gap, x.end) for x in moves)
        return dataclasses.replace(wrong, tags=tags_for(spans, length))
    right, order = reordered(clean.words, ()), sorted(range(length), key=shuffled.__getitem__)
    return WrongSentence(
        words, wrong.text, wrong.starts, corrections=frozenset([right]), order=order
    )
