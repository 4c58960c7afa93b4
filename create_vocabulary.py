"""Learns a WordPiece vocabulary from text, or adds a domain's words to a model's.

python create_vocabulary.py --input_file=corpus.txt --output_file=vocab.txt --vocab_size=16000
python create_vocabulary.py --input_file=papers.parquet --output_file=vocab.txt \\
    --extend=google-bert/bert-base-uncased --vocab_size=32000
"""

import dataclasses
from collections.abc import Sequence

from pert_lib import cli, fields, settings
from pert_lib.fields import setting as flag


@dataclasses.dataclass(frozen=True)
class Flags(settings.EncodingSettings):
    input_file: str = flag(None, "The corpus: paths or patterns, with commas.", required=True)
    output_file: str = flag(None, "The vocab.txt to write.", required=True)
    vocab_size: int | None = flag(
        None, "Tokens in all. Default: 30522, or as many as `extend` has.", low=6, high=10**7
    )
    do_lower_case: bool | None = flag(None, "Lower-case the text. Default: as `extend`, or True.")
    input_format: str = flag("auto", "The layout of the text.", choices=settings.CORPUS_FORMATS)
    text_column: str = flag("text", "The text's column or key: a name, or a number from 1.")
    extend: str | None = flag(
        None, "A vocab.txt, or a model's folder or hub name, to add the text's words to."
    )
    keep_tokens: str | None = flag(
        None, "Tokens that it must hold, with commas: <e1>,</e1> or [unused1],[unused2]."
    )


def create(flags: Flags) -> None:
    from pert_lib.jobs import vocabulary

    vocabulary.create(fields.subset(flags, vocabulary.Request))


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(Flags, create, argv)


if __name__ == "__main__":
    main()
