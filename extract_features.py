"""Writes the hidden states of each token of each line, as JSON Lines. `a ||| b` is a pair.

python extract_features.py --init_checkpoint=model --input_file=in.txt --output_file=out.jsonl
"""

from collections.abc import Sequence

from pert_lib import cli
from pert_lib.settings.extraction import ExtractionSettings


def extract(settings: ExtractionSettings) -> None:
    from pert_lib.jobs import extraction

    extraction.run(settings)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(ExtractionSettings, extract, argv)


if __name__ == "__main__":
    main()
