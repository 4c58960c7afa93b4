"""`jax.checkpoint`, in a form that also saves memory on a CPU."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def in_order(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Like `jax.checkpoint`, but delays the recomputation until the upstream gradient is ready.

    XLA's CPU compiler drops the optimization barriers that `jax.checkpoint` relies on. It would
    then recompute every layer before the backward pass needs any, and save no memory. Here the
    recomputation is inside a `cond` whose predicate reads the upstream gradient, so it cannot start
    early.
    """

    @jax.custom_vjp
    def wrapped(*arguments: jax.Array) -> jax.Array:
        return function(*arguments)

    def gradient(arguments: Any, upstream: jax.Array) -> Any:
        return jax.lax.cond(
            jnp.isnan(upstream.ravel()[0]),
            lambda: tuple(jnp.full_like(x, jnp.nan) for x in arguments),
            lambda: jax.vjp(function, *arguments)[1](upstream),
        )

    wrapped.defvjp(lambda *arguments: (function(*arguments), arguments), gradient)
    return wrapped
