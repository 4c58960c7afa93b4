"""The encoder with one of the fine-tuning heads."""

from collections.abc import Sequence

import modeling
from modeling import LinearHead, Tensor
from pert_lib.models.heads import HEADS
from pert_lib.models.objective import Batch, Objective


class TaskModel(Objective):
    metric_names = ("loss",)

    def __init__(
        self,
        config: modeling.BertConfig,
        kind: str,
        classes: int,
        seed: int = 0,
        dtype: str = "float32",
    ) -> None:
        super().__init__(config, seed, dtype)
        self.kind = kind
        scope, size = HEADS[kind].scope, HEADS[kind].fixed_size or classes
        self.head = LinearHead(config, scope, size, **self.head_options)

    def logits(self, batch: Batch, seed: Tensor = None) -> Tensor:
        return HEADS[self.kind].logits(self.encoder, self.head, batch, seed)

    def losses_of(self, logits: Tensor, batch: Batch) -> Tensor:
        """The loss of each of `batch["targets"]`."""
        return HEADS[self.kind].losses(logits, batch["targets"])

    def losses_at(self, step: int) -> tuple[str, ...]:
        return ("loss",)

    def weights_of(self, batch: Batch) -> dict[str, Tensor]:
        weights = HEADS[self.kind].weights(batch["targets"])
        return {"loss": weights * batch["target_weights"] if "target_weights" in batch else weights}

    def values_of(self, batch: Batch, seed: Tensor, losses: Sequence[str]) -> dict[str, Tensor]:
        return {"loss": self.losses_of(self.logits(batch, seed), batch)}

    def serve(self, inputs: Batch) -> dict[str, Tensor]:
        """The head's outputs for rows that each hold one example."""
        head, encoded = HEADS[self.kind], self.encoder(inputs)
        states = encoded["pooled_output" if head.reads_pooler else "sequence_output"]
        return head.outputs(self.head(states))
