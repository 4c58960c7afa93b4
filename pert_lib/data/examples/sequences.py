"""Cuts tokenized documents into `[CLS] A [SEP] B [SEP]` rows."""

import bisect
import collections
import dataclasses
import itertools
import random
from collections.abc import Iterator, Sequence

import numpy as np

from pert_lib.text.special_tokens import SpecialTokens


@dataclasses.dataclass(frozen=True)
class Text:
    """Tokenized documents, concatenated. The first three arrays have one value per token."""

    ids: np.ndarray
    word_starts: np.ndarray
    sentence_starts: np.ndarray
    # The offset at which each document begins, then the end of the last. No document is empty.
    document_splits: np.ndarray
    # The `Document.number` of each document. The parts of a long document share a number.
    document_numbers: Sequence[int] | None = None
    # The last `num_distractors` documents serve only as the source of NSP's random sentences.
    num_distractors: int = 0


def _target_length(capacity: int, short_seq_prob: float, rng: random.Random) -> int:
    return rng.randint(2, capacity) if rng.random() < short_seq_prob else capacity


def _edges(starts: np.ndarray) -> Sequence[int]:
    """Returns the offset at which each word or sentence begins, then the end of the last.

    The result is a memoryview, because converting the array to a list is slow.
    """
    return np.flatnonzero(np.append(starts, True)).data


def consecutive_spans(
    text: Text,
    capacity: int,
    short_seq_prob: float,
    rng: random.Random,
    splits_sentences: bool = True,
) -> np.ndarray:
    """Returns rows of (A's start, A's end, B's start, B's end) that cover the text exactly once.

    A row holds whole sentences. A sentence that is longer than a row continues in the next row.
    """
    words, sentences = _edges(text.word_starts), _edges(text.sentence_starts)

    def between(places: Sequence[int], start: int, end: int) -> range:
        return range(bisect.bisect_right(places, start), bisect.bisect_left(places, end))

    def last(places: Sequence[int], end: int) -> int:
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
            elif splits_sentences and (inside := between(words, start, end)):
                middle = words[rng.choice(inside)]
            else:
                middle = end
            spans.append((start, middle, middle, end))
            start = end
    return np.array(spans)


def as_single_texts(spans: np.ndarray) -> np.ndarray:
    """Joins A and B of each of the `consecutive_spans` into a longer A."""
    return spans[:, [0, 3, 3, 3]]


def next_sentence_spans(
    text: Text, capacity: int, short_seq_prob: float, rng: random.Random
) -> np.ndarray:
    """Returns BERT's sentence pairs for NSP.

    The columns are the four of `consecutive_spans`, and a fifth that is 1 where B is random.
    """
    edges = _edges(text.sentence_starts)
    documents = list(itertools.pairwise(np.searchsorted(edges, text.document_splits).tolist()))
    numbers = text.document_numbers or range(len(documents))
    parts, last_part = collections.Counter(numbers), {n: i for i, n in enumerate(numbers)}

    def another_document(index: int) -> tuple[int, int]:
        """Picks another document at random. If there is none, uses the same one, as BERT does."""
        if others := len(documents) - parts[numbers[index]]:
            index = last_part[numbers[index]]
        shift = rng.randint(1, others or max(len(documents) - 1, 1))
        return documents[(index + shift) % len(documents)]

    def fill(first: int, limit: int, length: int) -> int:
        """Returns the exclusive end of the sentences from `first` that reach `length` tokens."""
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
        [pair for index in range(len(documents) - text.num_distractors) for pair in pairs(index)]
    )


def truncated_lengths(first: int, second: int, capacity: int) -> tuple[int, int]:
    """Returns the lengths of two texts after truncating them to `capacity` tokens in total.

    As in BERT, tokens are removed one by one from the longer text, or from the second on a tie.
    """
    kept = min(first, max(capacity - second, (capacity + 1) // 2))
    return kept, min(second, capacity - kept)


def _trim(start: int, end: int, length: int, rng: random.Random) -> tuple[int, int]:
    """Trims a span to `length`, dropping each surplus token from the front or back at random."""
    start += rng.getrandbits(end - start - length).bit_count()
    return start, start + length


def build_rows(
    text: Text, spans: np.ndarray, length: int, special: SpecialTokens, pack: bool
) -> dict[str, np.ndarray]:
    """Builds features of shape [rows, length]. Each span gets a row of its own, unless `pack`."""
    has_b = spans[:, 3] > spans[:, 2]
    frames = np.where(has_b, special.count(is_pair=True), special.count(is_pair=False))
    sizes = spans[:, 1] - spans[:, 0] + spans[:, 3] - spans[:, 2] + frames
    places = _best_fit(sizes, length) if pack else np.arange(len(spans)) * length
    order = np.argsort(places)
    (a_start, a_end, b_start, b_end), places = spans[order, :4].T, places[order]
    total = (places[-1] // length + 1) * length
    padding = np.diff(places, append=total) - sizes[order]

    # Each span becomes seven runs of tokens: [CLS], A, [SEP], RoBERTa's second [SEP], B, [SEP] and
    # padding. All are copied with one gather, from the text with [CLS], [SEP] and a 0 appended.
    doubled = has_b[order] * (special.separators - 1)
    at_cls, at_sep, at_padding = len(text.ids) + np.arange(3)
    run_starts, run_sizes = (
        np.stack(np.broadcast_arrays(*runs), 1).ravel()
        for runs in (
            (at_cls, a_start, at_sep, at_sep, b_start, at_sep, at_padding),
            (1, a_end - a_start, 1, doubled, b_end - b_start, has_b[order], padding),
        )
    )
    sources = (run_starts - (np.cumsum(run_sizes) - run_sizes)).repeat(run_sizes)
    sources += np.arange(total)
    sources = sources.reshape(-1, length)

    def by_token(values: np.ndarray, for_cls: int, for_sep: int) -> np.ndarray:
        extended = np.concatenate([values, [for_cls, for_sep, 0]], dtype=np.int32)
        return extended.take(sources, mode="clip")

    def by_run(*values: int) -> np.ndarray:
        return np.tile(np.array(values, np.int32), len(spans)).repeat(run_sizes).reshape(-1, length)

    # `permutation.is_text` knows a [SEP] by its ending a segment, so a second one is a segment too.
    segment_b = special.separators
    rows = {
        "input_ids": by_token(text.ids, special.cls, special.sep),
        "input_mask": by_run(1, 1, 1, 1, 1, 1, 0),
        "segment_ids": by_run(0, 0, 0, 1, segment_b, segment_b, 0),
        "word_starts": by_token(text.word_starts, 1, 1),
        "sentence_starts": by_token(text.sentence_starts, 0, 0),
    }
    if pack:
        rows["document_ids"] = by_run(1, 0, 0, 0, 0, 0, 0).cumsum(1, np.int32) * rows["input_mask"]
    return rows


def _best_fit(sizes: np.ndarray, length: int) -> np.ndarray:
    """Packs spans into rows by best-fit decreasing: longest first, into the fullest row with room.

    Returns the place of each span as `row * length + offset`.
    """
    places = np.zeros(len(sizes), np.int64)
    gaps: list[tuple[int, int]] = []  # (size, start) of the free space in each row, sorted.
    new_rows = itertools.count(0, length)
    for index in np.argsort(-sizes, kind="stable"):
        size = int(sizes[index])
        found = bisect.bisect_left(gaps, (size, 0))
        room, place = gaps.pop(found) if found < len(gaps) else (length, next(new_rows))
        places[index] = place
        bisect.insort(gaps, (room - size, place + size))
    return places
