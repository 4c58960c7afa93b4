"""Fine-tunes a named entity tagger on tagged words or on spans of characters, and tags plain text.

python run_ner.py --init_checkpoint=model --output_dir=out --do_train --do_eval \\
    --train_file=train.txt --eval_file=dev.txt
"""

import dataclasses
from collections.abc import Sequence

from pert_lib import cli, fields
from pert_lib.fields import setting as flag
from pert_lib.settings import FinetuningSettings


@dataclasses.dataclass(frozen=True)
class Flags(FinetuningSettings):
    labels: str | None = flag(
        None, "The tags in order, with commas; they name a file's numbers. Default: the data's."
    )
    predict_format: str = flag(
        "auto",
        "A word per line, or a sentence per line. auto also reads JSON and tables.",
        choices=("auto", "columns", "text"),
    )
    text_column: str | None = flag(None, "The text's key in JSON, or its column in a table.")
    eval_fraction: float = flag(
        0.1, "With no dev file, the share of the training file to set aside.", low=0, high=0.5
    )


def tag(flags: Flags) -> None:
    from pert_lib.jobs import finetuning
    from pert_lib.tasks.entities.task import Entities

    tags = fields.comma_list(flags.labels)
    task = Entities(flags.predict_format, tags, flags.text_column, flags.eval_fraction)
    finetuning.run(task, flags, flags.labels)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(Flags, tag, argv)


if __name__ == "__main__":
    main()
