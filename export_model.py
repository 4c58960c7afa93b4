"""Exports a pre-trained or fine-tuned model, without its optimizer state.

python export_model.py --init_checkpoint=model --export_dir=exported --format=huggingface
"""

import dataclasses
from collections.abc import Sequence

from pert_lib import cli
from pert_lib.fields import setting as flag
from pert_lib.settings import ModelSettings


@dataclasses.dataclass(frozen=True)
class Flags(ModelSettings):
    init_checkpoint: str = flag(None, "A checkpoint, a folder or a hub name.", required=True)
    export_dir: str = flag(None, "An empty or new folder.", required=True)
    format: str = flag(
        "huggingface",
        "For transformers, the original BERT, TF Serving, or ONNX Runtime.",
        choices=("huggingface", "tf1", "saved_model", "onnx"),
    )
    int8: bool = flag(False, "With --format=onnx: 8-bit products, which are faster on a CPU.")
    max_seq_length: int | None = flag(
        None, "Where the export cuts raw text. Default: as trained, or 128 (spans: 384).", low=8
    )


def export(flags: Flags) -> None:
    from pert_lib.checkpoints import resolution, sources
    from pert_lib.jobs.export import Exporter

    source = sources.open_source(flags.init_checkpoint)
    config, vocabulary = resolution.resolve_with_vocabulary(flags, source)
    exporter = Exporter(source, config, vocabulary, flags.max_seq_length)
    exporter.write(flags.export_dir, flags.format, flags.int8)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(Flags, export, argv)


if __name__ == "__main__":
    main()
