"""PerLM's input (paper, section 3.2): select n-grams of whole words, then shuffle their tokens.

Everything is batched, of fixed shape and a pure function of a seed, so the same code writes
records and permutes afresh during training.

Shapes: B rows, N positions, K predictions per row, M candidate n-grams per row.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from pert_lib.data.hosts import ONLY_HOST, Host

NGRAM_SHARES = (0.4, 0.3, 0.2, 0.1)
KEEP_PROBABILITY = 0.1
Rows = Mapping[str, tf.Tensor]


class Selection(NamedTuple):
    positions: tf.Tensor  # [B, K], ascending, then 0 in unused slots.
    used: tf.Tensor  # [B, K], bool.
    ngrams: tf.Tensor  # [B, K], equal for the tokens of one n-gram.
    ngram_words: tf.Tensor  # [B, M], the words in each selected n-gram, and 0 for the others.


def pick(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, indices, batch_dims=1)


def put(values: tf.Tensor, positions: tf.Tensor, used: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    """Writes `new` [B, K] into `values` [B, N] at the `positions` of the `used` slots."""
    rows = tf.broadcast_to(tf.range(tf.shape(values)[0])[:, None], tf.shape(positions))
    indices = tf.boolean_mask(tf.stack([rows, positions], -1), used)
    return tf.tensor_scatter_nd_update(values, indices, tf.boolean_mask(new, used))


def _uniform(shape: tf.Tensor, seed: tf.Tensor, host: Host, **options: Any) -> tf.Tensor:
    """Numbers for a host's rows: the ones that those rows get when the batch is whole."""
    rows = shape[0] * host.hosts
    drawn = tf.random.stateless_uniform(tf.concat([[rows], shape[1:]], 0), seed, **options)
    return host.rows_of(drawn, rows)


def is_text(rows: Rows) -> tf.Tensor:
    """False at padding, at [CLS], which opens a document, and at [SEP], which ends a segment."""
    documents = rows.get("document_ids", rows["input_mask"])
    segments = 2 * documents + rows["segment_ids"]
    opens = documents != tf.pad(documents[:, :-1], [[0, 0], [1, 0]])
    closes = segments != tf.pad(segments[:, 1:], [[0, 0], [0, 1]])
    return (documents > 0) & ~opens & ~closes


def token_budget(rows: Rows, rate: float, seed: tf.Tensor, host: Host = ONLY_HOST) -> tf.Tensor:
    """How many tokens to select in each row. Rounding by chance keeps the mean at `rate`."""
    tokens = tf.reduce_sum(tf.cast(is_text(rows), tf.float32), 1)
    return tf.cast(rate * tokens + _uniform(tf.shape(tokens), seed, host), tf.int32)


def select(
    rows: Rows,
    budget: tf.Tensor,
    slots: int,
    seed: tf.Tensor,
    shares: Sequence[float] = NGRAM_SHARES,
    host: Host = ONLY_HOST,
) -> Selection:
    """Selects n-grams that hold `budget` [B] tokens, or as nearly as whole words allow.

    The row is tiled with n-grams, so none overlap. The tiles are put in a random order, and a run
    of them that meets the budget is taken. Skipping those that do not fit would favour short ones.
    """
    seeds = tf.random.split(seed, 3)
    text = is_text(rows)
    shape = tf.shape(text)
    budget = tf.minimum(budget, slots)[:, None]
    opens_word = (rows["word_starts"] > 0) | ~text

    thresholds = _size_thresholds(shares, text, opens_word, budget)
    draws = _uniform(shape, seeds[0], host)
    words = tf.minimum(1 + tf.searchsorted(thresholds, draws, side="right"), len(shares))
    word_index = tf.cumsum(tf.cast(opens_word, tf.int32), 1) - 1
    ends = tf.searchsorted(word_index, tf.cumsum(words, 1))  # [B, N], a tile each.
    begins = tf.pad(ends[:, :-1], [[0, 0], [1, 0]])
    text_before = tf.pad(tf.cumsum(tf.cast(text, tf.int32), 1), [[0, 0], [1, 0]])
    sizes = ends - begins
    all_text = pick(text_before, ends) - pick(text_before, begins) == sizes
    sizes = tf.where(all_text & (sizes <= budget), sizes, 0)

    priority = tf.where(sizes > 0, _uniform(shape, seeds[1], host), -1.0)
    order = tf.math.top_k(priority, tf.minimum(shape[1], 2 * slots + 16)).indices  # [B, M]
    begins, sizes, words = pick(begins, order), pick(sizes, order), pick(words, order)
    after = tf.cumsum(sizes, 1)
    before = after - sizes
    stops = tf.searchsorted(after, before + budget, side="right")
    totals = pick(after, stops - 1) - before  # Tokens in the run that each tile would open.
    tie_break = _uniform(tf.shape(totals), seeds[2], host, maxval=0.5)
    first = tf.argmax(tf.cast(totals, tf.float32) + tie_break, 1, tf.int32)[:, None]
    tiles = tf.range(tf.shape(order)[1])
    taken = (tiles >= first) & (tiles < pick(stops, first)) & (sizes > 0)

    used = tf.range(slots) < pick(totals, first)  # [B, K]
    counter = tf.range(slots) + pick(before, first)
    ngrams = tf.minimum(tf.searchsorted(after, counter, side="right"), tiles[-1])
    positions = tf.where(used, pick(begins - before, ngrams) + counter, shape[1])
    ascending = tf.argsort(positions, stable=True)
    positions = tf.where(used, pick(positions, ascending), 0)
    return Selection(positions, used, pick(ngrams, ascending), tf.where(taken, words, 0))


