"""What is read of a text, or a pair, that has more tokens than a row holds."""

import math

import numpy as np

from pert_lib.data.examples import sequences

Piece = tuple[np.ndarray, np.ndarray]  # The tokens of a first text, and of a second or none.
HEAD_SHARE = 0.25  # With `head_tail`. Conclusions tend to come last.
STRIDE = 0.75  # Of a window, so that a sentence on an edge is whole in the next.


def pieces(a: np.ndarray, b: np.ndarray, max_seq_length: int, way: str) -> tuple[list[Piece], bool]:
    """The inputs that one example gives, and whether any of its tokens is in none of them."""
    keep_a, keep_b = sequences.truncated_lengths(len(a), len(b), max_seq_length - 2 - bool(len(b)))
    if keep_a + keep_b == len(a) + len(b):
        return [(a, b)], False
    if way == "head":
        return [(a[:keep_a], b[:keep_b])], True
    if way == "head_tail":
        return [(_ends(a, keep_a), _ends(b, keep_b))], True
    if len(a) >= len(b):  # Of a pair, only the longer text slides.
        return [(window, b[:keep_b]) for window in _windows(a, keep_a)], keep_b < len(b)
    return [(a[:keep_a], window) for window in _windows(b, keep_b)], keep_a < len(a)


def _ends(tokens: np.ndarray, size: int) -> np.ndarray:
    head = int(size * HEAD_SHARE)
    return np.concatenate([tokens[:head], tokens[len(tokens) - (size - head) :]])


def _windows(tokens: np.ndarray, size: int) -> list[np.ndarray]:
    """All are full, and evenly spread from the first token to the last."""
    last = len(tokens) - size
    count = math.ceil(last / max(int(size * STRIDE), 1)) + 1
    return [tokens[start : start + size] for start in np.linspace(0, last, count, dtype=int)]
