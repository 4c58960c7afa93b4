"""Reconciles the permutation that settings ask for with the one that records were made with."""

from typing import Any

import permutation
from pert_lib import user_code
from pert_lib.data.examples.permuter import Permuter
from pert_lib.data.records.inspection import RecordSet
from pert_lib.data.records.stream import SelectionSchedule
from pert_lib.messages import UserError
from pert_lib.settings.permuting import PAPERS
from pert_lib.settings.pretraining import PretrainingSettings


def is_possible(settings: PretrainingSettings, records: RecordSet) -> bool:
    """Whether the records can be permuted afresh, in the way that the user expects."""
    return "word_starts" in records.layout.lengths and _has_rule(settings, records)


def require_possible(settings: PretrainingSettings, records: RecordSet) -> None:
    if "word_starts" not in records.layout.lengths:
        raise UserError("`dynamic_permutation` needs records with word_starts.")
    require_rule(settings, records, "permute them afresh")


def require_rule(settings: PretrainingSettings, records: RecordSet, purpose: str) -> None:
    if not _has_rule(settings, records):
        raise UserError(
            f"The records were made with a `permutation_rule`. To {purpose}, pass it again, or "
            "pass an empty `permutation_rule=` for the paper's shuffle."
        )


def _has_rule(settings: PretrainingSettings, records: RecordSet) -> bool:
    """Records note that a user's rule made them, but only a rule that is named is ever loaded."""
    return settings.is_given("permutation_rule") or not records.recorded("permutation_rule")


def filled_from(settings: PretrainingSettings, records: RecordSet) -> PretrainingSettings:
    """Fills in what the user left out of the permutation, from how the records were made."""
    shares = records.recorded("ngram_shares")
    made_with = {"ngram_shares": shares and ",".join(map(str, shares))}
    if records.layout.kind.permutes:
        made_with |= {x: records.recorded(x) for x in ("permutation_granularity", "stay_put_prob")}
    return settings.filling({name: x for name, x in made_with.items() if x is not None})


def differences(settings: PretrainingSettings, records: RecordSet) -> dict[str, Any]:
    """The permutation settings that differ from the records', each with the records' value."""
    asked = settings.permutation_values()
    if settings.permutation_rule:
        asked["permutation_rule"] = user_code.digest(settings.permutation_rule)
    made_with = {name: records.recorded(name, papers) for name, papers in PAPERS.items()}
    made_with["ngram_shares"] = tuple(made_with["ngram_shares"])
    found = {name: made_with[name] for name in asked if asked[name] != made_with[name]}
    if "permutation_rule" in found:
        found["permutation_rule"] = "another rule" if made_with["permutation_rule"] else "none"
    return found


def permuter_for(settings: PretrainingSettings, records: RecordSet) -> Permuter:
    values = PAPERS | settings.permutation_values()
    options = permutation.Options(
        rate=records.recorded("masked_lm_prob", permutation.SELECTION_RATE),
        granularity=values["permutation_granularity"],
        ngram_shares=values["ngram_shares"],
        stay_put_prob=values["stay_put_prob"],
    )
    return Permuter(options, values["permutation_rule"])


def selection_schedule(settings: PretrainingSettings) -> SelectionSchedule | None:
    if not (rate := settings.initial_selection_rate):
        return None
    return SelectionSchedule(rate, settings.num_train_steps, settings.training_slots)


def for_scoring(
    settings: PretrainingSettings, training: RecordSet, scored: RecordSet
) -> Permuter | None:
    """Where flags override the records' permutation, the scores must be of that one too."""
    if not (differences(settings, training) and differences(settings, scored)):
        return None
    require_possible(settings, scored)
    return permuter_for(settings, scored)
