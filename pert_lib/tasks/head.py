"""What a fine-tuning head is: a Keras layer, its loss, its outputs and its names in an export.

Shapes: E examples, which lie in rows of N positions as `training/batching.py` places them;
H hidden size; C outputs. A batch with no `starts` has an example to a row.
"""

import abc
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

import modeling
from modeling import BertConfig, BertModel, Tensor
from objectives import Batch
from pert_lib.checkpoints.weights import linear_names
from pert_lib.tasks.sizes import FIXED_SIZES

Arrays = Mapping[str, np.ndarray]


class Head(abc.ABC):
    name: str
    task = "classification"  # The API's name for the task that this head serves.
    scope: str  # The prefix of the head's weight names in a checkpoint, such as "cls/pointer".
    # A weight whose presence shows that a checkpoint has this head. Its first axis has size C.
    sizing_weight: str
    architecture = "BertModel"  # The transformers class that loads an exported model.
    # Distinguishes heads that share a scope, as the config key of this name does in transformers.
    problem_type: str | None = None
    reads_pooler = False  # Whether the head predicts for a whole text, rather than for each token.
    fewest_outputs = 1
    # Whether a checkpoint's unnamed labels can be assumed to be in the order of the data's labels.
    sorts_labels = False
    # The scope under which other programs save this head's weights, without label names.
    fallback_scope: str | None = None

    @property
    def fixed_size(self) -> int | None:
        """The number of outputs, for a head whose outputs have no labels."""
        return FIXED_SIZES.get(self.name)

    def owns(self, weight: str) -> bool:
        return weight.startswith(f"{self.scope}/")

    @abc.abstractmethod
    def layer(self, config: BertConfig, size: int, seed: int, dtype: Any) -> keras.Layer:
        """Builds the head's layer. Name every sublayer, since weight names include those names."""

    @abc.abstractmethod
    def logits(self, encoder: BertModel, layer: keras.Layer, batch: Batch, seed: Tensor) -> Tensor:
        """Returns a row of float32 logits for each example. A `seed` turns dropout on."""

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        """The loss of each target."""
        return modeling.cross_entropy(logits, ops.maximum(batch["targets"], 0))

    def soft_losses(self, logits: Tensor, probabilities: Tensor) -> Tensor:
        """Like `losses`, for targets that are probabilities in the shape of `logits`."""
        return -ops.sum(probabilities * ops.log_softmax(logits), -1)

    def weights(self, batch: Batch) -> Tensor:
        """How much each of `losses` counts."""
        return ops.cast(batch["targets"] >= 0, "float32")

    def inherited(self, trained: Arrays) -> Arrays:
        """Returns initial weights for this head that a checkpoint holds under other names."""
        return {}

    def unit(self, targets: np.ndarray) -> float:
        """The scale of the targets, where it depends on the user's units. See `TaskModel`."""
        return 1.0

    def start(self, trained: Arrays, size: int, targets: np.ndarray, weights: np.ndarray) -> Arrays:
        """Returns initial values for the head's weights, by name, for training on `targets`.

        `trained` holds the weights of the checkpoint, if there is one.
        """
        return {}

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        """What a served model returns."""
        if logits.shape[-1] == 1:  # A single output is a score, whose softmax would always be 1.
            return {"logits": logits}
        return {"logits": logits, "probabilities": ops.softmax(logits)}


class Linear(Head):
    """One linear layer, as the original BERT and transformers store it."""

    def __init__(self) -> None:
        self.sizing_weight = linear_names(self.scope)[0]

    def owns(self, weight: str) -> bool:
        return weight in linear_names(self.scope)

    def layer(self, config: BertConfig, size: int, seed: int, dtype: Any) -> keras.Layer:
        return modeling.LinearHead(config, self.scope, size, seed, dtype=dtype)

    def start(self, trained: Arrays, size: int, targets: np.ndarray, weights: np.ndarray) -> Arrays:
        """Initializes the bias of a new head to the prior of the labels.

        Each step moves a bias by about the learning rate, so a fine-tuning run is too short to
        learn the prior.
        """
        if self.sizing_weight in trained or self.fixed_size:
            return {}
        return {linear_names(self.scope)[1]: self.prior(size, targets, weights)}

    def prior(self, size: int, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns the logits [C] of a model that ignores the text and knows only label counts."""
        counts = np.bincount(targets[targets >= 0], weights[targets >= 0], size) + 0.5
        return np.log(counts / counts.max())


def first_states(encoder: BertModel, batch: Batch, seed: Tensor) -> Tensor:
    """Returns the state of each [CLS], as [E, H]. The last layer is computed only there."""
    if (starts := batch.get("starts")) is None:
        rows, length = ops.shape(batch["input_ids"])
        starts = ops.arange(rows, dtype="int32") * length
    return encoder.encode(batch, seed, only=starts)[-1]


def by_example(by_position: Tensor, batch: Batch, filler: float = modeling.MASKED) -> Tensor:
    """Unpacks rows that hold several examples into one row for each example: [E, N, ...]."""
    if "starts" not in batch:
        return by_position
    index = ops.arange(by_position.shape[1], dtype="int32")
    real = index < batch["lengths"][:, None]  # [E, N]
    flat = ops.reshape(by_position, (-1, by_position.shape[-1]))
    rows = ops.take(flat, ops.where(real, batch["starts"][:, None] + index, 0), axis=0)
    return ops.where(real[:, :, None], rows, filler)
