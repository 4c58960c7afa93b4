"""The settings of making a vocabulary."""

import dataclasses
from typing import ClassVar

from pert_lib.fields import setting
from pert_lib.settings.common import CORPUS_FORMATS, EncodingSettings


@dataclasses.dataclass(frozen=True)
class VocabularySettings(EncodingSettings):
    SCRIPT: ClassVar = "create_vocabulary"

    input_file: str = setting(None, "The corpus: paths or patterns, with commas.", required=True)
    output_file: str = setting(None, "The vocab.txt to write.", required=True)
    vocab_size: int | None = setting(
        None, "Tokens in all. Default: 30522, or as many as `extend` has.", low=6, high=10**7
    )
    do_lower_case: bool | None = setting(
        None, "Lower-case the text. Default: as `extend`, or True."
    )
    input_format: str = setting("auto", "The layout of the text.", choices=CORPUS_FORMATS)
    text_column: str = setting("text", "The text's column or key: a name, or a number from 1.")
    extend: str | None = setting(
        None, "A vocab.txt, or a model's folder or hub name, to add the text's words to."
    )
    keep_tokens: str | None = setting(
        None, "Tokens that it must hold, with commas: <e1>,</e1> or [unused1],[unused2]."
    )
