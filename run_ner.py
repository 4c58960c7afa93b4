"""Fine-tunes a named entity tagger on BIO, IOB1 or BIOES columns, and tags plain text.

python run_ner.py --init_checkpoint=model --output_dir=out --do_train --do_eval \\
    --train_file=train.txt --eval_file=dev.txt
"""

import dataclasses
from collections.abc import Sequence

from pert_lib import cli
from pert_lib.cli import flag
from pert_lib.settings import FinetuningSettings

__all__ = ["Flags", "main"]


@dataclasses.dataclass(frozen=True)
class Flags(FinetuningSettings):
    labels: str | None = flag(None, "The tags in order, with commas. Default: those in the data.")
    predict_format: str = flag(
        "auto",
        "A word per line, or a sentence per line. auto also reads JSON and tables.",
        choices=("auto", "columns", "text"),
    )


def tag(flags: Flags) -> None:
    from pert_lib.jobs import finetuning
    from pert_lib.tasks.entities import Entities

    finetuning.run(Entities(flags.predict_format), flags, flags.labels)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(Flags, tag, argv)


if __name__ == "__main__":
    main()
