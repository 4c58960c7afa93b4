"""The pointer heads for word order. Shapes: E examples, N positions, H hidden size."""

from typing import Any

import keras
from keras import ops

import modeling
from modeling import BertConfig, BertModel, Tensor
from objectives import Batch
from pert_lib.tasks.head import Arrays, Head, by_example


class _Pointing(Head):
    task, fixed_size = "word_order", 1

    def logits(self, encoder: BertModel, layer: keras.Layer, batch: Batch, seed: Tensor) -> Tensor:
        states = by_example(encoder.encode(batch, seed)[-1], batch, filler=0.0)  # [E, N, H]
        mask = batch["input_mask"]
        if "starts" in batch:
            mask = ops.cast(ops.arange(states.shape[1]) < batch["lengths"][:, None], "int32")
        return layer(states, None, {"input_ids": mask, "input_mask": mask}, seed=seed)  # [E, N, N]


class NextPointer(_Pointing):
    """Each word's last piece, and [CLS], points at the word that follows it in the right order."""

    name, scope = "pointer", "cls/pointer"
    sizing_weight = "cls/pointer/distance_bias"

    def layer(self, config: BertConfig, size: int, seed: int, dtype: Any) -> keras.Layer:
        return modeling.PointerHead(config, seed, dtype=dtype)


class PositionPointer(_Pointing):
    """PerLM's own head: each position points at the token that belongs there."""

    name, scope = "positions", "cls/positions"
    sizing_weight = "cls/positions/output_bias"

    def layer(self, config: BertConfig, size: int, seed: int, dtype: Any) -> keras.Layer:
        return modeling.PerLMHead(config, seed, self.scope, dtype=dtype)

    def inherited(self, trained: Arrays) -> Arrays:
        names = (name for name in trained if name.startswith("cls/perlm/"))
        return {name.replace("cls/perlm", self.scope): trained[name] for name in names}
