import random

import numpy as np
import pytest

import permutation
from pert_lib.data.examples import sequences
from pert_lib.text.special_tokens import SpecialTokens
from tests import plain_permutation

ROWS, LENGTH = 1500, 384


def full_rows():
    """Rows of two segments, whose words have 1.33 pieces on average. Ids are positions."""
    rng = np.random.default_rng(0)
    edges = np.arange(ROWS + 1) * (LENGTH - 3)
    middles = edges[:-1] + rng.integers(20, LENGTH - 23, ROWS)
    words = rng.random(edges[-1]) < 0.75
    words[edges[:-1]] = words[middles] = True
    text = sequences.Text(np.full(edges[-1], 9), words, words, edges)
    spans = np.stack([edges[:-1], middles, middles, edges[1:]], 1)
    rows = sequences.build_rows(text, spans, LENGTH, SpecialTokens(1, 2, 0), False)
    return rows | {"input_ids": np.tile(np.arange(LENGTH), (ROWS, 1))}, rows["input_ids"] == 9


def summary(positions, labels, kept, ngram_words):
    positions, distances = np.array(positions), np.abs(np.subtract(labels, positions))
    return {
        "selected": len(positions) / (ROWS * (LENGTH - 3)),
        "kept": kept / len(positions),
        "unmoved": np.mean(distances == 0),
        "n-grams": np.bincount(ngram_words)[1:] / len(ngram_words),
        "distances": np.bincount(distances * 8 // LENGTH) / len(positions),
        "places": np.bincount(positions * 8 // LENGTH) / len(positions),
    }


def test_the_batched_code_has_the_distribution_of_the_plain_one():
    rows, is_text = full_rows()
    permuted, selection, kept = permutation.permute(
        rows, 64, permutation.Options(), np.array([0, 0])
    )
    used, words = selection.used, selection.ngram_words
    labels = permuted["perlm_labels"][used]
    batched = summary(selection.positions[used], labels, kept.sum(), words[words > 0])

    rng, positions, labels, kept, words = random.Random(0), [], [], 0, []
    for text, starts in zip(is_text.tolist(), rows["word_starts"].tolist(), strict=True):
        segments = []
        for position in range(LENGTH):
            if not text[position]:
                segments.append([])
            elif starts[position]:
                segments[-1].append([position])
            else:
                segments[-1][-1].append(position)
        ngrams = plain_permutation.select(segments, rng)
        shuffled, by_position, stayed = plain_permutation.shuffle(range(LENGTH), ngrams, rng)
        assert [shuffled[by_position.get(x, x)] for x in range(LENGTH)] == list(range(LENGTH))
        positions += by_position.keys()
        labels += by_position.values()
        kept += len(stayed)
        words += map(len, ngrams)
    plain = summary(positions, labels, kept, words)

    # About three standard errors of the difference, at 85,000 tokens in 32,000 n-grams.
    margins = {"selected": 0.001, "kept": 0.005, "unmoved": 0.005, "n-grams": 0.012}
    for name, values in plain.items():
        assert batched[name] == pytest.approx(values, abs=margins.get(name, 0.009)), name
