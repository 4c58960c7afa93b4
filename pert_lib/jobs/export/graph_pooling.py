"""`sentence_embedding.Recipe.pool` as a graph. Shapes: B texts, N positions, H hidden size."""

from keras import ops

from modeling import Tensor
from pert_lib.checkpoints.sentence_embedding import Recipe


def pooled(recipe: Recipe, states: Tensor, input_mask: Tensor) -> Tensor:
    mask = ops.cast(input_mask, "float32")[:, :, None]  # [B, N, 1]
    count = ops.maximum(ops.sum(mask, 1), 1.0)  # [B, 1]
    numbers = ops.cast(ops.arange(1, ops.shape(states)[1] + 1, dtype="int32"), "float32")[:, None]
    ways = {
        "cls": lambda: states[:, 0],
        "max": lambda: ops.max(states + (mask - 1) * 1e9, 1),
        "mean": lambda: ops.sum(states * mask, 1) / count,
        "mean_sqrt_len_tokens": lambda: ops.sum(states * mask, 1) / ops.sqrt(count),
        "weightedmean": lambda: ops.sum(states * mask * numbers, 1) * 2 / (count * (count + 1)),
        "lasttoken": lambda: ops.sum(states * ops.cast(numbers == count[:, None], "float32"), 1),
    }
    vectors = ops.concatenate([ways[name]() for name in recipe.poolings], 1)  # [B, poolings * H]
    if recipe.normalize:
        vectors /= ops.maximum(ops.sqrt(ops.sum(vectors * vectors, 1, keepdims=True)), 1e-12)
    return vectors[:, : recipe.truncate_dim]
