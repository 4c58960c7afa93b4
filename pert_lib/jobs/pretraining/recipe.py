"""Chooses the settings that the user left out. docs/reference/pretraining.md says why."""

import dataclasses
import enum
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from permutation import SELECTION_RATE
from pert_config import BertConfig
from pert_lib import objective_kinds
from pert_lib.settings.pretraining import PretrainingSettings as Settings

_LOSSES = ("prediction_space", "full_prediction", "vocab_warmup_steps", "mask_rate")
_OF_PERMUTING = ("permutation_granularity", "ngram_shares", "stay_put_prob")
_OF_TRAINING = (
    *objective_kinds.DEFAULT.model_variants, "dynamic_permutation", *_OF_PERMUTING,
    "train_batch_size", "learning_rate", "num_train_steps", "num_warmup_steps",
    "weight_decay_rate", "adam_bias_correction", "random_seed", "sinusoidal_init",
    "query_key_init_gain", "local_attention_init", "cooccurrence_init", "decay_proportion",
    "initial_selection_rate", "optimizer",
)  # fmt: skip
# These decide which records a text is made into.
OF_TEXT = (
    "objective",
    "max_seq_length",
    "max_predictions_per_seq",
    "eval_fraction",
    *_OF_PERMUTING,
)

_TINY_WIDTH, _TINY_DEPTH = 128, 2  # The model on which the rates were measured.
_TOKENS_PER_STEP = 2048
_LARGE_TEXT_TOKENS = 10_000_000
_MOST_STEPS = 100_000
_EVALUATIONS = 5
_DECAY_PROPORTION = 0.4
_INITIAL_SELECTION_RATE = 0.3
_MOST_COST_OF_MUON = 0.05  # As a share of a step's matrix products.
_HELD_OUT_BYTES, _FEWEST_BYTES_TO_DIVIDE = 200_000, 20_000


class Start(enum.Enum):
    RANDOM = "random weights"
    TRAINED = "a pre-trained model"
    NO_TOKEN_HEAD = "a model without a trained token head"

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray] | None) -> "Start":
        if arrays is None:
            return cls.RANDOM
        return cls.TRAINED if objective_kinds.has_trained_token_head(arrays) else cls.NO_TOKEN_HEAD


@dataclasses.dataclass(frozen=True)
class DataSummary:
    rows: int  # The number of records in one copy of the text.
    copies: int = 1
    is_text: bool = False
    can_permute: bool = False  # The records say where words begin, and their rule is known.
    must_permute: bool = False  # The user asks for another permutation than the records have.
    is_foreign: bool = False  # Another program made the records, with a permutation of its own.
    selection_rate: float = SELECTION_RATE
    can_mask: bool = True  # The vocabulary is known, and has [MASK].


def resumed(settings: Settings, saved: Mapping[str, Any]) -> Settings:
    """Restores the recipe that a run began with. A setting it did not save gets its default."""
    return settings.choosing(
        {name: saved.get(name, getattr(Settings, name)) for name in _OF_TRAINING}
    )


def as_trained(settings: Settings, saved: Mapping[str, Any], names: tuple[str, ...]) -> Settings:
    return settings.choosing({name: saved[name] for name in names if name in saved})


def to_save(settings: Settings, is_text: bool) -> dict[str, Any]:
    values = {name: getattr(settings, name) for name in (*_OF_TRAINING, *OF_TEXT * is_text)}
    return {name: x for name, x in values.items() if x is not None}


def for_text(settings: Settings, config: BertConfig, start: Start, size: int) -> Settings:
    """Chooses the objective, record length and held-out share for a text of `size` bytes."""
    is_small_and_new = start is Start.RANDOM and config.hidden_size <= 2 * _TINY_WIDTH
    share = min(max(_HELD_OUT_BYTES / max(size, 1), 0.001), 0.05)
    sets_aside = size >= _FEWEST_BYTES_TO_DIVIDE and not settings.eval_file
    chosen = {
        "objective": objective_kinds.DEFAULT.name,
        "max_seq_length": min(64 if is_small_and_new else 128, config.max_position_embeddings),
        "eval_fraction": _rounded(share) if sets_aside else 0.0,
    }
    return settings.choosing(chosen)


def is_chosen_for(settings: Settings, data: DataSummary) -> bool:
    """Whether this run gets a chosen recipe. MLM on ready-made records keeps BERT's defaults."""
    return objective_kinds.OBJECTIVES[settings.objective or ""].permutes or data.is_text


