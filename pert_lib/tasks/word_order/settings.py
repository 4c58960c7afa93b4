"""The settings of `run_wor.py`, and the task that they describe."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar

from pert_lib import fields
from pert_lib.fields import for_evaluation, for_model, setting
from pert_lib.messages import UserError
from pert_lib.settings.common import CORPUS_FORMATS, SEGMENTERS
from pert_lib.tasks.settings import TaskSettings

if TYPE_CHECKING:
    from pert_lib.tasks.word_order.task import WordOrder

_HEADS = {"tags": "tagging"}  # Maps a value of `head` to its name in heads.py, where they differ.


@dataclasses.dataclass(frozen=True)
class WordOrderSettings(TaskSettings):
    SCRIPT: ClassVar = "run_wor"
    TASK: ClassVar = "word_order"

    input_format: str = setting(
        "auto",
        "The layout of the clean text, or of real errors: pairs (wrong, then right), m2 or tagged.",
        choices=(*CORPUS_FORMATS, "pairs", "m2", "tagged"),
    )
    text_field: str = setting("text", "Another name for `text_column`.")
    segmenter: str = setting("auto", "What finds Chinese words.", choices=SEGMENTERS)
    ltp_model: str | None = setting(None, "LTP's cws_model.bin, its folder or its hub name.")
    error_rate: float = setting(0.8, "The share of sentences that get errors.", low=0.01, high=1)
    max_span_words: int = setting(4, "For one_word, the most words in a span.", low=2)
    dupe_factor: int | None = setting(
        None, "Copies of the text, each with new errors. Default: as it needs.", low=1, high=1000
    )
    eval_fraction: float = for_evaluation(
        0.05, "With no dev file, the share to set aside.", low=0, high=0.5
    )
    text_column: str | None = setting(
        None, "The text's key in JSON, or its column in a table: a name, or a number from 1."
    )
    error_shapes: str | None = setting(
        None,
        "Made errors move one word, exchange neighbouring phrases, or distant ones too. With "
        "learnt, they are varied, and fall where the real errors do. Default: learnt, or one_word "
        "for tags.",
        choices=("one_word", "real", "varied", "learnt"),
    )
    head: str | None = for_model(
        None,
        "A pointer at the next word, PerLM's own head, or the paper's tags. Default: the model's, "
        "or pointer; tags under `recipe=bert`.",
        choices=("pointer", "positions", "tags"),
    )
    clean_file: str | None = setting(
        None, "Text to make errors in, to train on beside real ones.", training_only=True
    )
    real_copies: int | None = setting(
        None,
        "Copies of the real errors. Default: a third of an epoch.",
        low=1,
        high=1000,
        training_only=True,
    )
    min_confidence: float | None = for_evaluation(
        None, "Make no move that is less sure. Default: chosen in training.", low=0, high=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clean_file and self.do_train and not (self.train_file or self.data_dir):
            raise UserError(
                "`clean_file` goes with real errors, in `train_file`. To train on clean text "
                "alone, name it as `train_file`, and pass `input_format=auto`."
            )

    def make_task(self) -> "WordOrder":
        from pert_lib.tasks.word_order.errors import ErrorOptions
        from pert_lib.tasks.word_order.task import WordOrder

        errors = fields.subset(self, ErrorOptions, text_field=self.text_column or self.text_field)
        given = list(filter(self.is_given, vars(errors)))
        if self.text_column:
            given.append("text_field")
        return WordOrder(
            errors,
            given,
            clean_file=self.clean_file,
            ltp_model=self.ltp_model,
            min_confidence=self.min_confidence,
            head=self.head and _HEADS.get(self.head, self.head),
            trains=self.do_train,
        )
