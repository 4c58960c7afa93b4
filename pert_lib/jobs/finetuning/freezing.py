"""Keeps the lower layers of the encoder as they are, for `freeze_layers`."""

import modeling
from pert_config import BertConfig
from pert_lib.messages import UserError
from pert_lib.settings.finetuning import FinetuningSettings


def count(settings: FinetuningSettings, config: BertConfig) -> int:
    """How many layers are frozen."""
    asked, layers = settings.freeze_layers or "0", config.num_hidden_layers
    if asked == "all":
        return layers
    if int(asked) > layers:
        raise UserError(
            f"`freeze_layers` is {asked}, but the model has only {layers} layers. "
            "`freeze_layers=all` freezes them all."
        )
    return int(asked)


def freeze(encoder: modeling.BertModel, layers: int) -> None:
    """Freezes the first `layers` and, if there are any, the embeddings below them."""
    for layer in [encoder.embeddings, *encoder.encoder_layers[:layers]] if layers else ():
        layer.trainable = False
