"""Learns a class, several labels or a score for each text or pair: of a data set, or of your table.

python run_classifier.py --init_checkpoint=model --train_file=train.csv --output_dir=out --do_train
"""

from collections.abc import Sequence

from pert_lib import cli
from pert_lib.tasks.classification.processors import PROCESSORS, DataProcessor, InputExample
from pert_lib.tasks.classification.settings import ClassificationSettings

# A processor that was written for the original BERT imports these from here.
__all__ = ["PROCESSORS", "DataProcessor", "InputExample", "main"]


def classify(settings: ClassificationSettings) -> None:
    # This task's flags, readers, head and scores are in pert_lib/tasks/classification/.
    from pert_lib.jobs import dispatch

    dispatch.run(settings)  # To jobs/finetuning/ or, with a teacher, to jobs/teaching/.


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(ClassificationSettings, classify, argv)


if __name__ == "__main__":
    main()
