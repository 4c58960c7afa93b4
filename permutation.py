"""PerLM's input, as in section 3.2 of the paper. This is the code that runs.

1. Select n-grams of whole words, until they hold 15% of a row's tokens.
2. Leave one selected token in ten where it is, and shuffle the others among their own positions.
3. Label each selected position with the position where its original token now stands.

    position    0      1     2     3     4     5     6
    original    [CLS]  the   cat   sat   on    it    [SEP]      positions 2, 3 and 5 are selected
    permuted    [CLS]  the   sat   it    on    cat   [SEP]
    label                    5     2           3

`permute` does all three steps. objectives.py has the loss on these labels.

Every function works on a whole batch, has fixed shapes, and depends only on its seed. `ops` is
NumPy when records are made, and TensorFlow when they are permuted afresh during training. The
two give the same bits.

Shapes: B rows, N positions, K prediction slots per row, M candidate n-grams per row.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pert_lib import arrays
from pert_lib.arrays import Array
from pert_lib.arrays.hosts import ONLY_HOST, Host

# The paper's settings.
SELECTION_RATE = 0.15
NGRAM_SHARES = (0.4, 0.3, 0.2, 0.1)  # The shares of n-grams with 1, 2, 3 and 4 words.
STAY_PUT_PROB = 0.1

# `select` considers twice as many candidate n-grams as there are slots, plus this many, so that
# short rows have enough. The number sets the shape of a random draw, so changing it changes
# records.
_SPARE_TILES = 16
# A segment of w words has w - n + 1 places for an n-gram, which is 0 or less if n is too long.
# This floor keeps the odds of such an n-gram finite, so that it does not crowd out the short ones.
_FEWEST_PLACES = 2.0
# A run of b words has b - n + 1 places for an n-gram. But `select` chooses among many runs, which
# acts as if the run were longer. This was fitted on lengths from 64 to 512. See
# docs/reference/objectives.md.
_RUN_SLACK = 10.0
# For longer n-grams, the two corrections above are too rough to give the requested shares.
LONGEST_NGRAM = 8

# Features by name, each [B, N]: input_ids, input_mask, segment_ids, word_starts, sentence_starts
# and, where a row holds several documents, document_ids.
Rows = Mapping[str, Array]


class Selection(NamedTuple):
    positions: Array  # [B, K], ascending, then 0 in unused slots.
    used: Array  # [B, K], whether the slot holds a position.
    ngrams: Array  # [B, K], a number that is equal for the tokens of one n-gram.
    ngram_words: Array  # [B, M], the words in each selected n-gram, and 0 for the others.


@dataclasses.dataclass(frozen=True)
class Options:
    """What a user can vary. The defaults are the paper's."""

    rate: float = SELECTION_RATE
    granularity: str = "none"  # The unit that a token may not leave: word, ngram or sentence.
    ngram_shares: Sequence[float] = NGRAM_SHARES
    stay_put_prob: float = STAY_PUT_PROB


def permute(
    rows: Rows, slots: int, options: Options, seed: Array, host: Host = ONLY_HOST
) -> tuple[dict[str, Array], Selection, Array]:
    """Returns the permuted rows with their labels, the selection, and the slots that stay put."""
    seeds = arrays.of(rows["input_mask"], seed).split(seed, 3)
    budget = token_budget(rows, options.rate, seeds[0], host)
    selection = select(rows, budget, slots, seeds[1], options.ngram_shares, host)
    labels, stays_put = shuffle(rows, selection, options, seeds[2], host)
    return move(rows, selection.positions, labels, selection.used), selection, stays_put


def restore(rows: Rows) -> Array:
    """The original `input_ids` of permuted rows."""
    originals = gather(rows["input_ids"], rows["perlm_labels"])
    return scatter(rows["input_ids"], rows["perlm_positions"], rows["perlm_weights"] > 0, originals)


# Step 1: select n-grams.


