"""Learns a class, several labels or a score for each text or pair: of a data set, or of your table.

python run_classifier.py --init_checkpoint=model --train_file=train.csv --output_dir=out --do_train
"""

import dataclasses
import re
from collections.abc import Sequence

from pert_lib import cli, fields
from pert_lib.fields import setting as flag
from pert_lib.messages import UserError, listing
from pert_lib.settings import LONG_TEXTS, PROBLEM_TYPES, FinetuningSettings
from pert_lib.tasks.classification import processors
from pert_lib.tasks.classification.datasets import DATASETS
from pert_lib.tasks.classification.processors import DataProcessor, InputExample

__all__ = ["PROCESSORS", "DataProcessor", "Flags", "InputExample", "main"]

# Your own processors, by --task_name. Add to it, then call main().
PROCESSORS: dict[str, type[DataProcessor]] = {}


@dataclasses.dataclass(frozen=True)
class Flags(FinetuningSettings):
    task_name: str | None = flag(None, f"One of {', '.join(DATASETS)}. Default: your own table.")
    text_column: str | None = flag(None, "A name, or a number from 1. Default: text, sentence...")
    text_b_column: str | None = flag(
        None, "The second text of a pair. Default: text_b, sentence2..."
    )
    label_column: str | None = flag(
        None, "A name, or a number from 1; or several that hold 0 and 1. Default: label, class..."
    )
    labels: str | None = flag(None, "The labels in order, with commas. Default: those in the data.")
    processor: str | None = flag(None, "A DataProcessor written for BERT, as file.py:Class.")
    problem_type: str | None = flag(
        None, "Default: the model's, or as the labels show.", choices=PROBLEM_TYPES
    )
    long_texts: str | None = flag(
        None, "What is read of a long text. Default: all, in windows.", choices=LONG_TEXTS
    )
    class_weights: str = fields.for_training(
        "none", "balanced: rare classes count as much as common ones.", choices=("none", "balanced")
    )
    thresholds: str | None = fields.for_evaluation(
        None, "How probable a label must be: 0.3, or joy=0.3,fear=0.2. Default: chosen in training."
    )

    @property
    def is_berts_command(self) -> bool:
        return bool(self.task_name or self.processor)


def _key(name: str) -> str:
    return re.sub("[-_](corpus$)?", "", name.lower())


def classify(flags: Flags) -> None:
    name = _key(flags.task_name or "")
    processor = {_key(key): value for key, value in PROCESSORS.items()}.get(name)
    if name and name not in DATASETS and not processor and not flags.processor:
        raise UserError(
            f"--task_name={flags.task_name} is unknown. Use one of "
            f"{listing([*DATASETS, *PROCESSORS])}; leave it out for your own table; or name "
            "your DataProcessor with --processor."
        )

    from pert_lib.jobs.finetuning import driver
    from pert_lib.tasks.classification import task as classification

    options = fields.subset(flags, classification.TextOptions)
    if processor := processors.load(flags.processor) if flags.processor else processor:
        task: classification.Classification = classification.ProcessedClassification(
            processor(), options
        )
    else:
        columns = {
            "text": flags.text_column,
            "text_b": flags.text_b_column,
            "label": flags.label_column,
        }
        task = classification.Classification(name, columns, options)
    driver.run(task, flags, flags.labels)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(Flags, classify, argv)


if __name__ == "__main__":
    main()
