"""Makes one vector of a text's token states, in the ways that sentence-transformers has.

Shapes: B texts, N positions, H hidden size.
"""

import dataclasses
from types import ModuleType
from typing import Any

import numpy as np

# Older sentence-transformers configs can turn on several modes, which are concatenated in this
# order.
MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


@dataclasses.dataclass(frozen=True)
class Pooling:
    poolings: tuple[str, ...]  # Some of `MODES`. Their vectors are concatenated.
    normalize: bool = False
    max_seq_length: int | None = None
    # Lower-case the text before the tokenizer, which may itself be cased.
    do_lower_case: bool = False
    prompt: str = ""
    truncate_dim: int | None = None

    def __post_init__(self) -> None:
        if not self.poolings or not set(self.poolings) <= set(MODES):
            raise ValueError(f"the pooling {list(self.poolings)} is unknown")

    def prepare(self, text: str) -> str:
        return (self.prompt + text).lower() if self.do_lower_case else self.prompt + text

    def width_for(self, hidden_size: int) -> int:
        width = hidden_size * len(self.poolings)
        return min(width, self.truncate_dim or width)

    def pool(self, states: Any, mask: Any, ops: ModuleType = np) -> Any:
        """From `states` [B, N, H] and a float32 `mask` [B, N] to vectors [B, width].

        `ops` is NumPy in the API, and `keras.ops` in the graph of an export.
        """
        mask = mask[:, :, None]  # [B, N, 1]
        count = ops.maximum(ops.sum(mask, 1), 1.0)  # [B, 1]
        numbers = ops.cumsum(mask, 1) * mask  # [B, N, 1]: 1, 2, 3..., and 0 at padding.
        is_last = ops.maximum(numbers - count[:, None] + 1, 0.0)
        modes = {
            "cls": lambda: states[:, 0],
            "max": lambda: ops.max(states + (mask - 1) * 1e9, 1),
            "mean": lambda: ops.sum(states * mask, 1) / count,
            "mean_sqrt_len_tokens": lambda: ops.sum(states * mask, 1) / ops.sqrt(count),
            "weightedmean": lambda: ops.sum(states * numbers, 1) * 2 / (count * (count + 1)),
            "lasttoken": lambda: ops.sum(states * is_last, 1),
        }
        vectors = ops.concatenate([modes[name]() for name in self.poolings], 1)
        if self.normalize:
            vectors /= ops.maximum(ops.sqrt(ops.sum(vectors * vectors, 1, keepdims=True)), 1e-12)
        return vectors[:, : self.truncate_dim]
