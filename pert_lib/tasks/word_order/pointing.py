"""The inputs and targets of the pointer heads. A window holds at most one sentence."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pert_lib.data.corpus.loader import sentence_cuts
from pert_lib.tasks.features import NO_TARGET, Features, Setup
from pert_lib.tasks.tagging import windows
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order.pairs import order_of


class Window(NamedTuple):
    sentence: int
    first_word: int
    edges: np.ndarray  # The position of each word's first piece, and then that of [SEP].


def encode(sentences: Sequence[Sentence], setup: Setup, head: str) -> Features:
    ids, splits = windows.word_tokens(sentences, setup.vocabulary)
    features = Features(setup, sentences, per_token=["targets"])
    capacity, done = setup.max_seq_length - 2, 0
    for index, sentence in enumerate(sentences):
        own, order = splits[done : done + len(sentence.words) + 1], order_of(sentence)
        done += len(sentence.words)
        cuts = np.unique(np.searchsorted(sentence.starts, sentence_cuts(sentence.text))).tolist()
        parts = list(itertools.pairwise(cuts)) or [(0, 0)]
        for first, end in (x for part in parts for x in _windows(own, *part, capacity)):
            edges = np.minimum(own[first : end + 1] - own[first], capacity) + 1
            targets = np.full(edges[-1] + 1, NO_TARGET, np.int32)
            if order is not None:
                # If a move crosses the window's edge, this slice of the order is not a permutation
                # of the window's words, and the window gets no targets.
                part = np.array(order[first:end], int) - first
                if np.array_equal(np.sort(part), np.arange(end - first)):
                    _TARGETS[head](targets, edges, part)
            tokens = ids[own[first] : own[first] + edges[-1] - 1]
            features.add(tokens, None, Window(index, first, edges), targets=targets)
    return features


def _windows(splits: np.ndarray, first: int, stop: int, capacity: int) -> Iterator[tuple[int, int]]:
    """Yields (first word, end) of windows that overlap by half.

    A window holds whole words. A word longer than `capacity` gets its own window, and is truncated.
    """
    while True:
        end = int(np.searchsorted(splits, splits[first] + capacity, "right")) - 1
        yield first, (end := min(max(end, first + 1), stop))
        if end == stop:
            return
        first = (first + end + 1) // 2


def _link(targets: np.ndarray, edges: np.ndarray, order: np.ndarray) -> None:
    targets[np.append(0, edges[order + 1] - 1)] = np.append(edges[order], edges[-1])


def _place(targets: np.ndarray, edges: np.ndarray, order: np.ndarray) -> None:
    targets[1:-1] = positions_of(edges, order)


def positions_of(edges: np.ndarray, order: Sequence[int] | np.ndarray) -> list[int]:
    return [position for word in order for position in range(edges[word], edges[word + 1])]


_TARGETS = {"pointer": _link, "positions": _place}
