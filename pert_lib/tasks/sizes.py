"""The sizes of a model's inputs and outputs. An ONNX export needs them, and imports no Keras."""

from pert_config import BertConfig
from pert_lib.checkpoints import resolution
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.pooling import Pooling

# The number of outputs of each head whose outputs have no labels. A span has a first token and a
# last.
FIXED_SIZES = {"span": 2, "pointer": 1, "positions": 1}
USUAL_LENGTH, _OTHER_LENGTHS = 128, {"span": 384}  # As in the original BERT.


def text_length(asked: int | None, run: Manifest, head: str | None, config: BertConfig) -> int:
    """The sequence length: `asked`, or else the length used in training, or the head's default."""
    usual = _OTHER_LENGTHS.get(head or "", USUAL_LENGTH)
    return resolution.usable_length(asked, run.get("max_seq_length", usual), config)


def embedding_length(asked: int | None, pooling: Pooling, config: BertConfig) -> int:
    usual = pooling.max_seq_length or config.max_position_embeddings
    return resolution.usable_length(asked, usual, config)
