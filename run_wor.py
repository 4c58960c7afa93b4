"""Word order recovery: learns from clean text to find and mend misplaced words.

python run_wor.py --init_checkpoint=model --output_dir=out --do_train --do_eval --do_predict \\
    --train_file=corpus.txt --predict_file=sentences.txt
"""

import dataclasses
from collections.abc import Sequence

from pert_lib import cli, fields, settings
from pert_lib.cli import flag

__all__ = ["Flags", "main"]


@dataclasses.dataclass(frozen=True)
class Flags(settings.FinetuningSettings):
    input_format: str = flag(
        "auto",
        "The layout of the clean text. `tagged` reads real errors: a word and its tag per line.",
        choices=(*settings.CORPUS_FORMATS, "tagged"),
    )
    text_field: str = flag("text", "Another name for --text_column.")
    segmenter: str = flag("auto", "What finds Chinese words.", choices=settings.SEGMENTERS)
    ltp_model: str | None = flag(None, "LTP's cws_model.bin, its folder or its hub name.")
    error_rate: float = flag(0.8, "The share of sentences that get errors.", low=0.01, high=1)
    max_span_words: int = flag(4, "Most words in a span, with the one that moves.", low=2)
    dupe_factor: int = flag(
        1, "Copies of the training text, each with new errors.", low=1, high=1000
    )
    eval_fraction: float = flag(
        0.02, "With no --eval_file or --data_dir, documents to set aside.", low=0, high=0.5
    )
    text_column: str | None = flag(
        None, "The text's key in JSON, or its column in a table: a name, or a number from 1."
    )


def recover(flags: Flags) -> None:
    from pert_lib.jobs import finetuning
    from pert_lib.tasks import word_order

    has_dev = flags.eval_file or flags.data_dir or flags.input_format == "tagged"
    errors = fields.subset(
        flags, word_order.Errors, text_field=flags.text_column or flags.text_field
    )
    task = word_order.WordOrder(errors, None if has_dev else flags.train_file)
    finetuning.run(task, flags)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(Flags, recover, argv)


if __name__ == "__main__":
    main()
