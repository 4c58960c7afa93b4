"""Chooses the fine-tuning settings that the user left out. See docs/reference/finetuning.md."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pert_config import BertConfig
from pert_lib.tasks.settings import TaskSettings as Settings
from pert_lib.tasks.task import TrainingDefaults
from pert_lib.training.wind_down import Goal

_TINY_WIDTH, _TINY_DEPTH, _TINY_RATE = 128, 2, 4e-4
_USUAL_LENGTH, _LONGEST = 128, 512
_MOST_EPOCHS = 20
_USUAL_BATCH, _SMALLEST_BATCH, _FEWEST_UPDATES = 32, 8, 300
_EVALUATIONS = 5
# A model has learnt its rows when its loss is this share of that of a model that reads no text.
_LEARNT_SHARE = 0.01
_FEWEST_EPOCHS = 3
_RATE_FOR_A_HEAD_ALONE = 5e-3
LENGTHS = ("num_train_steps", "num_train_epochs")
# A run saves its weights only after a step, so a model that needs no training takes one at rate 0.
IDLE: dict[str, Any] = {"learning_rate": 0.0, "num_train_steps": 1}


def settled(settings: Settings, run: Mapping[str, Any], is_resumed: bool) -> Settings:
    """Decides `recipe`. A resumed `run` keeps its saved choices, or BERT's if it saved none."""
    if is_resumed:
        began = run.get("chosen", {})
        if any(map(settings.is_given, LENGTHS)):  # Saved steps would override given epochs.
            began = {k: x for k, x in began.items() if k not in (*LENGTHS, "target_loss")}
        settings = settings.choosing({"recipe": "chosen" if began else "bert", **began})
    settings = settings.choosing({"recipe": "bert" if settings.is_berts_command else "chosen"})
    if settings.asks_for_best:
        settings = dataclasses.replace(settings, keep_best_checkpoint=True)
    return settings


def to_save(settings: Settings) -> dict[str, Any]:
    """The whole recipe, given or chosen, so that a resumed run needs none of its flags."""
    names = (
        "learning_rate", "adam_bias_correction", "train_batch_size", "gradient_accumulation_steps",
        "eval_every_steps", "keep_best_checkpoint",
        *filter(settings.is_decided, (*LENGTHS, "target_loss", "freeze_layers")),
    )  # fmt: skip
    return {name: getattr(settings, name) for name in names}


def dropped_at_end(settings: Settings, resumed: Mapping[str, Any] | None) -> list[str]:
    """What a finished run does without. A `resumed` run drops no more than it began with.

    Earlier checkpoints serve only to resume from. Adam's moments, which are two thirds of the last
    one, serve only to make the run longer, as a user who set its length may want to.
    """
    asks = ("keep_checkpoint_max", "keep_checkpoint_every_steps", "save_checkpoints_steps")
    if settings.recipe != "chosen" or any(map(settings.is_given, asks)):
        return []
    parts = ["earlier_checkpoints", *["optimizer"] * (not any(map(settings.is_given, LENGTHS)))]
    return [x for x in parts if resumed is None or x in resumed.get("dropped_at_end", ())]


def length_for(sizes: Sequence[int], config: BertConfig) -> int:
    """A `max_seq_length` that fits 95% of the texts. Longer texts are read in windows."""
    wanted = 64 * math.ceil(np.quantile(sizes, 0.95) / 64)
    return min(max(wanted, _USUAL_LENGTH), _LONGEST, config.max_position_embeddings)


def for_frozen_encoder(settings: Settings, is_head_fitted: bool) -> Settings:
    """A fitted head is final. Any other is trained at a rate that would wreck an encoder."""
    if is_head_fitted and not any(map(settings.is_decided, ("learning_rate", *LENGTHS))):
        return settings.choosing(IDLE | {"keep_best_checkpoint": False})
    if is_head_fitted or settings.is_decided("learning_rate"):
        return settings
    return settings.choosing(
        {"learning_rate": _RATE_FOR_A_HEAD_ALONE, "adam_bias_correction": True}
    )


def until_learnt(settings: Settings, prior_loss: float) -> Settings:
    """Lets the training loss end a run whose length is left to the recipe."""
    if any(map(settings.is_decided, LENGTHS)):
        return settings
    return settings.choosing({"target_loss": float(f"{_LEARNT_SHARE * prior_loss:.2g}")})


def goal(settings: Settings, rows: int, warmup_steps: int) -> Goal | None:
    """When a run on `rows` examples begins to wind down, which takes it to twice that step."""
    earliest = math.ceil(_FEWEST_EPOCHS / 2 * rows / settings.train_batch_size)
    return Goal(settings.target_loss, max(earliest, warmup_steps)) if settings.target_loss else None


def for_training(
    settings: Settings,
    config: BertConfig,
    defaults: TrainingDefaults,
    rows: int,
    length: int,
    replicas: int,
) -> Settings:
    """Chooses the learning rate, the batch size and the number of steps.

    An epoch has `rows` examples, of at most `length` tokens each.
    """
    narrowness = min(_TINY_WIDTH / config.hidden_size, 1)
    # A rate that the user gives gets no bias correction, so that it means what it does in BERT.
    if not settings.is_decided("learning_rate"):
        depth = max(config.num_hidden_layers / _TINY_DEPTH, 1)
        factor = defaults.wide_rate + (defaults.rate - defaults.wide_rate) * narrowness
        rate = _TINY_RATE * narrowness / depth**0.25 * factor
        settings = settings.choosing(
            {"learning_rate": float(f"{rate:.1g}"), "adam_bias_correction": True}
        )
    parts = replicas * settings.gradient_accumulation_steps
    if not settings.is_decided("train_batch_size") and narrowness < 0.5 and length > _USUAL_LENGTH:
        # Split each batch, so that long texts take no more memory than BERT's default length.
        settings = settings.choosing({"gradient_accumulation_steps": 2 if length <= 256 else 4})
        parts = replicas * settings.gradient_accumulation_steps
    fewest = min(defaults.fewest_steps * narrowness**0.5 * _USUAL_BATCH, _MOST_EPOCHS * rows)
    total, size = max(defaults.epochs * rows, fewest), _USUAL_BATCH  # Rows in the whole run.
    is_free = narrowness < 1 and not any(map(settings.is_decided, LENGTHS))
    # A wide model has a low learning rate, so it needs many updates. Smaller batches give more
    # updates for little more time.
    while is_free and size > _SMALLEST_BATCH and total / size < _FEWEST_UPDATES:
        size //= 2
    is_chosen = not settings.is_decided("train_batch_size")
    settings = settings.choosing({"train_batch_size": math.ceil(size / parts) * parts})
    if settings.is_decided("num_train_epochs"):
        return settings
    steps = total / settings.train_batch_size
    if not is_chosen:
        steps = max(
            steps, min(fewest / _USUAL_BATCH, _MOST_EPOCHS * rows / settings.train_batch_size)
        )
    return settings.choosing({"num_train_steps": math.ceil(steps)})


def for_watching(settings: Settings, steps: int) -> Settings:
    """Chooses how often to evaluate, and to keep the best checkpoint, for a run with a dev set.

    Early stopping is left alone, since the driver evaluates once an epoch for it.
    """
    settings = settings.choosing({"keep_best_checkpoint": True})
    if settings.early_stopping_patience or not settings.keep_best_checkpoint:
        return settings
    return settings.evaluating_every(math.ceil(steps / _EVALUATIONS))
