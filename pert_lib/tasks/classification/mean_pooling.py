"""Reads a text by the mean of its tokens' states.

Shapes: E examples, N positions, H hidden size.
"""

from typing import Any

from keras import ops

import modeling
from modeling import BertConfig, LinearHead, Tensor
from objectives import Batch
from pert_config import LinearScope
from pert_lib.checkpoints import mean_pooling
from pert_lib.tasks.head import by_example


class MeanPooledHead(LinearHead):
    """A classifier whose pooler reads the normalised mean of the states, in place of [CLS]'s.

    A checkpoint shows that it has such a head by the weights of `norm`.
    """

    def __init__(self, config: BertConfig, classes: int, seed: int, **kwargs: Any) -> None:
        super().__init__(config, LinearScope.CLASSIFICATION, classes, seed, **kwargs)
        self.norm = self.block(modeling._LayerNorm, mean_pooling.NORM)

    def summarize(self, states: Tensor, batch: Batch) -> Tensor:
        """From the last layer's `states` to the pooler's input [E, H]."""
        states = ops.cast(states, "float32")
        if "starts" in batch:
            states = by_example(states, batch, filler=0.0)  # [E, N, H]
        else:
            states *= ops.cast(batch["input_mask"], "float32")[:, :, None]
        return self.norm(ops.sum(states, 1))  # The norm makes the same of a sum as of a mean.
