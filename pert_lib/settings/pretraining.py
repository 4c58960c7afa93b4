"""The settings of pre-training."""

import dataclasses
from typing import ClassVar

from pert_lib.fields import (
    for_devices,
    for_evaluation,
    for_model,
    for_objective,
    for_training,
    setting,
)
from pert_lib.hardware import MACHINES
from pert_lib.objective_kinds import OBJECTIVES
from pert_lib.settings.common import CorpusSettings, TrainingSettings
from pert_lib.settings.permuting import PermutationSettings


@dataclasses.dataclass(frozen=True)
class PretrainingSettings(PermutationSettings, CorpusSettings, TrainingSettings):
    SCRIPT: ClassVar = "run_pretraining"
    # If left out, these are chosen from the model and the data. Their declared defaults apply to
    # MLM on ready-made records, as in the original BERT.
    CHOSEN: ClassVar = (
        "max_seq_length", "eval_fraction", "train_batch_size", "learning_rate", "num_train_steps",
        "num_warmup_steps", "weight_decay_rate", "adam_bias_correction", "prediction_space",
        "mask_rate", "position_loss_weight", "vocab_warmup_steps", "dynamic_permutation",
        "sinusoidal_init", "query_key_init_gain", "eval_every_steps", "keep_best_checkpoint",
        "keep_checkpoint_max", "local_attention_init", "cooccurrence_init", "decay_proportion",
        "initial_selection_rate", "optimizer", "precision",
    )  # fmt: skip

    output_dir: str = setting(
        None, "Where checkpoints and results go.", required=True, unless="plan_for"
    )
    input_file: str = setting(
        None,
        "Text, or TFRecords: paths or patterns, with commas.",
        required=True,
        unless="plan_for",
    )
    eval_file: str | None = setting(None, "Held-out text or TFRecords.")
    eval_fraction: float | None = setting(
        None, "The share of a text to set aside, where there is no `eval_file`.", low=0, high=0.5
    )
    objective: str | None = for_objective(
        None, "Default: the records', or perlm.", choices=tuple(OBJECTIVES)
    )
    objective_class: str | None = for_objective(
        None, "Your own subclass of objectives.PerLM or objectives.MaskedLM, as file.py:Class."
    )
    max_seq_length: int | None = setting(None, "Tokens per record. Records fix it.", low=1)
    max_predictions_per_seq: int | None = setting(
        None, "Most tokens selected per record. Default: the records', or 15% of the length.", low=1
    )
    num_train_steps: int = for_training(100000, "Updates in all.", low=1)
    num_warmup_steps: int = for_training(10000, "Updates over which the rate rises.", low=0)
    decay_proportion: float = for_training(
        1.0,
        "The rate falls to 0 over this last share of the steps. BERT's is 1.",
        low=0.001,
        high=1,
    )
    optimizer: str = for_training(
        "adam", "With muon, Adam updates all but the layers' matrices.", choices=("adam", "muon")
    )
    discard_sentence_embedding: bool = for_training(
        False, "Start from a sentence model, although pre-training spoils its embeddings."
    )
    max_eval_steps: int = for_evaluation(100, "Most evaluation batches. 0: every record.", low=0)
    prediction_space: str = for_objective(
        "local", "PerLM predicts positions, tokens or both.", choices=("local", "global", "both")
    )
    mask_rate: float = for_objective(
        0.0, "PerLM also masks and predicts this share of the tokens.", low=0, high=0.5
    )
    position_loss_weight: float = for_objective(
        1.0, "What PerLM's own loss is multiplied by.", low=0
    )
    full_prediction: bool = for_objective(
        False, "PerLM predicts at every position, selected or not."
    )
    vocab_warmup_steps: int = for_training(
        0, "PerLM also predicts tokens for these first steps.", low=0
    )
    local_attention_init: bool = for_model(
        False, "From scratch, start each attention head on a token nearby.", training_only=True
    )
    cooccurrence_init: bool = for_model(
        False,
        "From scratch, start the word embeddings from counts of each token's neighbours.",
        training_only=True,
    )
    sinusoidal_init: bool = for_model(
        False, "From scratch, start the position embeddings as waves.", training_only=True
    )
    query_key_init_gain: float = for_model(
        0.0,
        "From scratch, start keys equal to queries, both this many times larger. 0: off.",
        low=0,
        training_only=True,
    )
    dynamic_permutation: bool = for_training(
        False, "Permute each record afresh whenever it is read."
    )
    initial_selection_rate: float | None = for_training(
        None,
        "The share of tokens that PerLM selects at first. It falls to the records' by the end.",
        low=0.001,
        high=1,
    )
    plan_for: str | None = for_devices(
        None,
        "In place of training, say whether the run fits this TPU, and the least time it takes.",
        choices=tuple(MACHINES),
    )

    @property
    def training_slots(self) -> int:
        """The predictions that a training row has room for. A record may have room for fewer."""
        at_first = int((self.initial_selection_rate or 0) * (self.max_seq_length or 0))
        return max(at_first, self.max_predictions_per_seq or 0)

    @property
    def keras_backend(self) -> str | None:
        """None under `plan_for`, which compiles the model in another process."""
        return None if self.plan_for else self.backend
