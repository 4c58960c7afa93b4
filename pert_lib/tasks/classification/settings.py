"""The settings of `run_classifier.py`, and the task that they describe."""

import dataclasses
import re
from typing import TYPE_CHECKING, ClassVar

from pert_lib import fields, user_code
from pert_lib.fields import for_evaluation, for_training, setting
from pert_lib.messages import UserError, listing
from pert_lib.tasks.classification.datasets import DATASETS
from pert_lib.tasks.classification.processors import PROCESSORS
from pert_lib.tasks.settings import TaskSettings

if TYPE_CHECKING:
    from pert_lib.tasks.classification.task import Classification

PROBLEM_TYPES = ("single_label", "multi_label", "regression")
LONG_TEXTS = ("head", "tail", "head_tail", "windows")


@dataclasses.dataclass(frozen=True)
class ClassificationSettings(TaskSettings):
    SCRIPT: ClassVar = "run_classifier"
    TASK: ClassVar = "classification"

    task_name: str | None = setting(None, f"One of {', '.join(DATASETS)}. Default: your own table.")
    text_column: str | None = setting(
        None, "A name, or a number from 1. Default: text, sentence..."
    )
    text_b_column: str | None = setting(
        None, "The second text of a pair. Default: text_b, sentence2..."
    )
    label_column: str | None = setting(
        None, "A name, or a number from 1; or several that hold 0 and 1. Default: label, class..."
    )
    labels: str | None = setting(
        None, "The labels in order, with commas. Default: those in the data."
    )
    processor: str | None = setting(None, "A DataProcessor written for BERT, as file.py:Class.")
    problem_type: str | None = setting(
        None, "Default: the model's, or as the labels show.", choices=PROBLEM_TYPES
    )
    long_texts: str | None = setting(
        None,
        "What is read of a long text. Default: all, in windows, unless one end does far better.",
        choices=LONG_TEXTS,
    )
    pooling: str | None = for_training(
        None,
        "What a new head reads: the mean of the tokens' states, or that of [CLS]. Default: a "
        "sentence model's own way, or else mean. Under BERT's recipe, cls.",
        choices=("mean", "cls"),
    )
    class_weights: str = for_training(
        "none", "balanced: rare classes count as much as common ones.", choices=("none", "balanced")
    )
    thresholds: str | None = for_evaluation(
        None, "How probable a label must be: 0.3, or joy=0.3,fear=0.2. Default: chosen in training."
    )

    @property
    def is_berts_command(self) -> bool:
        return bool(self.task_name or self.processor)

    def make_task(self) -> "Classification":
        from pert_lib.tasks.classification import task

        options, name = fields.subset(self, task.TextOptions), _key(self.task_name or "")
        if self.processor:
            processor = user_code.load(self.processor, "processor")
        else:
            processor = {_key(key): value for key, value in PROCESSORS.items()}.get(name)
        if processor:
            return task.ProcessedClassification(processor(), options)
        if name and name not in DATASETS:
            raise UserError(
                f"`task_name={self.task_name}` is unknown. Use one of "
                f"{listing([*DATASETS, *PROCESSORS])}; leave it out for your own table; or name "
                "your DataProcessor with `processor`."
            )
        columns = {
            "text": self.text_column,
            "text_b": self.text_b_column,
            "label": self.label_column,
        }
        return task.Classification(name, columns, options)


def _key(name: str) -> str:
    """Normalises a `task_name`: SST-2 becomes sst2, and BQ_corpus becomes bq."""
    return re.sub("[-_](corpus$)?", "", name.lower())
