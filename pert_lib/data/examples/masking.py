"""The masked language model's input: BERT's own, and the baseline that selects as PerLM does."""

from pert_lib.data.examples import arrays, permutation
from pert_lib.data.examples.arrays import Array
from pert_lib.data.examples.permutation import Rows, Selection

# BERT's shares, as cuts in one draw from 0 to 1: 80% of the selected tokens become [MASK], 10% a
# random token, and 10% stay. Other text has no [MASK], so the model must attend to every token.
_MASKED_BELOW, _REPLACED_BELOW = 0.8, 0.9


def mask(
    rows: Rows,
    slots: int,
    rate: float,
    use_ngrams: bool,
    mask_id: int,
    vocab_size: int,
    seed: Array,
) -> tuple[dict[str, Array], Selection, Array]:
    """Returns the masked rows, the selection, and the slots left unchanged on purpose."""
    ops = arrays.of(rows["input_mask"], seed)
    seeds = ops.split(seed, 4)
    if use_ngrams:
        budget = permutation.token_budget(rows, rate, seeds[0])
        selection = permutation.select(rows, budget, slots, seeds[1])
    else:
        # BERT counts the special tokens too, rounds in float64, and always predicts something.
        lengths = ops.cast(ops.count(rows["input_mask"] > 0), "float64")
        budget = ops.maximum(ops.cast(ops.round(lengths * rate), "int32"), 1)
        selection = permutation.select(rows, budget, slots, seeds[1], shares=(1.0,))

    positions, used = selection.positions, selection.used
    originals = ops.pick(rows["input_ids"], positions)
    draws = ops.uniform(ops.shape(positions), seeds[2], "float32")
    random_ids = ops.integers(ops.shape(positions), seeds[3], vocab_size)
    stays = draws >= _REPLACED_BELOW
    shown = ops.where(draws < _MASKED_BELOW, mask_id, ops.where(stays, originals, random_ids))
    masked = {name: rows[name] for name in rows if not name.endswith("_starts")} | {
        "input_ids": ops.put(rows["input_ids"], positions, used, shown),
        "masked_lm_positions": positions,
        "masked_lm_ids": ops.where(used, originals, 0),
        "masked_lm_weights": ops.cast(used, "float32"),
    }
    return masked, selection, used & stays
