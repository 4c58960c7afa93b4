"""`jax.checkpoint`, in a form that also saves memory on a CPU."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def in_order(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """The CPU's compiler drops barriers, and would recompute every layer before it needs any.

    It cannot begin a branch before the gradient that decides it has arrived.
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
