"""The heads for whole texts. Shapes: E examples, C outputs."""

import keras
from keras import ops

from modeling import BertModel, LinearHead, Tensor
from pert_lib.models.objective import Batch
from pert_lib.tasks.head import Linear, pooled


class Classifier(Linear):
    name = "classification"
    scope = LinearHead.CLASSIFICATION
    architecture = "BertForSequenceClassification"
    problem_type = "single_label_classification"
    reads_pooler = sorts_labels = True

    def logits(self, encoder: BertModel, layer: keras.Layer, batch: Batch, seed: Tensor) -> Tensor:
        return layer(pooled(encoder, batch, seed), seed=seed)  # [E, C]


class MultiLabelClassifier(Classifier):
    """Targets are [E, C]: 1 or 0 for each label."""

    name = "multi_label"
    problem_type = "multi_label_classification"
    fewest_outputs = 2  # One output is a reranker's score, whatever loss it was trained with.

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        return ops.softplus(ops.where(batch["targets"] > 0, -logits, logits))  # Cross-entropy.

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"logits": logits, "probabilities": ops.sigmoid(logits)}


class Regressor(Classifier):
    """Targets are [E, C], and floats. Only their own weights tell which are missing."""

    name = problem_type = "regression"

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        return ops.square(logits - batch["targets"])

    def weights(self, batch: Batch) -> Tensor:
        return ops.ones_like(batch["targets"], "float32")

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"logits": logits}
