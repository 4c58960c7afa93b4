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

Arrays = Mapping[str, np.ndarray]


class Head(abc.ABC):
    name: str
    task = "classification"  # That which it serves, as the API names it.
    scope: str  # Of its weights, among BERT's names: cls/ and a word.
    sizing_weight: str  # It shows that a checkpoint has this head, and its first axis is C.
    architecture = "BertModel"  # The class of transformers that opens its export.
    problem_type: str | None = None  # What tells heads with one scope apart, in transformers too.
    reads_pooler = False  # It answers for a whole text, and not for each token.
    default_length = 128
    fixed_size: int | None = None  # With one, its outputs have no labels.
    fewest_outputs = 1
    sorts_labels = False  # Then the data gives the order of a head's unnamed labels.
    borrowed_scope: str | None = None  # Where other programs leave its weights, with no labels.

    def owns(self, weight: str) -> bool:
        return weight.startswith(f"{self.scope}/")

    @abc.abstractmethod
    def layer(self, config: BertConfig, size: int, seed: int, dtype: Any) -> keras.Layer:
        """Give the layers inside it names, since those go into the names of their weights."""

    @abc.abstractmethod
    def logits(self, encoder: BertModel, layer: keras.Layer, batch: Batch, seed: Tensor) -> Tensor:
        """A row of float32 for each example. A `seed` turns dropout on."""

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        """The loss of each target."""
        return modeling.cross_entropy(logits, ops.maximum(batch["targets"], 0))

    def weights(self, batch: Batch) -> Tensor:
        """How much each of `losses` counts."""
        return ops.cast(batch["targets"] >= 0, "float32")

    def inherited(self, trained: Arrays) -> Arrays:
        """Its weights, where a checkpoint has them under other names."""
        return {}

    def unit(self, targets: np.ndarray) -> float:
        """The size of the targets, where the user chooses it. See `TaskModel`."""
        return 1.0

    def start(self, trained: Arrays, size: int, targets: np.ndarray, weights: np.ndarray) -> Arrays:
        """Weights to set before training on `targets`. `trained` are a checkpoint's, if any."""
        return {}

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        """What a served model returns."""
        if logits.shape[-1] == 1:  # A score. Its softmax would always be 1.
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
        """A bias moves by about the rate at each step, so a run is too short to find the prior."""
        if self.sizing_weight in trained or self.fixed_size:
            return {}
        return {linear_names(self.scope)[1]: self.prior(size, targets, weights)}

    def prior(self, size: int, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """[C]: the logits of a model that reads no text."""
        counts = np.bincount(targets[targets >= 0], weights[targets >= 0], size) + 0.5
        return np.log(counts / counts.max())


def pooled(encoder: BertModel, batch: Batch, seed: Tensor) -> Tensor:
    """[E, H]. The last layer is computed only at each [CLS]."""
    if (starts := batch.get("starts")) is None:
        rows, length = ops.shape(batch["input_ids"])
        starts = ops.arange(rows, dtype="int32") * length
    return encoder.pool(encoder.encode(batch, seed, only=starts)[-1])


def by_example(by_position: Tensor, batch: Batch, filler: float = modeling.MASKED) -> Tensor:
    """Gives each example a row of its own again: [E, N, ...]."""
    if "starts" not in batch:
        return by_position
    index = ops.arange(by_position.shape[1], dtype="int32")
    real = index < batch["lengths"][:, None]  # [E, N]
    flat = ops.reshape(by_position, (-1, by_position.shape[-1]))
    rows = ops.take(flat, ops.where(real, batch["starts"][:, None] + index, 0), axis=0)
    return ops.where(real[:, :, None], rows, filler)
