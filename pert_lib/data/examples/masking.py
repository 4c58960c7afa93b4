"""Masks input tokens: for BERT's MLM, for MLM with PerLM's n-gram selection, and beside PerLM."""

import dataclasses
from collections.abc import Sequence

import permutation
from permutation import Rows, Selection
from pert_lib import arrays
from pert_lib.arrays import Array
from pert_lib.arrays.hosts import ONLY_HOST, Host

# BERT's 80/10/10 rule, as thresholds on one uniform draw: 80% of the selected tokens become [MASK],
# 10% become a random token, and 10% stay. Downstream text has no [MASK], so the model must learn to
# attend to every token.
_MASKED_BELOW, _REPLACED_BELOW = 0.8, 0.9


def mask(
    rows: Rows,
    slots: int,
    rate: float,
    ngram_shares: Sequence[float] | None,
    mask_id: int,
    vocab_size: int,
    seed: Array,
) -> tuple[dict[str, Array], Selection, Array]:
    """Returns the masked rows, the selection, and a mask of the slots left unchanged on purpose.

    With `ngram_shares`, tokens are selected in n-grams as in PerLM. Without, they are selected as
    in BERT.
    """
    ops = arrays.of(rows["input_mask"], seed)
    seeds = ops.split(seed, 4)
    if ngram_shares:
        budget = permutation.token_budget(rows, rate, seeds[0])
        selection = permutation.select(rows, budget, slots, seeds[1], ngram_shares)
    else:
        # BERT counts the special tokens too, rounds in float64, and always predicts something.
        lengths = ops.cast(ops.count(rows["input_mask"] > 0), "float64")
        budget = ops.maximum(ops.cast(ops.round(lengths * rate), "int32"), 1)
        selection = permutation.select(rows, budget, slots, seeds[1], shares=(1.0,))

    positions, used = selection.positions, selection.used
    draws = ops.uniform(ops.shape(positions), seeds[2], "float32")
    random_ids = ops.integers(ops.shape(positions), seeds[3], vocab_size)
    masked = _corrupt(rows, positions, used, draws, mask_id, random_ids)
    return masked, selection, used & (draws >= _REPLACED_BELOW)


@dataclasses.dataclass(frozen=True)
class AddedMasks:
    """Adds MLM to permuted rows, by masking single tokens that the permutation did not select."""

    rate: float
    slots: int
    mask_id: int
    vocab_size: int

    def apply(self, rows: Rows, seed: Array, host: Host = ONLY_HOST) -> dict[str, Array]:
        ops = arrays.of(rows["input_mask"], seed)
        seeds = ops.split(seed, 4)
        selected = rows["perlm_positions"]
        is_free = ops.scatter(
            permutation.is_text(rows), selected, rows["perlm_weights"] > 0, selected < 0
        )
        priority = ops.where(is_free, permutation.uniform(is_free, seeds[0], host), -1.0)
        positions = ops.smallest(-priority, self.slots)  # [B, K]
        budget = permutation.token_budget(rows, self.rate, seeds[1], host)[:, None]
        used = (ops.range(self.slots) < budget) & ops.gather(is_free, positions)
        draws, shares = (permutation.uniform(positions, seeds[n], host) for n in (2, 3))
        random_ids = ops.cast(shares * self.vocab_size, "int32")
        return _corrupt(rows, ops.where(used, positions, 0), used, draws, self.mask_id, random_ids)


def _corrupt(
    rows: Rows, positions: Array, used: Array, draws: Array, mask_id: int, random_ids: Array
) -> dict[str, Array]:
    ops = arrays.of(positions, draws)
    originals = ops.gather(rows["input_ids"], positions)
    unmasked = ops.where(draws < _REPLACED_BELOW, random_ids, originals)
    shown = ops.where(draws < _MASKED_BELOW, mask_id, unmasked)
    return {name: rows[name] for name in rows if not name.endswith("_starts")} | {
        "input_ids": ops.scatter(rows["input_ids"], positions, used, shown),
        "masked_lm_positions": positions,
        "masked_lm_ids": ops.where(used, originals, 0),
        "masked_lm_weights": ops.cast(used, "float32"),
    }
