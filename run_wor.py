"""Word order recovery: learns from clean text or real errors to mend misplaced words.

python run_wor.py --init_checkpoint=model --train_file=corpus.txt --output_dir=out --do_train
"""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pert_lib import cli, fields, settings
from pert_lib.fields import setting as flag
from pert_lib.messages import UserError

if TYPE_CHECKING:
    from pert_lib.tasks.task import Task

_HEADS = {"tags": "tagging"}  # The library's names, where they differ.


@dataclasses.dataclass(frozen=True)
class Flags(settings.FinetuningSettings):
    input_format: str = flag(
        "auto",
        "The layout of the clean text, or of real errors: pairs (wrong, then right), m2 or tagged.",
        choices=(*settings.CORPUS_FORMATS, "pairs", "m2", "tagged"),
    )
    text_field: str = flag("text", "Another name for --text_column.")
    segmenter: str = flag("auto", "What finds Chinese words.", choices=settings.SEGMENTERS)
    ltp_model: str | None = flag(None, "LTP's cws_model.bin, its folder or its hub name.")
    error_rate: float = flag(0.8, "The share of sentences that get errors.", low=0.01, high=1)
    max_span_words: int = flag(4, "For one_word, the most words in a span.", low=2)
    dupe_factor: int | None = flag(
        None, "Copies of the text, each with new errors. Default: as it needs.", low=1, high=1000
    )
    eval_fraction: float = fields.for_evaluation(
        0.05, "With no dev file, the share to set aside.", low=0, high=0.5
    )
    text_column: str | None = flag(
        None, "The text's key in JSON, or its column in a table: a name, or a number from 1."
    )
    error_shapes: str | None = flag(
        None,
        "Made errors move one word, exchange neighbouring phrases, or distant ones too. Default: "
        "varied, or one_word for tags.",
        choices=("one_word", "real", "varied"),
    )
    head: str | None = fields.for_model(
        None,
        "A pointer at the next word, PerLM's own head, or the paper's tags. Default: the model's, "
        "or pointer; tags under --recipe=bert.",
        choices=("pointer", "positions", "tags"),
    )
    clean_file: str | None = flag(None, "Text to make errors in, to train on beside real ones.")
    real_copies: int | None = flag(
        None, "Copies of the real errors. Default: a third of an epoch.", low=1, high=1000
    )
    min_confidence: float | None = fields.for_evaluation(
        None, "Make no move that is less sure. Default: chosen in training.", low=0, high=1
    )


def task_for(flags: Flags) -> "Task":
    from pert_lib.tasks.word_order.errors import Errors
    from pert_lib.tasks.word_order.task import WordOrder

    errors = fields.subset(flags, Errors, text_field=flags.text_column or flags.text_field)
    given = [*filter(flags.is_given, vars(errors)), *["text_field"] * bool(flags.text_column)]
    return WordOrder(
        errors,
        given,
        clean_file=flags.clean_file,
        ltp_model=flags.ltp_model,
        min_confidence=flags.min_confidence,
        head=flags.head and _HEADS.get(flags.head, flags.head),
        trains=flags.do_train,
    )


def recover(flags: Flags) -> None:
    if flags.clean_file and flags.do_train and not (flags.train_file or flags.data_dir):
        raise UserError(
            "--clean_file goes with real errors, in --train_file. To train on clean text alone, "
            "name it as --train_file, and pass --input_format=auto."
        )
    from pert_lib.jobs.finetuning import driver

    driver.run(task_for(flags), flags)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(Flags, recover, argv)


if __name__ == "__main__":
    main()