def for_training(
    settings: Settings, config: BertConfig, start: Start, data: DataSummary, replicas: int
) -> Settings:
    """Chooses the training settings. `settings` must already have the objective and the length."""
    if not is_chosen_for(settings, data):
        outlasts = settings.num_warmup_steps >= settings.num_train_steps
        return settings.choosing(
            {"num_warmup_steps": settings.num_train_steps // 10} if outlasts else {}
        )

    length, parts = settings.max_seq_length or 0, replicas * settings.gradient_accumulation_steps
    rows = max(_TOKENS_PER_STEP // length, 32 if data.rows * length > _LARGE_TEXT_TOKENS else 16)
    settings = settings.choosing({"train_batch_size": math.ceil(rows / parts) * parts})
    steps_per_pass = data.rows / settings.train_batch_size
    settings = settings.choosing({"num_train_steps": _steps(start, steps_per_pass)})

    steps, is_random = settings.num_train_steps, start is Start.RANDOM
    if is_random:
        settings = _with_initialization(settings, config)
    narrowness = _TINY_WIDTH / config.hidden_size
    depth = max(config.num_hidden_layers / _TINY_DEPTH, 1)
    rate = (1.5e-3 if is_random else 1e-3) * min(narrowness, 1) / depth**0.25
    if settings.local_attention_init:
        # Ten times the usual batch did best with twice the rate. No larger batch was measured.
        batch_ratio = settings.train_batch_size * length / _TOKENS_PER_STEP
        rate *= min(max(batch_ratio, 1) ** 0.3, 2)
    chosen: dict[str, Any] = {
        "learning_rate": _rounded(rate),
        "num_warmup_steps": int(steps * (min(depth / 80, 0.1) if is_random else 0.1)),
        "weight_decay_rate": 0.1 if is_random else 0.01,
        "adam_bias_correction": True,
    }
    settings = settings.choosing(chosen)
    if is_random and not settings.has_preset:
        settings = _with_faster_optimizer(settings, config, replicas)
    if objective_kinds.OBJECTIVES[settings.objective or ""].permutes:
        repeats = data.is_text or steps > steps_per_pass * data.copies
        settings = _with_permuting(settings, start, data, repeats)
        settings = _with_losses(settings, start, data.can_mask)
    return settings


def can_start_local(config: BertConfig) -> bool:
    """Whether `local_attention_init` has room: a head must hold 4 sines and 4 cosines or more."""
    width = config.hidden_size
    return config.embedding_width == width >= 32 and width // config.num_attention_heads >= 8


def for_watching(settings: Settings, is_text: bool, has_held_out: bool) -> Settings:
    """Turns on periodic evaluation for a run on text with a dev set, and for early stopping."""
    if not (settings.early_stopping_patience or (is_text and has_held_out)):
        return settings
    count = _EVALUATIONS * (4 if settings.early_stopping_patience else 1)
    every = min(math.ceil(settings.num_train_steps / count), settings.save_checkpoints_steps)
    return settings.evaluating_every(every).choosing({"keep_best_checkpoint": True})


def _steps(start: Start, steps_per_pass: float) -> int:
    if start is Start.RANDOM:
        steps = max(10 * steps_per_pass, min(8000, 100 * steps_per_pass))
    else:
        steps = max(4 * steps_per_pass, min(1000, 10 * steps_per_pass))
    return int(_rounded(min(max(steps, 10), _MOST_STEPS)))


def _with_initialization(settings: Settings, config: BertConfig) -> Settings:
    """Chooses local attention and co-occurrence vectors, unless a flag names the other way."""
    if not any(map(settings.is_decided, ("sinusoidal_init", "query_key_init_gain"))):
        best = {"local_attention_init": can_start_local(config), "cooccurrence_init": True}
        settings = settings.choosing(best)
    if settings.local_attention_init:
        return settings
    # An attention head's score for a token's own position grows with the model's width, so a wider
    # model gets a smaller gain.
    gain = _rounded(4 * (_TINY_WIDTH / config.hidden_size) ** 0.5)
    return settings.choosing({"sinusoidal_init": True, "query_key_init_gain": gain})


def _with_faster_optimizer(settings: Settings, config: BertConfig, replicas: int) -> Settings:
    """Chooses a learning rate that stays flat for long, and Muon where it is cheap."""
    # Muon costs about 4 * width / tokens of a step. Each replica repeats all of that work.
    tokens = settings.train_batch_size * (settings.max_seq_length or 0) / replicas
    is_cheap = 4 * config.hidden_size / tokens <= _MOST_COST_OF_MUON
    return settings.choosing(
        {"decay_proportion": _DECAY_PROPORTION, "optimizer": "muon" if is_cheap else "adam"}
    )


def _with_permuting(settings: Settings, start: Start, data: DataSummary, repeats: bool) -> Settings:
    """Permutes afresh if the run `repeats` its records, or to select more tokens at first."""
    has_own_selection = (
        settings.has_preset
        or settings.permutation_rule
        or data.selection_rate != SELECTION_RATE
        or "max_predictions_per_seq" in settings.given
    )
    selects_more = start is Start.RANDOM and not has_own_selection
    is_wanted = data.must_permute or ((repeats or selects_more) and not data.is_foreign)
    settings = settings.choosing({"dynamic_permutation": data.can_permute and is_wanted})
    if selects_more and settings.dynamic_permutation:
        return settings.choosing({"initial_selection_rate": _INITIAL_SELECTION_RATE})
    return settings


def _with_losses(settings: Settings, start: Start, can_mask: bool) -> Settings:
    """Adds a token prediction loss, unless the user has chosen the losses.

    With the position loss alone, a trained model forgets what it knew, and a new one learns
    nothing unless it has both `local_attention_init` and `cooccurrence_init`.
    """
    if not any(map(settings.is_decided, _LOSSES)):
        if start is Start.RANDOM:
            if settings.local_attention_init and settings.cooccurrence_init:
                return settings
            return settings.choosing({"vocab_warmup_steps": settings.num_train_steps // 4})
        settings = settings.choosing(
            {"mask_rate": 0.15} if can_mask else {"prediction_space": "both"}
        )
    is_beside_masks = settings.mask_rate and start is not Start.RANDOM
    return settings.choosing({"position_loss_weight": 0.3} if is_beside_masks else {})


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
