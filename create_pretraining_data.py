"""Turns text into TFRecords for pre-training: permuted for PerLM, or masked for BERT's MLM.

python create_pretraining_data.py --input_file=corpus.txt --output_file=train.tfrecord \\
    --vocab_file=vocab.txt
"""

import dataclasses
from collections.abc import Sequence

from pert_lib import cli, fields, settings
from pert_lib.data.runners import workers
from pert_lib.fields import setting as flag
from pert_lib.messages import UserError, log
from pert_lib.models.objectives import OBJECTIVES


@dataclasses.dataclass(frozen=True)
class Flags(settings.CorpusSettings):
    input_file: str = flag(None, "Text files: paths or patterns, with commas.", required=True)
    output_file: str = flag(None, "The TFRecord file, or several with commas.", required=True)
    vocab_file: str = flag(None, "A vocab.txt, or a model's folder or hub name.", required=True)
    do_lower_case: bool | None = flag(
        None, "Lower-case the text. Default: as the vocabulary shows."
    )
    objective: str = flag("perlm", "What the records are for.", choices=settings.OBJECTIVES)
    max_seq_length: int = flag(128, "Tokens per record.", low=8, high=16384)
    max_predictions_per_seq: int | None = flag(
        None, "Most tokens selected per record. Default: 15% of the length; 20 for mlm.", low=1
    )
    masked_lm_prob: float = flag(0.15, "The share of tokens to select.", low=0.001, high=1)
    do_whole_word_mask: bool | None = flag(None, "Select whole words. Default: on, but for mlm.")
    permutation_granularity: str = flag(
        "none", "The unit that a token may not leave.", choices=settings.GRANULARITIES
    )
    short_seq_prob: float = flag(0.1, "The share of records cut short at random.", low=0, high=1)
    pack_sequences: bool = flag(False, "Put several short documents in one record.")
    dupe_factor: int = flag(10, "Copies of the text, each selected anew.", low=1, high=1000)
    random_seed: int = flag(12345, "The same seed gives the same records.")
    text_field: str = flag("text", "Another name for --text_column.")
    eval_output_file: str | None = flag(None, "Set whole documents aside, as records in this file.")
    eval_fraction: float = flag(0.02, "The share of documents to set aside.", low=1e-9, high=0.5)
    num_shards: int = flag(1, "Split --output_file into numbered shards.", low=1, high=99999)
    keep_tokens: str | None = flag(None, "Tokens never to split, with commas: [unused1],[unused2].")
    beam_options: str | None = flag(None, 'Run on Apache Beam, with these options: "--runner=...".')
    work_dir: str | None = flag(None, "Where unfinished work is kept. Default: beside the output.")


def _predictions_per_record(flags: Flags) -> int:
    wanted = max(1, int(flags.max_seq_length * flags.masked_lm_prob))
    usual = OBJECTIVES[flags.objective].predictions_for(flags.max_seq_length, flags.masked_lm_prob)
    slots = flags.max_predictions_per_seq or usual
    if slots < wanted:
        log.warning(
            "--max_predictions_per_seq=%d is too few for --masked_lm_prob: full records need %d.",
            slots,
            wanted,
        )
    return slots


def create(flags: Flags) -> None:
    objective = OBJECTIVES[flags.objective]
    if flags.pack_sequences and objective.next_sentence:
        raise UserError("--pack_sequences cannot go with NSP. Use --objective=mlm_no_nsp or perlm.")
    if flags.permutation_granularity != "none" and not objective.permutes:
        raise UserError("--permutation_granularity needs --objective=perlm.")
    text_field = flags.text_column or flags.text_field
    if flags.text_field not in ("text", text_field):
        raise UserError("--text_column and --text_field name different things. Give only one.")
    whole_words = flags.do_whole_word_mask
    if whole_words is None:
        whole_words = objective.selects_ngrams
    processes = flags.num_workers or workers.available_cores()
    if processes > 1 and not flags.beam_options:
        workers.warm_up()

    from pert_lib.checkpoints import model_files
    from pert_lib.data import creation
    from pert_lib.data.examples import making
    from pert_lib.data.records import shards

    outputs = shards.paths_for(flags.output_file, flags.num_shards)
    held_out = shards.paths_for(flags.eval_output_file)
    model_files.refuse_overwriting([*outputs, *held_out], flags.vocab_file, flags.ltp_model)
    vocabulary = model_files.load_vocabulary(flags.vocab_file, flags.do_lower_case)
    creation.create_records(
        fields.subset(flags, creation.Reading, num_workers=processes, text_field=text_field),
        fields.subset(
            flags,
            making.RecordRecipe,
            max_predictions_per_seq=_predictions_per_record(flags),
            do_whole_word_mask=whole_words,
        ),
        vocabulary.keeping(fields.comma_list(flags.keep_tokens)),
        outputs,
        held_out,
    )


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(Flags, create, argv)


if __name__ == "__main__":
    main()
