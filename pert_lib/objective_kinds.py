"""A row for each pre-training objective: its records, its heads' names and its defaults.

The losses themselves are in objectives.py. No framework is imported here, since making records
needs these rows and no model. No other file asks for an objective by name.
"""

import dataclasses
from collections.abc import Collection, Mapping

import numpy as np

from permutation import SELECTION_RATE

INPUTS = ("input_ids", "input_mask", "segment_ids")
EXTRA_SCOPE = "cls/extra"  # The weight-name prefix of heads that a user's objective adds.
NEXT_SENTENCE_LABELS = "next_sentence_labels"
_BOUNDARIES = ("word_starts", "sentence_starts")  # They let a record be permuted afresh.
OPTIONAL_FEATURES = (*_BOUNDARIES, "document_ids", NEXT_SENTENCE_LABELS)


@dataclasses.dataclass(frozen=True)
class ObjectiveKind:
    name: str
    scopes: tuple[str, ...]  # The prefixes of its heads' weight names, in checkpoints and exports.
    # The features of a record that say where to predict, what, and which slots are used.
    positions: str
    labels: str
    weights: str
    permutes: bool = False  # If not, the selected tokens are masked.
    selects_ngrams: bool = True  # If not, it selects single word pieces, as the original BERT does.
    next_sentence: bool = False
    # The default `max_predictions_per_seq`. If None, it is as many as a full record needs.
    usual_predictions: int | None = None
    weight_decay_rate: float = 0.01
    adam_bias_correction: bool = False
    # The settings that only this objective has, and the value at which each is off.
    model_variants: Mapping[str, object] = dataclasses.field(default_factory=dict)
    data_variants: Mapping[str, object] = dataclasses.field(default_factory=dict)

    @property
    def targets(self) -> tuple[str, str, str]:
        return self.positions, self.labels, self.weights

    def predictions_for(self, length: int, rate: float = SELECTION_RATE) -> int:
        return self.usual_predictions or max(1, int(length * rate))

    def record_lengths(self, length: int, predictions: int, packed: bool) -> dict[str, int]:
        """The length of each feature of a record."""
        by_position = (*INPUTS, *_BOUNDARIES * self.permutes, *["document_ids"] * packed)
        lengths = dict.fromkeys(by_position, length) | dict.fromkeys(self.targets, predictions)
        return dict(
            sorted((lengths | {NEXT_SENTENCE_LABELS: 1} if self.next_sentence else lengths).items())
        )


_PERLM = ObjectiveKind(
    "perlm",
    scopes=("cls/perlm", "cls/predictions"),
    positions="perlm_positions",
    labels="perlm_labels",
    weights="perlm_weights",
    permutes=True,
    weight_decay_rate=0.1,
    adam_bias_correction=True,
    model_variants={
        "prediction_space": "local",
        "full_prediction": False,
        "vocab_warmup_steps": 0,
        "mask_rate": 0.0,
        "position_loss_weight": 1.0,
    },
    data_variants={"dynamic_permutation": False, "initial_selection_rate": None},
)
# The paper's baseline: it selects n-grams as PerLM does, but masks them.
_MLM_ALONE = ObjectiveKind(
    "mlm_no_nsp",
    scopes=("cls/predictions",),
    positions="masked_lm_positions",
    labels="masked_lm_ids",
    weights="masked_lm_weights",
)
_BERT = dataclasses.replace(
    _MLM_ALONE,
    name="mlm",
    scopes=("cls/predictions", "cls/seq_relationship"),
    selects_ngrams=False,
    next_sentence=True,
    usual_predictions=20,
)

OBJECTIVES = {objective.name: objective for objective in (_PERLM, _BERT, _MLM_ALONE)}
DEFAULT = _PERLM
MASKED_TARGETS = _MLM_ALONE.targets  # PerLM's batches have them too, under `mask_rate`.
SCOPES = tuple(dict.fromkeys(scope for x in OBJECTIVES.values() for scope in x.scopes))
VARIANTS = {
    name: off
    for x in OBJECTIVES.values()
    for name, off in {**x.model_variants, **x.data_variants}.items()
}


def of_features(names: Collection[str]) -> ObjectiveKind | None:
    """The first objective that records with these features can serve."""
    for objective in OBJECTIVES.values():
        needed = (*INPUTS, *objective.targets, *[NEXT_SENTENCE_LABELS] * objective.next_sentence)
        if all(name in names for name in needed):
            return objective
    return None


def has_trained_token_head(arrays: Mapping[str, np.ndarray]) -> bool:
    """Whether the masked LM head was trained. A run that never used it saves a bias of zero."""
    return bool(np.any(arrays.get("cls/predictions/output_bias", 0)))
