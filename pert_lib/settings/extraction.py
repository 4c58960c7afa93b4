"""The settings of writing a model's hidden states."""

import dataclasses
from typing import ClassVar

from pert_lib.fields import setting
from pert_lib.settings.common import DeviceSettings, EncodingSettings, ModelSettings


@dataclasses.dataclass(frozen=True)
class ExtractionSettings(EncodingSettings, DeviceSettings, ModelSettings):
    SCRIPT: ClassVar = "extract_features"

    init_checkpoint: str = setting(None, "A checkpoint, a folder or a hub name.", required=True)
    input_file: str = setting(None, "A text or a pair on each line.", required=True)
    output_file: str = setting(None, "Where the JSON Lines go.", required=True)
    layers: str | None = setting(
        None, "Layers, with commas. Default: -1,-2,-3,-4, or all there are."
    )
    max_seq_length: int | None = setting(None, "Tokens per line. Default: 128.", low=4)
    batch_size: int = setting(32, "Lines per step.", low=1)
    use_one_hot_embeddings: bool = setting(
        False, "The original BERT has this flag. It changes no result."
    )
