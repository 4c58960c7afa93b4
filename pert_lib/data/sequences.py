"""Cuts tokenized documents into `[CLS] A [SEP] B [SEP]` rows."""

import bisect
import collections
import dataclasses
import itertools
import random
from collections.abc import Iterator, Sequence

import numpy as np

SPECIAL_TOKENS = 3


@dataclasses.dataclass(frozen=True)
class Text:
    """Documents end to end, with a value per token."""

    ids: np.ndarray
    word_starts: np.ndarray
    sentence_starts: np.ndarray
    document_splits: np.ndarray  # Where each document begins, and the last ends. None is empty.
    document_numbers: Sequence[int] | None = None  # The parts of a long document share one.
    strangers: int = 0  # So many documents at the end serve only as NSP's random sentences.


def _target_length(capacity: int, short_seq_prob: float, rng: random.Random) -> int:
    return rng.randint(2, capacity) if rng.random() < short_seq_prob else capacity


def consecutive_spans(
    text: Text, capacity: int, short_seq_prob: float, rng: random.Random
) -> np.ndarray:
    """Rows of (A's start, A's end, B's start, B's end) that cover the text exactly once.

    A row holds whole sentences. One that is longer than a row continues in the next.
    """
    words, sentences = (
        np.append(np.flatnonzero(starts), len(text.ids)).tolist()
        for starts in (text.word_starts, text.sentence_starts)
    )

    def between(places: list[int], start: int, end: int) -> range:
        return range(bisect.bisect_right(places, start), bisect.bisect_left(places, end))

    def last(places: list[int], end: int) -> int:
        return places[bisect.bisect_right(places, end) - 1]

    spans = []
    for start, limit in itertools.pairwise(text.document_splits.tolist()):
        while start < limit:
            target = start + _target_length(capacity, short_seq_prob, rng)
            first_end = sentences[bisect.bisect_right(sentences, start)]
            end = last(sentences, min(max(target, first_end), limit))
            if end > start + capacity:
                end = last(words, start + capacity)
            if end <= start:  # Only a word longer than a whole row is ever cut.
                end = start + capacity
            if inside := between(sentences, start, end):
                middle = sentences[rng.choice(inside)]
            elif inside := between(words, start, end):
                middle = words[rng.choice(inside)]
            else:
                middle = end
            spans.append((start, middle, middle, end))
            start = end
    return np.array(spans)


def next_sentence_spans(
    text: Text, capacity: int, short_seq_prob: float, rng: random.Random
) -> np.ndarray:
    """BERT's pairs: the four columns of `consecutive_spans`, and 1 where B is from elsewhere."""
    edges = np.append(np.flatnonzero(text.sentence_starts), len(text.ids)).tolist()
    documents = list(itertools.pairwise(np.searchsorted(edges, text.document_splits).tolist()))
    numbers = text.document_numbers or range(len(documents))
    parts, last_part = collections.Counter(numbers), {n: i for i, n in enumerate(numbers)}

    def another_document(index: int) -> tuple[int, int]:
        """Where there is no other, this takes the same one, as BERT does."""
        if others := len(documents) - parts[numbers[index]]:
            index = last_part[numbers[index]]
        shift = rng.randint(1, others or max(len(documents) - 1, 1))
        return documents[(index + shift) % len(documents)]

    def fill(first: int, limit: int, length: int) -> int:
        """The sentence at which a run that begins with `first` has reached `length` tokens."""
        return min(bisect.bisect_left(edges, edges[first] + max(length, 1)), limit)

    def pairs(index: int) -> Iterator[tuple[int, ...]]:
        first, limit = documents[index]
        target = _target_length(capacity, short_seq_prob, rng)
        while first < limit:
            last = fill(first, limit, target)
            middle = rng.randint(first + 1, max(last - 1, first + 1))
            a, b = (edges[first], edges[middle]), (edges[middle], edges[last])
            is_random = middle == last or rng.random() < 0.5
            if is_random:
                other_first, other_limit = another_document(index)
                begin = rng.randrange(other_first, other_limit)
                b = edges[begin], edges[fill(begin, other_limit, target - (a[1] - a[0]))]
            kept = truncated_lengths(a[1] - a[0], b[1] - b[0], capacity)
            yield *_trim(*a, kept[0], rng), *_trim(*b, kept[1], rng), is_random
            first = middle if is_random else last

    return np.array(
        [pair for index in range(len(documents) - text.strangers) for pair in pairs(index)]
    )


def truncated_lengths(first: int, second: int, capacity: int) -> tuple[int, int]:
    """The lengths left by taking tokens from the longer text, or the second, until both fit."""
    kept = min(first, max(capacity - second, (capacity + 1) // 2))
    return kept, min(second, capacity - kept)


def _trim(start: int, end: int, length: int, rng: random.Random) -> tuple[int, int]:
    """Takes each surplus token from the front or the back, by the toss of a coin."""
    start += rng.getrandbits(end - start - length).bit_count()
    return start, start + length


def build_rows(
    text: Text, spans: np.ndarray, length: int, cls: int, sep: int, pack: bool
) -> dict[str, np.ndarray]:
    """Lays the spans out as features of shape [rows, length]: one span a row, unless packed."""
    a_start, a_end, b_start, b_end = spans.T[:4]
    a_sizes, b_sizes = a_end - a_start, b_end - b_start
    sizes = a_sizes + b_sizes + 2 + (b_sizes > 0)
    places = _best_fit(sizes, length) if pack else np.arange(len(spans)) * length

    owner = np.repeat(np.arange(len(spans)), sizes)
    index = np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner]
    past_a = index - a_sizes[owner] - 2
    is_sep = (past_a == -1) | (index == sizes[owner] - 1)
    is_special = is_sep | (index == 0)
    source = np.where(past_a < 0, a_start[owner] + index - 1, b_start[owner] + past_a)
    source[is_special] = 0
    destination = places[owner] + index

    def spread(values: np.ndarray | int) -> np.ndarray:
        rows = np.zeros((places.max() // length + 1, length), np.int32)
        rows.ravel()[destination] = values
        return rows

    rows = {
        "input_ids": spread(np.where(is_sep, sep, np.where(is_special, cls, text.ids[source]))),
        "input_mask": spread(1),
        "segment_ids": spread(past_a >= 0),
        "word_starts": spread(text.word_starts[source] | is_special),
        "sentence_starts": spread(text.sentence_starts[source] & ~is_special),
    }
    if pack:
        rows["document_ids"] = spread(index == 0).cumsum(1, dtype=np.int32) * rows["input_mask"]
    return rows


def _best_fit(sizes: np.ndarray, length: int) -> np.ndarray:
    """Places the longest first, each in the fullest row with room. Gives row * length + offset."""
    places = np.zeros(len(sizes), np.int64)
    gaps: list[tuple[int, int]] = []  # (room left, where it begins), in order.
    new_rows = itertools.count(0, length)
    for index in np.argsort(-sizes, kind="stable"):
        size = int(sizes[index])
        found = bisect.bisect_left(gaps, (size, 0))
        room, place = gaps.pop(found) if found < len(gaps) else (length, next(new_rows))
        places[index] = place
        bisect.insort(gaps, (room - size, place + size))
    return places
