"""Exports a pre-trained or fine-tuned model, without its optimizer state.

python export_model.py --init_checkpoint=model --export_dir=exported --format=huggingface
"""

from collections.abc import Sequence

from pert_lib import cli
from pert_lib.settings.export import ExportSettings


def export_model(settings: ExportSettings) -> None:
    from pert_lib.jobs import export

    export.run(settings)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(ExportSettings, export_model, argv)


if __name__ == "__main__":
    main()
