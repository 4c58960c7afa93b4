"""The settings of making records for pre-training."""

import dataclasses
from typing import ClassVar

from pert_lib.fields import for_objective, setting
from pert_lib.messages import UserError
from pert_lib.objective_kinds import OBJECTIVES
from pert_lib.settings.common import CorpusSettings
from pert_lib.settings.permuting import PermutationSettings


@dataclasses.dataclass(frozen=True)
class RecordSettings(PermutationSettings, CorpusSettings):
    SCRIPT: ClassVar = "create_pretraining_data"

    input_file: str = setting(None, "Text files: paths or patterns, with commas.", required=True)
    output_file: str = setting(None, "The TFRecord file, or several with commas.", required=True)
    vocab_file: str = setting(
        None, "A vocab.txt, a tokenizer.json, or a model's folder or hub name.", required=True
    )
    do_lower_case: bool | None = setting(
        None, "Lower-case the text. Default: as the vocabulary shows."
    )
    objective: str = for_objective("perlm", "What the records are for.", choices=tuple(OBJECTIVES))
    max_seq_length: int = setting(128, "Tokens per record.", low=8, high=16384)
    max_predictions_per_seq: int | None = setting(
        None, "Most tokens selected per record. Default: 15% of the length; 20 for mlm.", low=1
    )
    masked_lm_prob: float = for_objective(0.15, "The share of tokens to select.", low=0.001, high=1)
    do_whole_word_mask: bool | None = for_objective(
        None, "Select whole words. Default: on, but for mlm."
    )
    short_seq_prob: float = setting(0.1, "The share of records cut short at random.", low=0, high=1)
    pack_sequences: bool = setting(False, "Put several short documents in one record.")
    dupe_factor: int = setting(10, "Copies of the text, each selected anew.", low=1, high=1000)
    random_seed: int = setting(12345, "The same seed gives the same records.")
    text_field: str = setting("text", "Another name for `text_column`.")
    eval_output_file: str | None = setting(
        None, "Set whole documents aside, as records in this file."
    )
    eval_fraction: float = setting(0.02, "The share of documents to set aside.", low=1e-9, high=0.5)
    num_shards: int = setting(1, "Split `output_file` into numbered shards.", low=1, high=99999)
    keep_tokens: str | None = setting(
        None, "Tokens never to split, with commas: [unused1],[unused2]."
    )
    beam_options: str | None = setting(
        None, 'Run on Apache Beam, with these options: "--runner=...".'
    )
    work_dir: str | None = setting(
        None, "Where unfinished work is kept. Default: beside the output."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        kind = OBJECTIVES[self.objective]
        self.check_permutation_suits(kind)
        if self.pack_sequences and kind.next_sentence:
            raise UserError(
                "`pack_sequences` cannot go with NSP. Use `objective=mlm_no_nsp` or perlm."
            )
        if self.text_column and self.text_field not in ("text", self.text_column):
            raise UserError("`text_column` and `text_field` name different things. Give only one.")
