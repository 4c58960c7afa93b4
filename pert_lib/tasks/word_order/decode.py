"""From a head's logits to moves, each with a confidence."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order import orders, search
from pert_lib.tasks.word_order.orders import Move, Order
from pert_lib.tasks.word_order.pointing import Window
from pert_lib.tasks.word_order.tags import Span, spans_in, tags_for

_MAY_FOLLOW = {"O": "OB", "B": "IE", "I": "IE", "E": "OBE"}


@dataclasses.dataclass(frozen=True)
class Repair:
    """A model's proposed moves for a sentence. A move less confident than `least` is not made."""

    moves: Sequence[Move]  # Sorted by falling confidence.
    move_probabilities: Sequence[float]  # How likely each word is to be out of place.
    least: float = 0

    @functools.cached_property
    def made(self) -> list[Move]:
        return [move for move in self.moves if move.confidence >= self.least]

    @functools.cached_property
    def order(self) -> Order:
        return orders.after(self.made, range(len(self.move_probabilities)))

    @property
    def tags(self) -> list[str]:
        """M marks the words of a reordering that the paper's tags cannot express."""
        tags = ["O"] * len(self.order)
        for first, end in orders.regions(self.order):
            span = orders.span_of(self.order[first:end])
            tags[first:end] = tags_for([span], end)[first:] if span else "M" * (end - first)
        return tags

    def describe(self, sentence: Sentence) -> list[dict[str, Any]]:
        """Describes each changed span. Its confidence is the lowest among the moves in it."""
        found = []
        for first, end in orders.regions(self.order):
            start, stop = sentence.characters(first, end)
            text, new = sentence.text[start:stop], orders.text_of(sentence, self.order[first:end])
            least = min(x.confidence for x in self.made if x.first < end and first < x.end)
            entry = {"start": start, "end": stop, "text": text, "replacement": new}
            found += [entry | {"confidence": round(least, 6)}] * (new != text)
        return found


def from_tags(scores: np.ndarray, labels: Sequence[str]) -> Repair:
    """Decodes the logits of the tagging head. `scores` is [words, labels]."""
    moves = itertools.starmap(Move.of_span, with_confidence(scores, labels).items())
    move_probabilities = 1 - np.exp(
        scores[:, labels.index("O")] - np.logaddexp.reduce(scores, axis=1)
    )
    return Repair(sorted(moves, key=lambda move: -move.confidence), move_probabilities.tolist())


def from_pointers(
    windows: Iterable[tuple[Window, np.ndarray]], sentence: Sentence, head: str
) -> Repair:
    """Decodes the logits of a pointer head, for all the windows of one sentence.

    Where moves from different windows overlap, the window with the most confident move wins.
    """
    found: list[tuple[int, Move]] = []
    length = len(sentence.words)
    sums, counts = np.zeros(length), np.zeros(length)
    for (_, shift, edges), logits in windows if length else ():
        scores = search.SCORES[head](logits.astype(np.float64), edges)
        own, move_probabilities = search.moves_and_probabilities(scores)
        sums[shift : shift + scores.size] += move_probabilities
        counts[shift : shift + scores.size] += 1
        around = range(max(shift - 1, 0), min(shift + scores.size + 1, length))
        spelt = _until_words_merge([move.shifted(shift) for move in own], sentence, around)
        found += [(shift, move) for move in spelt]
    moves, owners, barred = [], np.full(length, -1), set[tuple[int, int]]()
    for window, move in sorted(found, key=lambda item: -item[1].confidence):
        words = range(move.first, move.end)
        is_free = np.isin(owners[words], (-1, window)).all()
        if is_free and barred.isdisjoint((window, word) for word in words):
            owners[words] = window
            moves.append(move)
        else:  # The window's later moves on these words assume this one, so drop them too.
            barred.update((window, word) for word in words)
    return Repair(moves, (sums / counts).tolist())


def _until_words_merge(moves: Sequence[Move], sentence: Sentence, words: range) -> Iterator[Move]:
    """Yields the moves up to the first that would change the number of words.

    Reordering never adds a space, so a move beside punctuation could run two words together.
    """

    def count(order: Order) -> int:
        return len(Sentence.from_text(orders.text_of(sentence, order)).words)

    order = list(words)
    wanted = count(order) if moves else 0
    for move in moves:
        order = orders.after([move.shifted(-words.start)], order)
        if count(order) != wanted:
            return
        yield move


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
