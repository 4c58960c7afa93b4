"""Searches greedily for the moves that a pointer head's logits favour, the best first.

A cut is a boundary before a word, or after the last word. A move's gain is the log probability of
the order after it, minus that of the order before. Shapes: W words, N positions, M moves.
"""

import functools
import itertools
from collections.abc import Callable

import numpy as np
import scipy.special

from pert_lib.tasks.word_order import orders
from pert_lib.tasks.word_order.orders import Move, Order
from pert_lib.tasks.word_order.pointing import positions_of

# Each step keeps this many of the most promising cuts, and scores every move among them at once.
_MOST_CUTS = 24
_LEAST_GAIN = 1e-6
# Rounding could give a move a confidence of 1, but `min_confidence=1` must allow no move.
_MAX_CONFIDENCE = 0.999999

# Takes the cuts of moves [4, M]. Returns each move's gain [M], and the number of pointer choices
# that the gain sums over [M].
_Gains = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Links:
    """Word `i` of the order is followed by word `j` with the log probability at [i + 1, j]."""

    def __init__(self, logits: np.ndarray, edges: np.ndarray) -> None:
        self.size = len(edges) - 1
        self._logs = scipy.special.log_softmax(logits[np.ix_(edges - 1, edges)], 1)  # [W+1, W+1]

    def at(self, order: Order) -> tuple[np.ndarray, _Gains]:
        """Returns the best gain from a new link at each cut, and a function that scores moves."""
        logs = self._logs[np.ix_([0, *(word + 1 for word in order)], [*order, self.size])]
        # joins[i, j] is the gain from linking the word before cut i to the word after cut j.
        joins = logs - logs.diagonal()[:, None]

        def gains(cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            a, b, c, d = cuts
            inner = np.where(b == c, joins[d, a], joins[d, b] + joins[c, a])
            return joins[a, c] + inner + joins[b, d], np.where(b == c, 3, 4)

        others = np.where(np.eye(len(joins), dtype=bool), -np.inf, joins)
        return np.maximum(others.max(0), others.max(1)), gains


class Places:
    """The token at position `j` belongs at `i` with the log probability at [i, j]."""

    def __init__(self, logits: np.ndarray, edges: np.ndarray) -> None:
        self.size, self._edges, end = len(edges) - 1, edges - 1, edges[-1]
        self._logs = scipy.special.log_softmax(logits[1:end, 1:end], 1)

    def at(self, order: Order) -> tuple[np.ndarray, _Gains]:
        logs = self._logs[:, positions_of(self._edges, order)]
        edges = np.append(0, np.cumsum(np.diff(self._edges)[order]))
        changes = logs - logs.diagonal()[:, None]
        # Cumulative sums along the diagonals, so that the gain of shifting a run is one
        # subtraction.
        sums = np.zeros((len(logs) + 1,) * 2)
        for row, values in enumerate(changes):
            sums[row + 1, 1:] = sums[row, :-1] + values

        def gains(cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            a, b, c, d = edges[cuts]
            runs = ((a, c, d), (a + d - c, b, c), (a + d - b, a, b))
            total = sum(sums[to + end - at, end] - sums[to, at] for to, at, end in runs)
            return np.asarray(total), np.where(b - a == d - c, 2 * (b - a), d - a)

        np.fill_diagonal(others := changes.copy(), -np.inf)
        best = np.pad(np.maximum(others.max(0), others.max(1)), 1, constant_values=-np.inf)
        return np.maximum(best[edges], best[edges + 1]), gains


SCORES: dict[str, type[Links | Places]] = {"pointer": Links, "positions": Places}


def moves_and_probabilities(scores: Links | Places) -> tuple[list[Move], np.ndarray]:
    """Returns the moves in the order to apply them, and each word's doubt.

    A move's indices refer to the order that the earlier moves leave, and its confidence is at most
    theirs. A word's doubt is the probability that it is moved, at the step where that is highest.
    """
    order, moves, confidence = list(range(scores.size)), list[Move](), _MAX_CONFIDENCE
    doubts = np.zeros(scores.size)
    while len(moves) < scores.size - 1:
        promise, gains_of = scores.at(order)
        likeliest = np.sort(np.argsort(-promise, kind="stable")[:_MOST_CUTS])
        gains, choices = gains_of(cuts := likeliest[_all_moves(len(likeliest))])
        # The appended gain of 0 stands for making no move.
        chances = scipy.special.softmax(np.append(gains, 0))[:-1]
        a, b, c, d = (np.bincount(cut, chances, scores.size + 1)[:-1] for cut in cuts)
        doubts[order] = np.maximum(doubts[order], np.cumsum(a - b + c - d))
        if gains[best := gains.argmax()] < _LEAST_GAIN:
            break
        confidence = min(confidence, float(scipy.special.expit(gains[best] / choices[best])))
        moves.append(Move._make([*cuts[:, best].tolist(), confidence]))
        order = orders.after(moves[-1:], order)
    return moves, np.minimum(doubts, 1)


@functools.cache
def _all_moves(cuts: int) -> np.ndarray:
    near = ((a, b, b, d) for a, b, d in itertools.combinations(range(cuts), 3))
    return np.array([*near, *itertools.combinations(range(cuts), 4)]).T
