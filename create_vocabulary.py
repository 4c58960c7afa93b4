"""Learns a WordPiece vocabulary from text, or adds a domain's words to a model's.

python create_vocabulary.py --input_file=corpus.txt --output_file=vocab.txt --vocab_size=16000
python create_vocabulary.py --input_file=papers.parquet --output_file=vocab.txt \\
    --extend=google-bert/bert-base-uncased --vocab_size=32000
"""

from collections.abc import Sequence

from pert_lib import cli
from pert_lib.settings.vocabulary import VocabularySettings


def create(settings: VocabularySettings) -> None:
    from pert_lib.jobs import vocabulary

    vocabulary.create(settings)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(VocabularySettings, create, argv)


if __name__ == "__main__":
    main()
