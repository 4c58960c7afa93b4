"""The heads for whole texts. Shapes: E examples, H hidden size, C outputs."""

import keras
import numpy as np
from keras import ops

from modeling import BertModel, Tensor
from objectives import Batch
from pert_config import LinearScope
from pert_lib.checkpoints import mean_pooling
from pert_lib.checkpoints.weights import linear_names
from pert_lib.tasks.classification import probe
from pert_lib.tasks.classification.mean_pooling import MeanPooledHead
from pert_lib.tasks.head import Arrays, Linear, first_states


class Classifier(Linear):
    name = "classification"
    scope = LinearScope.CLASSIFICATION
    architecture = "BertForSequenceClassification"
    problem_type = "single_label_classification"
    reads_pooler = sorts_labels = True
    link = staticmethod(probe.softmax)  # The head's loss again, on NumPy.

    def owns(self, weight: str) -> bool:
        return super().owns(weight) or weight in mean_pooling.NAMES

    def logits(self, encoder: BertModel, layer: keras.Layer, batch: Batch, seed: Tensor) -> Tensor:
        return layer(encoder.pool(self.summary(encoder, layer, batch, seed)), seed=seed)  # [E, C]

    def summary(self, encoder: BertModel, layer: keras.Layer, batch: Batch, seed: Tensor) -> Tensor:
        """What the pooler reads of each text: [E, H]."""
        if isinstance(layer, MeanPooledHead):
            return layer.summarize(encoder.encode(batch, seed)[-1], batch)
        return first_states(encoder, batch, seed)

    def as_outputs(self, targets: np.ndarray, size: int) -> np.ndarray:
        """What a perfect model would predict for `targets`: [E, C]."""
        return (targets if targets.ndim > 1 else np.eye(size)[targets]).astype(np.float32)

    def prior_loss(self, size: int, targets: np.ndarray, weights: np.ndarray) -> float:
        """The mean loss of a model that gives the `prior` for every text."""
        logits = np.broadcast_to(self.prior(size, targets, weights), (len(targets), size))
        losses = self.losses(logits.astype(np.float32), {"targets": targets})
        return float(np.average(ops.convert_to_numpy(losses), weights=weights))


class MultiLabelClassifier(Classifier):
    """Targets are [E, C]: 1 or 0 for each label."""

    name = "multi_label"
    problem_type = "multi_label_classification"
    # A head with one output gives a reranker's score, whatever loss it was trained with.
    fewest_outputs = 2
    link = staticmethod(probe.sigmoid)

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        return ops.softplus(ops.where(batch["targets"] > 0, -logits, logits))  # Cross-entropy.

    def soft_losses(self, logits: Tensor, probabilities: Tensor) -> Tensor:
        return ops.softplus(logits) - probabilities * logits

    def prior(self, size: int, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        having, lacking = ((weights * x).sum(0) + 0.5 for x in (targets, 1 - targets))
        return np.log(having / lacking)

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"logits": logits, "probabilities": ops.sigmoid(logits)}


class Regressor(Classifier):
    """Targets are floats [E, C]. Any value is valid, so only `target_weights` can mark padding."""

    name = problem_type = "regression"
    link = staticmethod(probe.identity)

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        return ops.square(logits - batch["targets"])

    def weights(self, batch: Batch) -> Tensor:
        return ops.ones_like(batch["targets"], "float32")

    def unit(self, targets: np.ndarray) -> float:
        return 2.0 ** round(np.log2(targets.std(dtype=np.float64) or 1))

    def prior(self, size: int, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return targets.mean(0, dtype=np.float64)

    def start(self, trained: Arrays, size: int, targets: np.ndarray, weights: np.ndarray) -> Arrays:
        """Starts the bias at the targets' mean, unless a trained head already has their scale.

        A head that was trained in very different units would never reach these targets, so it is
        reset.
        """
        (kernel, bias), mean = linear_names(self.scope), self.prior(size, targets, weights)
        if kernel not in trained:
            return {bias: mean}
        distance = np.linalg.norm(trained[kernel]) + np.abs(trained[bias] - mean).max()
        is_near = distance < 5 * self.unit(targets)
        return {} if is_near else {kernel: np.zeros_like(trained[kernel]), bias: mean}

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"logits": logits}
