"""Fine-tunes a named entity tagger on tagged words or on spans of characters, and tags plain text.

python run_ner.py --init_checkpoint=model --train_file=train.txt --output_dir=out --do_train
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


def tag(flags: Flags) -> None:
    from pert_lib.jobs.finetuning import driver
    from pert_lib.tasks.entities.task import Entities

    tags = fields.comma_list(flags.labels)
    task = Entities(flags.predict_format, tags, flags.text_column)
    driver.run(task, flags, flags.labels)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(Flags, tag, argv)


if __name__ == "__main__":
    main()
