"""`modeling.attend` with a gradient written out, for XLA, in fewer passes over the scores.

Shapes are as in `modeling.py`. The softmax's division and dropout's scaling are applied to the
context [B, A, N, D], not to the weights [B, A, N, N], and the mask is drawn only once.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

import modeling
from modeling import Tensor


def for_platform(platform: str) -> Callable[..., Tensor]:
    """A GPU's compiler makes as few passes of the plain form by itself."""
    return (
        modeling.attend
        if platform == "gpu"
        else functools.partial(attend, compact=platform == "tpu")
    )


def attend(
    projected: Tensor,
    groups: Sequence[Tensor],
    mask: modeling.DropoutMask | None,
    compact: bool = True,
) -> Tensor:
    """With `compact`, the gradient needs one array of weights, whose signs are the mask.

    That suits a TPU, which can unpack it on the way into a product. A CPU would store it twice.
    """
    dtype, rate = projected.dtype, mask.rate if mask else 0.0

    @ops.custom_gradient
    def run(projected: Tensor, bias: Tensor, *keys: Tensor) -> tuple[Tensor, Callable]:
        query, key, value = ops.unstack(ops.transpose(projected, (2, 0, 3, 1, 4)))
        scores = _wide(ops.matmul(query, _flipped(key))) + bias
        powers = ops.exp(scores - ops.max(scores, -1, keepdims=True))
        share = 1 / ops.sum(powers, -1, keepdims=True)
        marked = powers
        if keys:
            is_kept = modeling.DropoutMask(keys[0], keys[1], rate).kept()
            marked = ops.where(is_kept, powers, -powers if compact else 0.0)
        marked = ops.cast(marked, dtype)

        def kept() -> Tensor:
            return ops.relu(marked) if compact and keys else marked

        def scaled(x: Tensor) -> Tensor:
            return ops.cast(_wide(x) * (share / (1 - rate)), dtype)

        context = scaled(ops.matmul(kept(), value))

        def gradient(upstream: Tensor) -> tuple[Any, ...]:
            upstream = ops.swapaxes(upstream, 1, 2)
            # The softmax's gradient subtracts a weighted mean over the keys, which equals this.
            mean = ops.sum(_wide(upstream) * _wide(context), -1, keepdims=True) * share
            upstream = scaled(upstream)
            of_kept = _wide(kept()) * _wide(ops.matmul(upstream, _flipped(value)))
            of_scores = of_kept - (ops.abs(_wide(marked)) if compact else powers) * mean
            of_scores = ops.cast(of_scores, dtype)
            parts = (
                ops.matmul(of_scores, key),
                ops.matmul(_flipped(of_scores), query),
                ops.matmul(_flipped(kept()), upstream),
            )
            return ops.transpose(ops.stack(parts), (1, 3, 0, 2, 4)), None, *[None] * len(keys)

        return ops.swapaxes(context, 1, 2), gradient

    return run(projected, modeling.attention_bias(groups), *(mask[:2] if mask else ()))


def _wide(x: Tensor) -> Tensor:
    return ops.cast(x, "float32")


def _flipped(x: Tensor) -> Tensor:
    return ops.swapaxes(x, -1, -2)
