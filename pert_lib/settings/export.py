"""The settings of an export."""

import dataclasses
from typing import ClassVar

from pert_lib.fields import setting
from pert_lib.settings.common import ModelSettings


@dataclasses.dataclass(frozen=True)
class ExportSettings(ModelSettings):
    SCRIPT: ClassVar = "export_model"

    init_checkpoint: str = setting(None, "A checkpoint, a folder or a hub name.", required=True)
    export_dir: str = setting(None, "An empty or new folder.", required=True)
    format: str = setting(
        "huggingface",
        "For transformers, the original BERT, TF Serving, or ONNX Runtime.",
        choices=("huggingface", "tf1", "saved_model", "onnx"),
    )
    int8: bool = setting(False, "With `format=onnx`: 8-bit products, which are faster on a CPU.")
    max_seq_length: int | None = setting(
        None, "Where the export cuts raw text. Default: as trained, or 128 (spans: 384).", low=8
    )

    @property
    def keras_backend(self) -> str | None:
        """Two of the formats are traced by TensorFlow, and the others gain nothing from JAX."""
        return "tensorflow"
