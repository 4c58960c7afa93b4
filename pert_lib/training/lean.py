"""`modeling.attend` with a custom gradient, which takes XLA fewer passes over the scores.

Shapes are as in `modeling.py`. The softmax's division and dropout's scaling are applied to the
context [B, A, N, D], not to the larger weights [B, A, N, N], and the dropout mask is computed only
once.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

import modeling
from modeling import Tensor


def for_platform(platform: str) -> Callable[..., Tensor]:
    """Picks the attention function. On a GPU, XLA fuses `modeling.attend` just as well."""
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
    """Computes the same result as `modeling.attend`.

    With `compact`, the backward pass keeps a single [B, A, N, N] array: the unnormalised attention
    weights, negated where dropout removes them. That suits a TPU, which decodes the signs as it
    feeds a matmul. A CPU would store the array a second time in decoded form.
    """
    dtype, rate = projected.dtype, mask.rate if mask else 0.0

    @ops.custom_gradient
    def run(projected: Tensor, bias: Tensor, *keys: Tensor) -> tuple[Tensor, Callable]:
        query, key, value = ops.unstack(ops.transpose(projected, (2, 0, 3, 1, 4)))
        scores = _float32(ops.matmul(query, _transposed(key))) + bias
        exps = ops.exp(scores - ops.max(scores, -1, keepdims=True))
        inverse_sum = 1 / ops.sum(exps, -1, keepdims=True)
        marked = exps
        if keys:
            is_kept = modeling.DropoutMask(keys[0], keys[1], rate).kept()
            marked = ops.where(is_kept, exps, -exps if compact else 0.0)
        marked = ops.cast(marked, dtype)

        def kept() -> Tensor:
            return ops.relu(marked) if compact and keys else marked

        def scaled(x: Tensor) -> Tensor:
            return ops.cast(_float32(x) * (inverse_sum / (1 - rate)), dtype)

        context = scaled(ops.matmul(kept(), value))

        def gradient(upstream: Tensor) -> tuple[Any, ...]:
            upstream = ops.swapaxes(upstream, 1, 2)
            # The softmax's gradient subtracts the attention-weighted mean, over the keys, of the
            # weights' gradient. That mean equals the dot product of `upstream` and `context`.
            mean = ops.sum(_float32(upstream) * _float32(context), -1, keepdims=True) * inverse_sum
            upstream = scaled(upstream)
            d_kept = _float32(kept()) * _float32(ops.matmul(upstream, _transposed(value)))
            d_scores = d_kept - (ops.abs(_float32(marked)) if compact else exps) * mean
            d_scores = ops.cast(d_scores, dtype)
            parts = (
                ops.matmul(d_scores, key),
                ops.matmul(_transposed(d_scores), query),
                ops.matmul(_transposed(kept()), upstream),
            )
            return ops.transpose(ops.stack(parts), (1, 3, 0, 2, 4)), None, *[None] * len(keys)

        return ops.swapaxes(context, 1, 2), gradient

    return run(projected, modeling.attention_bias(groups), *(mask[:2] if mask else ()))


def _float32(x: Tensor) -> Tensor:
    return ops.cast(x, "float32")


def _transposed(x: Tensor) -> Tensor:
    return ops.swapaxes(x, -1, -2)
