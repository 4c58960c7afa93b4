"""The encoder with one of the fine-tuning heads."""

from collections.abc import Sequence

import modeling
from modeling import Tensor
from objectives import Batch, Objective
from pert_lib.checkpoints import mean_pooling
from pert_lib.tasks.classification.mean_pooling import MeanPooledHead
from pert_lib.tasks.heads import HEADS


class TaskModel(Objective):
    """An encoder and a head, whose outputs are multiplied by `unit`.

    A linear head thus learns its targets divided by `unit`. Its weights are multiplied by `unit`
    when saved, so any program that loads them predicts in the user's units. `unit` is a power of
    two, which keeps the scaling exact.

    With `pools_mean`, a classifier reads the mean of a text's states, and not that of [CLS].
    """

    metric_names = ("loss",)

    def __init__(
        self,
        config: modeling.BertConfig,
        head: str,
        size: int,
        seed: int = 0,
        dtype: str = "float32",
        unit: float = 1.0,
        pools_mean: bool = False,
    ) -> None:
        super().__init__(config, seed, dtype)
        self.head, self._unit = HEADS[head], unit
        if pools_mean and self.head.reads_pooler:
            self.layer = MeanPooledHead(config, size, seed, dtype=dtype)
        else:
            self.layer = self.head.layer(config, self.head.fixed_size or size, seed, dtype)
        if not self.layer.built:
            rank = 2 if self.head.reads_pooler else 3
            self.build_head(self.layer, self.head.scope, rank)

    def logits(self, batch: Batch, seed: Tensor = None) -> Tensor:
        logits = self.head.logits(self.encoder, self.layer, batch, seed)
        return logits if self._unit == 1 else logits * self._unit

    def unit_of(self, weight: str) -> float:
        return self._unit if self.head.owns(weight) and weight not in mean_pooling.NAMES else 1.0

    def scale_of(self, loss: str) -> float:
        return self._unit**-2

    def losses_at(self, step: int) -> tuple[str, ...]:
        return ("loss",)

    def metric_weights(self, batch: Batch) -> dict[str, Tensor]:
        weights = self.head.weights(batch)
        return {"loss": weights * batch["target_weights"] if "target_weights" in batch else weights}

    def metric_values(self, batch: Batch, seed: Tensor, losses: Sequence[str]) -> dict[str, Tensor]:
        logits = self.logits(batch, seed)
        if "soft_targets" in batch:  # `targets` then only says which of them count.
            return {"loss": self.head.soft_losses(logits, batch["soft_targets"])}
        return {"loss": self.head.losses(logits, batch)}

    def serve(self, inputs: Batch) -> dict[str, Tensor]:
        """The head's outputs for rows that each hold one example."""
        return self.head.outputs(self.logits(inputs))
