"""PerLM's input (paper, section 3.2): select n-grams of whole words, then shuffle their tokens.

Everything is batched, of fixed shape and a pure function of a seed, so the same code writes
records, on NumPy arrays, and permutes afresh during training, on tensors. Read
permutation_reference.py first: it does the same to one row, with loops.

Shapes: B rows, N positions, K predictions per row, M candidate n-grams per row.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pert_lib.data.examples import arrays
from pert_lib.data.examples.arrays import Array
from pert_lib.data.hosts import ONLY_HOST, Host

NGRAM_SHARES = (0.4, 0.3, 0.2, 0.1)  # Of n-grams of 1, 2, 3 and 4 words: the paper's.
KEEP_PROBABILITY = 0.1  # The paper's share of selected tokens that stay put.
# Looking at every tile would cost time, and meets the budget no more often. This is a margin for
# short rows, and any other does as well. But it sets the shape of a draw, and so a seed's records.
_SPARE_TILES = 16
# The count of places would be 0 or less for an n-gram longer than the mean segment. This keeps its
# odds positive, and low enough not to crowd out the short ones, which are all that may fit.
_FEWEST_PLACES = 2.0
# One run of b words has b - n + 1 places for an n-gram. Choosing among many runs evens out part of
# that, as if the run were longer. Fitted on lengths from 64 to 512: see docs/permutation.md.
_RUN_SLACK = 10.0
Rows = Mapping[str, Array]


class Selection(NamedTuple):
    positions: Array  # [B, K], ascending, then 0 in unused slots.
    used: Array  # [B, K], bool.
    ngrams: Array  # [B, K], equal for the tokens of one n-gram.
    ngram_words: Array  # [B, M], the words in each selected n-gram, and 0 for the others.


def pick(values: Array, indices: Array) -> Array:
    return arrays.of(values, indices).pick(values, indices)


def put(values: Array, positions: Array, used: Array, new: Array) -> Array:
    """Writes `new` [B, K] into `values` [B, N] at the `positions` of the `used` slots."""
    return arrays.of(values, positions, used, new).put(values, positions, used, new)


def uniform(like: Array, seed: Array, host: Host, dtype: str = "float32") -> Array:
    """A number for each of `like`: the one that it gets when the batch is whole, on one host."""
    ops = arrays.of(like, seed)
    shape = ops.shape(like)
    rows = shape[0] * host.hosts
    return host.rows_of(ops.uniform([rows, shape[1]], seed, dtype), rows)


def is_text(rows: Rows) -> Array:
    """False at padding, at [CLS], which opens a document, and at [SEP], which ends a segment."""
    documents = rows.get("document_ids", rows["input_mask"])
    ops = arrays.of(documents)
    segments = 2 * documents + rows["segment_ids"]  # A document has two: A and B.
    opens = documents != ops.pad(documents[:, :-1], 1, 0)
    closes = segments != ops.pad(segments[:, 1:], 0, 1)
    return (documents > 0) & ~opens & ~closes


def token_budget(rows: Rows, rate: float, seed: Array, host: Host = ONLY_HOST) -> Array:
    """How many tokens to select in each row. Rounding by chance keeps the mean at `rate`."""
    ops = arrays.of(rows["input_mask"], seed)
    tokens = ops.cast(ops.count(is_text(rows)), "float32")[:, None]
    return ops.cast(rate * tokens + uniform(tokens, seed, host), "int32")[:, 0]


def select(
    rows: Rows,
    budget: Array,
    slots: int,
    seed: Array,
    shares: Sequence[float] = NGRAM_SHARES,
    host: Host = ONLY_HOST,
) -> Selection:
    """Selects n-grams that hold `budget` [B] tokens, or as nearly as whole words allow.

    The row is tiled with n-grams, so none overlap. The tiles are put in a random order, and a run
    of them that meets the budget is taken. Skipping those that do not fit would favour short ones.
    """
    ops = arrays.of(rows["input_mask"], budget, seed)
    seeds = ops.split(seed, 3)
    length = ops.shape(rows["input_mask"])[1]
    budget = ops.minimum(budget, slots)[:, None]
    begins, sizes, words = _tiles(rows, budget, shares, seeds[0], host)  # [B, N]

    # Usable tiles come first. A run has at most `slots` tiles, and as many again may open one.
    priority = ops.where(sizes > 0, uniform(sizes, seeds[1], host), -1.0)
    order = ops.smallest(-priority, ops.minimum(length, 2 * slots + _SPARE_TILES))  # [B, M]
    begins, sizes, words = pick(begins, order), pick(sizes, order), pick(words, order)

    # Each tile opens a run, which goes on while it fits. The fullest run wins.
    after = ops.cumsum(sizes)
    before = after - sizes
    stops = ops.count_up_to(after, before + budget)
    totals = pick(after, stops - 1) - before
    tie_break = uniform(totals, seeds[2], host) / 2  # Less than one token, even after rounding.
    first = ops.argmax(ops.cast(totals, "float32") + tie_break)[:, None]
    tiles = ops.range(ops.shape(order)[1])
    taken = (tiles >= first) & (tiles < pick(stops, first)) & (sizes > 0)

    # Each token of that run gets a slot.
    used = ops.range(slots) < pick(totals, first)  # [B, K]
    counter = ops.range(slots) + pick(before, first)
    ngrams = ops.minimum(ops.count_up_to(after, counter), tiles[-1])
    positions = ops.where(used, pick(begins - before, ngrams) + counter, length)
    ascending = ops.argsort(positions)
    positions = ops.where(used, pick(positions, ascending), 0)
    return Selection(positions, used, pick(ngrams, ascending), ops.where(taken, words, 0))


def _tiles(
    rows: Rows, budget: Array, shares: Sequence[float], seed: Array, host: Host
) -> tuple[Array, Array, Array]:
    """Lays n-grams end to end. Gives each one's first position, its tokens and its words [B, N].

    A tile counts no tokens if it is over the budget, or holds anything but text.
    """
    ops = arrays.of(rows["input_mask"], budget, seed)
    text = is_text(rows)
    opens_word = (rows["word_starts"] > 0) | ~text
    thresholds = _size_thresholds(shares, text, opens_word, budget)
    draws = uniform(text, seed, host)
    # The first threshold is 0, so a tile has at least one word.
    words = sum(ops.cast(draws >= thresholds[:, n, None], "int32") for n in range(len(shares)))

    ends = ops.count_up_to(ops.cumsum(ops.cast(opens_word, "int32")), ops.cumsum(words))
    begins = ops.pad(ends[:, :-1], 1, 0)
    sizes = ends - begins
    others_by_end = pick(ops.cumsum(ops.cast(~text, "int32")), ends - 1)
    all_text = others_by_end == ops.pad(others_by_end[:, :-1], 1, 0)
    return begins, sizes * ops.cast(all_text & (sizes <= budget), "int32"), words


def _size_thresholds(
    shares: Sequence[float], text: Array, opens_word: Array, budget: Array
) -> Array:
    """The least draw for each n-gram size [B, 4], such that the selected ones have `shares`.

    A long n-gram has fewer places in a segment, and in a run of tiles, than a short one. Each size
    is drawn more often by the inverse of both counts.
    """
    ops = arrays.of(text, budget)

    def count(mask: Array) -> Array:
        return ops.cast(ops.maximum(ops.count(mask), 1), "float32")[:, None]

    sizes = ops.cast(ops.range(len(shares)) + 1, "float32")
    words, segments = count(text & opens_word), count(text[:, 1:] & ~text[:, :-1])
    places_in_segment = ops.maximum(words / segments - sizes + 1, _FEWEST_PLACES)
    words_in_run = ops.cast(budget, "float32") * words / count(text)
    places_in_run = words_in_run + (_RUN_SLACK - sizes)
    odds = ops.cumsum(ops.cast(shares, "float32") / (places_in_segment * places_in_run))
    return ops.pad(odds[:, :-1] / odds[:, -1:], 1, 0)


def shuffle(
    rows: Rows, selection: Selection, granularity: str, seed: Array, host: Host = ONLY_HOST
) -> tuple[dict[str, Array], Array]:
    """Returns the permuted rows with their labels, and which slots were kept put on purpose."""
    positions, used = selection.positions, selection.used
    ops = arrays.of(positions, seed)
    seeds = ops.split(seed, 2)
    kept = used & (uniform(positions, seeds[0], host) < KEEP_PROBABILITY)

    # Tokens change places within a group. One that must stay is a group of its own.
    alone = -1 - ops.range(ops.shape(positions)[1])
    groups = ops.where(used & ~kept, _units(rows, selection, granularity), alone)
    # Too little to reach the next group, and in float64 so that no two are equal.
    noise = uniform(positions, seeds[1], host, "float64") / 2
    sources = ops.argsort(groups)
    targets = ops.argsort(ops.cast(groups, "float64") + noise)
    labels = pick(positions, pick(targets, ops.argsort(sources)))  # Where each slot's token goes.

    permuted = {
        **rows,
        "input_ids": put(rows["input_ids"], labels, used, pick(rows["input_ids"], positions)),
        "perlm_positions": positions,
        "perlm_labels": labels,
        "perlm_weights": ops.cast(used, "float32"),
    }
    return permuted, kept


def _units(rows: Rows, selection: Selection, granularity: str) -> Array:
    """Numbers the unit that each slot's token may not leave (paper, section 6.2)."""
    if granularity == "ngram":
        return selection.ngrams
    units = rows.get("document_ids", rows["input_mask"])
    if granularity != "none":
        units = units + arrays.of(units).cumsum(rows[f"{granularity}_starts"])
    return pick(units, selection.positions)


def permute(
    rows: Rows, slots: int, rate: float, granularity: str, seed: Array, host: Host = ONLY_HOST
) -> tuple[dict[str, Array], Selection, Array]:
    """Selects and shuffles. Returns the permuted rows, the selection and the slots kept put."""
    seeds = arrays.of(rows["input_mask"], seed).split(seed, 3)
    selection = select(rows, token_budget(rows, rate, seeds[0], host), slots, seeds[1], host=host)
    permuted, kept = shuffle(rows, selection, granularity, seeds[2], host)
    return permuted, selection, kept


def restore(rows: Rows) -> Array:
    """The original `input_ids` of permuted rows."""
    originals = pick(rows["input_ids"], rows["perlm_labels"])
    return put(rows["input_ids"], rows["perlm_positions"], rows["perlm_weights"] > 0, originals)