def token_budget(rows: Rows, rate: float, seed: Array, host: Host = ONLY_HOST) -> Array:
    """How many tokens to select in each row. Stochastic rounding keeps the mean at `rate`."""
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

    Drawing n-grams until the budget is met would be a loop of no fixed length. Instead, the whole
    row is cut into n-grams, called tiles, so that none overlap. The tiles are put in a random
    order, and the run of consecutive tiles that comes closest to the budget is taken. Skipping
    the tiles that do not fit would favour short n-grams.
    """
    ops = arrays.of(rows["input_mask"], budget, seed)
    seeds = ops.split(seed, 3)
    length = ops.shape(rows["input_mask"])[1]
    budget = ops.minimum(budget, slots)[:, None]
    begins, sizes, words = _tiles(rows, budget, shares, seeds[0], host)  # [B, N]

    # Shuffle the tiles, with the usable ones first. A run has at most `slots` tiles, so twice
    # that many leave a choice of runs.
    priority = ops.where(sizes > 0, uniform(sizes, seeds[1], host), -1.0)
    order = ops.smallest(-priority, ops.minimum(length, 2 * slots + _SPARE_TILES))  # [B, M]
    begins, sizes, words = gather(begins, order), gather(sizes, order), gather(words, order)

    # Try each tile as the start of a run, which goes on while it fits. The fullest run wins.
    after = ops.cumsum(sizes)
    before = after - sizes
    stops = ops.searchsorted(after, before + budget)
    totals = gather(after, stops - 1) - before
    tie_break = uniform(totals, seeds[2], host) / 2  # Less than one token, even after rounding.
    first = ops.argmax(ops.cast(totals, "float32") + tie_break)[:, None]
    tiles = ops.range(ops.shape(order)[1])
    taken = (tiles >= first) & (tiles < gather(stops, first)) & (sizes > 0)

    # Each token of that run gets a slot.
    used = ops.range(slots) < gather(totals, first)  # [B, K]
    counter = ops.range(slots) + gather(before, first)
    ngrams = ops.minimum(ops.searchsorted(after, counter), tiles[-1])
    positions = ops.where(used, gather(begins - before, ngrams) + counter, length)
    ascending = ops.argsort(positions)
    positions = ops.where(used, gather(positions, ascending), 0)
    return Selection(positions, used, gather(ngrams, ascending), ops.where(taken, words, 0))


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

    ends = ops.searchsorted(ops.cumsum(ops.cast(opens_word, "int32")), ops.cumsum(words))
    begins = ops.pad(ends[:, :-1], 1, 0)
    sizes = ends - begins
    others_by_end = gather(ops.cumsum(ops.cast(~text, "int32")), ends - 1)
    all_text = others_by_end == ops.pad(others_by_end[:, :-1], 1, 0)
    return begins, sizes * ops.cast(all_text & (sizes <= budget), "int32"), words


def _size_thresholds(
    shares: Sequence[float], text: Array, opens_word: Array, budget: Array
) -> Array:
    """The lowest random draw that gives each n-gram size [B, sizes].

    A long n-gram has fewer places in a segment, and in a run of tiles, than a short one, so it is
    lost more often. To give the selected n-grams the right `shares`, each size's odds are divided
    by both counts of places.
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


# Steps 2 and 3: shuffle the selected tokens, and label their positions.


def shuffle(
    rows: Rows, selection: Selection, options: Options, seed: Array, host: Host = ONLY_HOST
) -> tuple[Array, Array]:
    """Returns where each slot's token goes [B, K], and which slots stay put on purpose [B, K]."""
    positions, used = selection.positions, selection.used
    ops = arrays.of(positions, seed)
    seeds = ops.split(seed, 2)
    stays_put = used & (uniform(positions, seeds[0], host) < options.stay_put_prob)

    # Tokens change places within a group. A token that must stay is a group of its own.
    alone = -1 - ops.range(ops.shape(positions)[1])
    groups = ops.where(used & ~stays_put, _units(rows, selection, options.granularity), alone)

    # Sorting by group lists the slots in order, and sorting by group plus noise lists them
    # shuffled. The noise is too small to reach the next group, and float64 avoids ties.
    noise = uniform(positions, seeds[1], host, "float64") / 2
    in_order = ops.argsort(groups)
    shuffled = ops.argsort(ops.cast(groups, "float64") + noise)
    return gather(positions, gather(shuffled, ops.argsort(in_order))), stays_put


def _units(rows: Rows, selection: Selection, granularity: str) -> Array:
    """Numbers the unit that each slot's token may not leave (paper, section 6.2)."""
    if granularity == "ngram":
        return selection.ngrams
    units = rows.get("document_ids", rows["input_mask"])
    if granularity != "none":
        units = units + arrays.of(units).cumsum(rows[f"{granularity}_starts"])
    return gather(units, selection.positions)


def move(rows: Rows, positions: Array, labels: Array, used: Array) -> dict[str, Array]:
    """Moves the token at each of `positions` to its label, and adds the features to predict."""
    tokens = gather(rows["input_ids"], positions)
    return {
        **rows,
        "input_ids": scatter(rows["input_ids"], labels, used, tokens),
        "perlm_positions": positions,
        "perlm_labels": labels,
        "perlm_weights": arrays.of(used).cast(used, "float32"),
    }


# Operations on rows.


def gather(values: Array, indices: Array) -> Array:
    """`values[b, indices[b, k]]` for each row b."""
    return arrays.of(values, indices).gather(values, indices)


def scatter(values: Array, positions: Array, used: Array, new: Array) -> Array:
    """Writes `new` [B, K] into `values` [B, N] at the `positions` of the `used` slots."""
    return arrays.of(values, positions, used, new).scatter(values, positions, used, new)


def uniform(like: Array, seed: Array, host: Host, dtype: str = "float32") -> Array:
    """Random numbers in the shape of `like`. A row's numbers do not depend on the host count."""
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
