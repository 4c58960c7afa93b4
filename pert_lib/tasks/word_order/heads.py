"""The pointer heads for word order. Shapes: E examples, N positions, H hidden size."""

from typing import Any

import keras
import numpy as np
from keras import ops

import modeling
from modeling import BertConfig, BertModel, Tensor
from objectives import Batch
from pert_lib.tasks.head import Arrays, Head, by_example

_LARGE_WEIGHT = 0.2  # Ten times BERT's usual standard deviation.
# A narrower model already trains at a high rate, and a faster head only makes it overfit sooner.
_NARROWEST_WITH_FAST_HEAD = 768


class _Pointing(Head):
    task = "word_order"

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

    def start(self, trained: Arrays, size: int, targets: np.ndarray, weights: np.ndarray) -> Arrays:
        """Starts a new head so that it learns about as fast as at ten times the encoder's rate.

        A logit sums the products of a query's units and a key's. Here one factor of each product is
        zero, so the logits start free of noise. The other is large, which magnifies every update of
        the first. The bias starts with near words likelier than far ones.
        """
        norm = trained.get("bert/encoder/layer_0/output/LayerNorm/gamma", ())  # [H]
        if len(norm) < _NARROWEST_WITH_FAST_HEAD or self.sizing_weight in trained:
            return {}
        width, reach = modeling.PointerHead.WIDTH, modeling.PointerHead.REACH
        large = np.random.default_rng(0).normal(0, _LARGE_WEIGHT, (len(norm), width))
        is_first_half = np.arange(width) < width // 2
        skipped = np.abs(np.arange(-reach, reach + 1) - 1)
        prior = -1.5 * np.log(np.maximum(skipped / 3, 1))
        prior[reach] = -8  # No word follows itself.
        return {
            f"{self.scope}/query/kernel": large * ~is_first_half,
            f"{self.scope}/key/kernel": large * is_first_half,
            self.sizing_weight: prior / modeling.PointerHead.BIAS_SCALE,
        }


class PositionPointer(_Pointing):
    """PerLM's own head: each position points at the token that belongs there."""

    name, scope = "positions", "cls/positions"
    sizing_weight = "cls/positions/output_bias"

    def layer(self, config: BertConfig, size: int, seed: int, dtype: Any) -> keras.Layer:
        return modeling.PerLMHead(config, seed, self.scope, dtype=dtype)

    def inherited(self, trained: Arrays) -> Arrays:
        names = (name for name in trained if name.startswith("cls/perlm/"))
        return {name.replace("cls/perlm", self.scope): trained[name] for name in names}
