"""What is minimised: the interface that the trainer needs of any model.

Shapes are as in `modeling.py`, and like it this file uses only `keras.ops`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

import modeling
from modeling import Tensor

Batch = Mapping[str, Tensor]


class Objective(keras.Layer):
    """An encoder with its heads.

    Every metric is a weighted mean, and the loss is a sum of some of them. Values and weights
    are kept apart so that the mean can be taken over all replicas and all parts of a batch.
    """

    metric_names: Sequence[str] = ()
    progress_only: Sequence[str] = ()  # Metrics that are shown in training, and are no results.
    switch_step = 0  # The step at which `losses_at` changes its answer.

    def __init__(self, config: modeling.BertConfig, seed: int, dtype: str) -> None:
        super().__init__(dtype=dtype, autocast=False)
        self.head_options: dict[str, Any] = {"seed": seed, "dtype": dtype}
        self.encoder = modeling.BertModel(config, seed, dtype=dtype)
        self.built = True

    def losses_at(self, step: int) -> tuple[str, ...]:
        """The metrics whose sum is the loss of `step`."""
        raise NotImplementedError

    def scale_of(self, loss: str) -> float:
        """What that loss is multiplied by in the sum."""
        return 1.0

    def unit_of(self, weight: str) -> float:
        """What that weight is multiplied by in a checkpoint."""
        return 1.0

    def weights_of(self, batch: Batch) -> dict[str, Tensor]:
        """The weights of every metric, found without running the model."""
        raise NotImplementedError

    def values_of(self, batch: Batch, seed: Tensor, losses: Sequence[str]) -> dict[str, Tensor]:
        """The values of the metrics that go with `losses`. A `seed` turns dropout on."""
        raise NotImplementedError

    def headline(self, metrics: Mapping[str, float]) -> list[str]:
        """What a line of progress says after the loss."""
        return []

    def loss_and_accuracy(self, prefix: str, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        losses, best = self.encoder.kernels.loss_and_prediction(logits, labels)
        hits = ops.cast(ops.equal(best, labels), "float32")
        return {f"{prefix}_loss": losses, f"{prefix}_accuracy": hits}

    def measure(self, batch: Batch, seed: Tensor, losses: Sequence[str]) -> Tensor:
        """Returns [metrics, 2]: weighted sums and total weights, or zeros for one not computed."""
        weights, values = self.weights_of(batch), self.values_of(batch, seed, losses)
        return ops.stack(
            [
                ops.stack([ops.sum(values[name] * weights[name]), ops.sum(weights[name])])
                if name in values
                else ops.zeros(2)
                for name in self.metric_names
            ]
        )

    def means(self, sums: Any, losses: Sequence[str]) -> dict[str, float]:
        """Turns the total of several results of `measure` into metrics."""
        pairs = zip(self.metric_names, sums, strict=True)
        means = {name: float(total / weight) for name, (total, weight) in pairs if weight}
        return {"loss": sum(self.scale_of(x) * means.get(x, 0.0) for x in losses), **means}
