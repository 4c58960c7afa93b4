"""Word vectors made by counting which tokens stand side by side in the records.

A new model spends thousands of steps learning that. Counting takes a second, and the vectors are
a start for its word embeddings. The method is the truncated SVD of positive pointwise mutual
information (Levy, Goldberg and Dagan, 2015), with left and right neighbours kept apart, since
PerLM is about order.

Shapes: V vocabulary, W the width of a vector.
"""

from collections.abc import Iterable

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

import permutation

_SMOOTHING = 0.75  # Flattens the neighbours' frequencies, so that rare ones do not dominate.
# A token's vector is half noise if it has been seen this often, and all noise if never.
_HALF_TRUSTED_COUNT = 3


def blend_into(embeddings: np.ndarray, sample: Iterable[permutation.Rows], seed: int) -> np.ndarray:
    """Mixes the word vectors into random `embeddings` [V, W], and keeps their variance."""
    pairs = count_pairs(sample, len(embeddings))
    vectors = word_vectors(pairs, embeddings.shape[1], seed)
    counts = pairs.sum(axis=1)[:, None]
    trust = counts / (counts + _HALF_TRUSTED_COUNT)
    length = np.linalg.norm(embeddings, axis=1, keepdims=True).mean()
    return np.sqrt(trust) * length * vectors + np.sqrt(1 - trust) * embeddings


def count_pairs(sample: Iterable[permutation.Rows], vocab_size: int) -> sparse.csr_array:
    """[V, V]: how often the column's token follows the row's, in the text as it was written."""
    pairs = sparse.csr_array((vocab_size, vocab_size))
    for rows in sample:
        ids, documents = _original_ids(rows), rows.get("document_ids", rows["input_mask"])
        is_pair = (documents[:, :-1] == documents[:, 1:]) & (documents[:, 1:] > 0)
        cells = ids[:, :-1][is_pair], ids[:, 1:][is_pair]
        pairs += sparse.csr_array((np.ones(is_pair.sum()), cells), pairs.shape)
    return pairs


def word_vectors(pairs: sparse.csr_array, width: int, seed: int) -> np.ndarray:
    """[V, W]: unit vectors, close together for tokens that have the same neighbours."""
    contexts = sparse.hstack([_positive_pmi(pairs), _positive_pmi(pairs.T)], "csr")
    # Most of the work grows with the number of rows and columns, so leave out the empty ones.
    tokens, neighbours = (np.flatnonzero(contexts.sum(axis=axis)) for axis in (1, 0))
    vectors = np.zeros((pairs.shape[0], width))
    if rank := min(width + 1, len(tokens), len(neighbours)):
        seen = contexts[tokens][:, neighbours]
        left, singular_values, _ = randomized_svd(seen, rank, n_iter=3, random_state=seed)
        # The first component says only how common a token is.
        vectors[tokens, : rank - 1] = (left * np.sqrt(singular_values))[:, 1:]
    return normalize(vectors)


def _positive_pmi(pairs: sparse.sparray) -> sparse.coo_array:
    """The log of how much more often a pair occurs than by chance, or 0 if it is less often."""
    cells, of_tokens, of_neighbours = pairs.tocoo(), pairs.sum(axis=1), pairs.sum(axis=0)
    shares = of_neighbours**_SMOOTHING / np.sum(of_neighbours**_SMOOTHING)
    pmi = np.log(cells.data / (of_tokens[cells.row] * shares[cells.col]))
    return sparse.coo_array((np.maximum(pmi, 0), (cells.row, cells.col)), pairs.shape)


def _original_ids(rows: permutation.Rows) -> np.ndarray:
    if "perlm_labels" in rows:
        return permutation.restore(rows)
    positions, is_masked = rows["masked_lm_positions"], rows["masked_lm_weights"] > 0
    return permutation.scatter(rows["input_ids"], positions, is_masked, rows["masked_lm_ids"])
