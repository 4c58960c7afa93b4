"""The settings of fine-tuning that every task has."""

import dataclasses
import re
from typing import ClassVar

from pert_lib.fields import for_devices, for_evaluation, for_training, setting
from pert_lib.messages import UserError
from pert_lib.settings.common import TextSettings, TrainingSettings


@dataclasses.dataclass(frozen=True)
class FinetuningSettings(TextSettings, TrainingSettings):
    CHOSEN: ClassVar = (
        "max_seq_length", "learning_rate", "adam_bias_correction", "num_train_epochs",
        "eval_every_steps", "keep_best_checkpoint", "keep_checkpoint_max", "precision",
        "target_loss", "train_batch_size",
    )  # fmt: skip

    recipe: str | None = for_training(
        None,
        "Whether flags that are left out are chosen, or have BERT's defaults. Default: chosen, "
        "except for a preset or a command of the original BERT.",
        choices=("chosen", "bert"),
    )
    data_dir: str | None = setting(None, "A folder with train, dev and test files.")
    train_file: str | None = setting(
        None, "The training file, in place of `data_dir`'s.", training_only=True
    )
    eval_file: str | None = setting(None, "The evaluation file, in place of `data_dir`'s.")
    predict_file: str | None = setting(None, "The file to predict, in place of `data_dir`'s.")
    teacher: str | None = for_training(
        None,
        "A model that labels `unlabelled_file`, for this one to learn from. If it lacks the task's "
        "head, it is first fine-tuned on the training rows.",
    )
    unlabelled_file: str | None = setting(
        None, "Text for `teacher` to label: files or patterns, with commas.", training_only=True
    )
    unlabelled_column: str | None = setting(
        None,
        "The text's column in `unlabelled_file`: a name, or a number from 1. Two for pairs. "
        "Default: as in the training file, or a usual name.",
        training_only=True,
    )
    max_unlabelled_examples: int = setting(
        100_000,
        "Take a fixed random sample of a larger `unlabelled_file`.",
        low=1,
        training_only=True,
    )
    eval_splits: str | None = for_evaluation(
        None, "Splits of `data_dir` to score, with commas: dev,test. name=path names any file."
    )
    do_predict: bool = for_evaluation(False, "Write predictions. `predict_file` implies it.")
    eval_fraction: float = for_evaluation(
        0.1, "With no dev file, the share of the training file to set aside.", low=0, high=0.5
    )
    num_folds: int | None = for_training(
        None,
        "Score by cross-validation in so many folds, and train the final model on all the rows. "
        "0: never. Default: 5 or 3, for a file of under 1,000 rows with no dev file.",
        low=0,
    )
    max_seq_length: int | None = setting(None, "Tokens per example. A model remembers it.", low=8)
    predict_batch_size: int = for_evaluation(8, "Packed rows per prediction step.", low=1)
    num_train_epochs: float = for_training(3.0, "Passes over the training data.", low=0)
    num_train_steps: int | None = for_training(
        None, "Updates, in place of `num_train_epochs`.", low=1
    )
    target_loss: float | None = for_training(
        None,
        "Once the training loss is this low, lower the rate to 0 over as many steps again, and "
        "stop. The run still takes at least three epochs, if it is that long. 0: never.",
        low=0,
    )
    freeze_layers: str | None = for_training(
        None, "Leave the embeddings and so many of the first layers as they are: a number, or all."
    )
    warmup_proportion: float = for_training(
        0.1, "The share of steps with a rising rate.", low=0, high=1
    )
    max_train_examples: int | None = setting(
        None, "Train on a fixed random sample of this size.", low=1, training_only=True
    )
    max_eval_examples: int | None = for_evaluation(
        None, "Score a fixed random sample of this size.", low=1
    )
    jackknife_groups: int | None = for_training(
        None,
        "Also score the dev set without each of this many parts. A comparison sets it, to measure "
        "the dev set's luck.",
        low=2,
    )
    pack_sequences: bool = for_devices(True, "Let short examples share a row, for the same loss.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch("[0-9]{1,9}|all", self.freeze_layers or "0"):
            raise UserError(f"`freeze_layers={self.freeze_layers}` must be a whole number, or all.")
        if self.num_folds == 1:
            raise UserError("`num_folds` must be at least 2, or 0 for no cross-validation.")
        if self.num_folds and (other := self.rules_out_folds):
            raise UserError(
                f"`num_folds` does not go with `{other}`, since cross-validation scores each "
                "training row once, after training. Leave one of them out."
            )
        if bool(self.teacher) != bool(self.unlabelled_file):
            raise UserError(
                "`teacher` and `unlabelled_file` go together: the teacher labels that file's text. "
                "Give both, or neither."
            )

    @property
    def rules_out_folds(self) -> str | None:
        """The name of a setting that needs a dev set in place of cross-validation, or no score."""
        names = (
            "eval_file", "eval_splits", "max_eval_examples", "eval_every_steps", "best_metric",
            "early_stopping_patience", "keep_best_checkpoint", "teacher",
        )  # fmt: skip
        found = [name for name in names if getattr(self, name)]
        if self.num_folds:  # A run's flags.txt names every flag, also those at their defaults.
            found += ["eval_fraction"] * (self.eval_fraction != type(self).eval_fraction)
        else:
            found += ["eval_fraction"] * self.is_given("eval_fraction")
            found += ["do_eval"] * (self.is_given("do_eval") and not self.do_eval)
        return next(iter(found), None)

    @property
    def asks_for_best(self) -> bool:
        return bool(self.keep_best_checkpoint or self.best_metric or self.early_stopping_patience)

    @property
    def asks_for_dev(self) -> bool:
        watches = self.do_train and (self.eval_every_steps or self.asks_for_best)
        return bool(self.do_eval or self.eval_splits or watches)

    @property
    def offers_dev(self) -> bool:
        """Whether the run uses a dev set if one is available, although the user did not ask."""
        return self.do_train and self.recipe == "chosen" and not self.is_given("do_eval")

    @property
    def is_berts_command(self) -> bool:
        """Whether the flags look like a command written for the original BERT's scripts."""
        return False

    def steps_for(self, epoch_size: int) -> int:
        steps = int(epoch_size / self.train_batch_size * self.num_train_epochs)
        return self.num_train_steps or max(steps, 1)