def _size_thresholds(
    shares: Sequence[float], text: tf.Tensor, opens_word: tf.Tensor, budget: tf.Tensor
) -> tf.Tensor:
    """The cumulative odds of each n-gram size [B, 4], such that the accepted ones have `shares`.

    A long n-gram has fewer places in a segment, and in a run of tiles, than a short one. Each size
    is drawn more often by the inverse of both counts.
    """

    def count(mask: tf.Tensor) -> tf.Tensor:
        return tf.maximum(tf.reduce_sum(tf.cast(mask, tf.float32), 1, keepdims=True), 1.0)

    sizes = tf.range(1.0, len(shares) + 1)
    words = count(text & opens_word)
    places_in_segment = words / count(text[:, 1:] & ~text[:, :-1]) - sizes + 1
    # The choice among runs evens out part of that. The 10 is fitted, on lengths from 64 to 512.
    places_in_run = tf.cast(budget, tf.float32) * words / count(text) - sizes + 10
    odds = shares / (tf.maximum(places_in_segment, 2.0) * places_in_run)
    return tf.cumsum(odds, 1) / tf.reduce_sum(odds, 1, keepdims=True)


def shuffle(
    rows: Rows, selection: Selection, granularity: str, seed: tf.Tensor, host: Host = ONLY_HOST
) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    """Returns the permuted rows with their labels, and which slots were kept put on purpose."""
    seeds = tf.random.split(seed)
    positions, used = selection.positions, selection.used
    shape = tf.shape(positions)
    kept = used & (_uniform(shape, seeds[0], host) < KEEP_PROBABILITY)

    # Tokens change places within a group. One that must stay is a group of its own.
    groups = tf.where(used & ~kept, _units(rows, selection, granularity), -1 - tf.range(shape[1]))
    noise = _uniform(shape, seeds[1], host, dtype=tf.float64) / 2
    sources = tf.argsort(groups, stable=True)
    targets = tf.argsort(tf.cast(groups, tf.float64) + noise)
    labels = pick(positions, pick(targets, tf.argsort(sources)))  # Where each slot's token goes.

    permuted = {
        **rows,
        "input_ids": put(rows["input_ids"], labels, used, pick(rows["input_ids"], positions)),
        "perlm_positions": positions,
        "perlm_labels": labels,
        "perlm_weights": tf.cast(used, tf.float32),
    }
    return permuted, kept


def _units(rows: Rows, selection: Selection, granularity: str) -> tf.Tensor:
    """Numbers the unit that each slot's token may not leave (paper, section 6.2)."""
    if granularity == "ngram":
        return selection.ngrams
    units = rows.get("document_ids", rows["input_mask"])
    if granularity != "none":
        units += tf.cumsum(rows[f"{granularity}_starts"], 1)
    return pick(units, selection.positions)


def permute(
    rows: Rows, slots: int, rate: float, granularity: str, seed: tf.Tensor, host: Host = ONLY_HOST
) -> tuple[dict[str, tf.Tensor], Selection, tf.Tensor]:
    """Selects and shuffles. Returns the permuted rows, the selection and the slots kept put."""
    seeds = tf.random.split(seed, 3)
    selection = select(rows, token_budget(rows, rate, seeds[0], host), slots, seeds[1], host=host)
    permuted, kept = shuffle(rows, selection, granularity, seeds[2], host)
    return permuted, selection, kept


def restore(rows: Rows) -> tf.Tensor:
    """The original `input_ids` of permuted rows."""
    originals = pick(rows["input_ids"], rows["perlm_labels"])
    return put(rows["input_ids"], rows["perlm_positions"], rows["perlm_weights"] > 0, originals)
