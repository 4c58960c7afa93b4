"""PerLM's input (paper, section 3.2) for one row, with plain loops.

It draws in another way than permutation.py, and is the independent answer for its distribution.
"""

import random
from collections.abc import Sequence

Word = Sequence[int]  # The positions of its tokens.


def select(
    segments: Sequence[Sequence[Word]], rng: random.Random, rate: float = 0.15
) -> list[list[Word]]:
    """Whole-word n-grams that hold about `rate` of the tokens, apart and inside segments."""
    budget = rate * sum(len(word) for words in segments for word in words)
    starts = [(words, first) for words in segments for first in range(len(words))]
    rng.shuffle(starts)

    ngrams: list[list[Word]] = []
    taken: set[int] = set()
    size = _ngram_size(rng)
    for words, first in starts:
        ngram = list(words[first : first + size])
        positions = {position for word in ngram for position in word}
        if len(ngram) < size or positions & taken:
            continue  # With the same size: drawing another would favour short n-grams.
        # One that overshoots the budget is taken by chance, which keeps the mean at `rate`.
        if rng.random() * len(positions) >= budget - len(taken):
            break
        ngrams.append(ngram)
        taken |= positions
        size = _ngram_size(rng)
    return ngrams


def _ngram_size(rng: random.Random) -> int:
    return rng.choices([1, 2, 3, 4], weights=[40, 30, 20, 10])[0]


def shuffle(
    tokens: Sequence[int], ngrams: Sequence[Sequence[Word]], rng: random.Random
) -> tuple[list[int], dict[int, int], list[int]]:
    """Returns the shuffled tokens, the labels, and the positions kept put on purpose.

    A selected position's label is the place where its original token now stands.
    """
    selected = sorted(position for ngram in ngrams for word in ngram for position in word)
    kept = [position for position in selected if rng.random() < 0.1]
    moving = [position for position in selected if position not in kept]
    labels = dict(zip(kept + moving, kept + rng.sample(moving, len(moving)), strict=True))

    shuffled = list(tokens)
    for position, label in labels.items():
        shuffled[label] = tokens[position]
    return shuffled, labels, kept
