"""The head that points at an answer. Shapes: E examples, N positions."""

import keras
from keras import ops

from modeling import BertModel, Tensor
from objectives import Batch
from pert_config import LinearScope
from pert_lib.tasks.head import Linear, by_example


class SpanFinder(Linear):
    name, task = "span", "questions"
    scope = LinearScope.SPAN
    architecture = "BertForQuestionAnswering"

    def logits(self, encoder: BertModel, layer: keras.Layer, batch: Batch, seed: Tensor) -> Tensor:
        # BERT has no dropout before this head.
        return by_example(layer(encoder.encode(batch, seed)[-1], seed=None), batch)  # [E, N, 2]

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        return super().losses(ops.swapaxes(logits, 1, 2), batch)

    def soft_losses(self, logits: Tensor, probabilities: Tensor) -> Tensor:
        return super().soft_losses(ops.swapaxes(logits, 1, 2), ops.swapaxes(probabilities, 1, 2))

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}
