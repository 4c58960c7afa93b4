"""The settings that vary the paper's permutation, in making records and in pre-training."""

import dataclasses
import math
from typing import Any

import permutation
from pert_lib import fields
from pert_lib.fields import for_objective
from pert_lib.messages import UserError
from pert_lib.objective_kinds import ObjectiveKind
from pert_lib.settings.base import Settings

GRANULARITIES = ("none", "word", "ngram", "sentence")
# The value of each of these settings in the paper.
PAPERS: dict[str, Any] = {
    "permutation_granularity": "none",
    "ngram_shares": permutation.NGRAM_SHARES,
    "stay_put_prob": permutation.STAY_PUT_PROB,
    "permutation_rule": None,
}


@dataclasses.dataclass(frozen=True)
class PermutationSettings(Settings):
    permutation_granularity: str | None = for_objective(
        None,
        "The unit that a token may not leave. Default: the records', or none.",
        choices=GRANULARITIES,
    )
    ngram_shares: str | None = for_objective(
        None,
        "The shares of the selected n-grams that have 1, 2, 3... words, with commas. Default: the "
        "records', or 40,30,20,10.",
    )
    stay_put_prob: float | None = for_objective(
        None,
        "The share of the selected tokens that stay where they are. Default: the records', or 0.1.",
        low=0,
        high=1,
    )
    permutation_rule: str | None = for_objective(
        None, "Your own way to move the selected tokens, as file.py:function."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        values = self.permutation_values()
        for name in ("permutation_granularity", "stay_put_prob"):
            if self.permutation_rule and self.is_given(name) and values[name] != PAPERS[name]:
                raise UserError(
                    f"`permutation_rule` decides where every token goes, so `{name}` would have no "
                    "effect. Leave it out."
                )

    def permutation_values(self) -> dict[str, Any]:
        """The permutation settings that are not None, with `ngram_shares` scaled to sum to 1."""
        values = {name: getattr(self, name) for name in PAPERS if getattr(self, name) is not None}
        if self.ngram_shares is not None:
            values["ngram_shares"] = _shares_in(self.ngram_shares)
        if self.permutation_rule == "":  # An empty value explicitly asks for no rule.
            values["permutation_rule"] = None
        return values

    def check_permutation_suits(self, kind: ObjectiveKind) -> None:
        for name, value in self.permutation_values().items():
            applies = kind.selects_ngrams if name == "ngram_shares" else kind.permutes
            if not applies and value != PAPERS[name]:
                raise UserError(
                    f"`{name}` needs `objective=perlm`, and has no effect on {kind.name}."
                )


def _shares_in(text: str) -> tuple[float, ...]:
    try:
        shares = [float(item) for item in fields.comma_list(text)]
    except ValueError:
        shares = []
    is_usable = 1e-6 <= sum(shares) < math.inf and min(shares) >= 0
    if not is_usable or len(shares) > permutation.LONGEST_NGRAM:
        raise UserError(
            f"`ngram_shares={text}` must be 1 to {permutation.LONGEST_NGRAM} numbers with commas, "
            "none below 0 and not all 0, as in 40,30,20,10."
        )
    # Rounding the total keeps saved shares, which already sum to 1, from changing when read again.
    total = round(sum(shares), 6)
    return tuple(round(share / total, 9) for share in shares)
