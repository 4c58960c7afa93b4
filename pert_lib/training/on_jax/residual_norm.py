"""A bias, dropout, a residual connection and a layer norm, as one Pallas kernel for a GPU.

XLA passes over the states twice for these, and four times for their gradients. Here each
direction is one pass.

Shapes: T tokens, which are the B * N positions of `modeling.py`, and H hidden units. A "program"
is one instance of a kernel in the Pallas grid. It holds one token at a time, since with several
Triton shuffles them through shared memory, and takes twice as long. A GPU's tiles must be powers of
two, so a token is a list of chunks: 768 units are three of 256, and 384 are 256 and 128.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton

import modeling

Ref = Any
Row = Any  # A slice that picks one token.
Chunks = list[jax.Array]

# The gradient's programs each sum the weights' gradients over this many tokens.
_TOKENS_PER_SUM = 32
_WIDEST_CHUNK = 256
_FORWARD_WARPS, _BACKWARD_WARPS = 1, 4


class _Inputs(NamedTuple):
    projected: Any  # [T, H]
    shortcut: Any  # [T, H]
    bias: Any  # [1, H]
    gamma: Any  # [1, H]
    beta: Any  # [1, H]


def add_and_normalize(
    projected: jax.Array,
    shortcut: jax.Array,
    bias: jax.Array,
    gamma: jax.Array,
    beta: jax.Array,
    mask: modeling.DropoutMask | None,
    epsilon: float,
    interpret: bool = False,
) -> jax.Array:
    """The layer norm of `dropout(projected + bias) + shortcut`."""
    width = projected.shape[-1]
    tokens = projected.size // width

    def by_token(x: jax.Array) -> jax.Array:
        return jnp.pad(x.reshape(tokens, -1), [(0, -tokens % _TOKENS_PER_SUM), (0, 0)])

    kernels = _Kernels(width, epsilon, mask.rate if mask else 0.0, interpret)
    dropout_keys = [by_token(mask.rows), mask.columns[None]] if mask else []
    inputs = _Inputs(by_token(projected), by_token(shortcut), bias[None], gamma[None], beta[None])
    return _apply(kernels, dropout_keys, inputs)[:tokens].reshape(projected.shape)


def _plus(a: Chunks, b: Chunks) -> Chunks:
    return list(map(jnp.add, a, b))


def _times(a: Chunks, b: Chunks) -> Chunks:
    return list(map(jnp.multiply, a, b))


@dataclasses.dataclass(frozen=True)
class _Kernels:
    """`keys` are the dropout mask's numbers for tokens [T, 1] and units [1, H], if there is one."""

    width: int
    epsilon: float
    dropout_rate: float
    interpret: bool

    def forward(self, keys: Sequence[Ref], inputs: _Inputs, output: Ref) -> None:
        normal, _ = self._normalized(keys, inputs, slice(None))
        scaled = _times(normal, self._read(inputs.gamma))
        self._write(output, _plus(scaled, self._read(inputs.beta)))

    def backward(self, keys: Sequence[Ref], inputs: _Inputs, upstream: Ref, *outputs: Ref) -> None:
        """Writes a gradient for each of `inputs`. A weight's covers only this program's tokens."""
        gradients = _Inputs(*outputs)

        def visit(token: jax.Array, sums: list[Chunks]) -> list[Chunks]:
            row = pl.ds(token, 1)
            d_output = self._read(upstream, row)
            normal, scale = self._normalized(keys, inputs, row)
            d_normal = _times(d_output, self._read(inputs.gamma))
            # The norm ignores a shift or a stretch of its input, so the gradient has neither.
            shift, stretch = self._mean(d_normal), self._mean(_times(d_normal, normal))
            d_summed = [
                (d - shift - x * stretch) * scale for d, x in zip(d_normal, normal, strict=True)
            ]
            d_projected = self._dropped(d_summed, keys, row)
            self._write(gradients.shortcut, d_summed, row)
            self._write(gradients.projected, d_projected, row)
            return list(map(_plus, sums, [d_projected, _times(d_output, normal), d_output]))

        of_weights = gradients.bias, gradients.gamma, gradients.beta
        zeros = [jnp.zeros((1, units.stop - units.start), jnp.float32) for units in self._chunks]
        sums = jax.lax.fori_loop(0, _TOKENS_PER_SUM, visit, [zeros] * len(of_weights))
        for ref, chunks in zip(of_weights, sums, strict=True):
            self._write(ref, chunks)

    def run(
        self, kernel: Callable[..., None], programs: int, warps: int, inputs: Any, outputs: Any
    ) -> Any:
        def spec(x: Any) -> pl.BlockSpec:
            """The programs divide an array's rows between them, but share an array of one row."""
            if x.shape[0] == 1:
                return pl.BlockSpec(x.shape, lambda _: (0, 0))
            return pl.BlockSpec((x.shape[0] // programs, x.shape[1]), lambda index: (index, 0))

        return pl.pallas_call(
            kernel,
            outputs,
            grid=(programs,),
            in_specs=jax.tree.map(spec, inputs),
            out_specs=jax.tree.map(spec, outputs),
            compiler_params=triton.CompilerParams(num_warps=warps, num_stages=1),
            interpret=self.interpret,
            name=f"residual_norm_{kernel.__name__}",
        )(*inputs)

    def _normalized(self, keys: Sequence[Ref], inputs: _Inputs, row: Row) -> tuple[Chunks, Any]:
        """Returns the norm before `gamma` and `beta`, and 1 over the standard deviation."""
        biased = _plus(self._read(inputs.projected, row), self._read(inputs.bias))
        summed = _plus(self._dropped(biased, keys, row), self._read(inputs.shortcut, row))
        mean = self._mean(summed)
        centred = [x - mean for x in summed]
        scale = jax.lax.rsqrt(self._mean(_times(centred, centred)) + self.epsilon)
        return [x * scale for x in centred], scale

    def _dropped(self, chunks: Chunks, keys: Sequence[Ref], row: Row) -> Chunks:
        if not keys:
            return chunks
        (of_tokens, of_units), rate = keys, self.dropout_rate
        masks = (modeling.DropoutMask(of_tokens[row], of_units[:, x], rate) for x in self._chunks)
        return [
            jnp.where(mask.kept(), x * (1 / (1 - rate)), 0.0)
            for mask, x in zip(masks, chunks, strict=True)
        ]

    def _mean(self, chunks: Chunks) -> jax.Array:
        # A sum across a chunk is slow, so chunks of one size are added to each other first.
        by_size = (functools.reduce(jnp.add, x) for _, x in itertools.groupby(chunks, jnp.shape))
        totals = (x.sum(1, keepdims=True) for x in by_size)
        return functools.reduce(jnp.add, totals) * (1 / self.width)

    @property
    def _chunks(self) -> list[slice]:
        stops = [0]
        while remaining := self.width - stops[-1]:
            stops.append(stops[-1] + min(2 ** int(math.log2(remaining)), _WIDEST_CHUNK))
        return list(itertools.starmap(slice, itertools.pairwise(stops)))

    def _read(self, ref: Ref, row: Row = slice(None)) -> Chunks:
        return [ref[row, units].astype(jnp.float32) for units in self._chunks]

    def _write(self, ref: Ref, chunks: Iterable[jax.Array], row: Row = slice(None)) -> None:
        for units, chunk in zip(self._chunks, chunks, strict=True):
            ref[row, units] = chunk.astype(ref.dtype)


def _like(x: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _apply(kernels: _Kernels, keys: list[Any], inputs: _Inputs) -> jax.Array:
    output = _like(inputs.projected)
    return kernels.run(kernels.forward, output.shape[0], _FORWARD_WARPS, (keys, inputs), output)


def _gradient(kernels: _Kernels, kept: Any, upstream: jax.Array) -> tuple[None, _Inputs]:
    programs = len(upstream) // _TOKENS_PER_SUM
    partial_sums = jax.ShapeDtypeStruct((programs, kernels.width), jnp.float32)
    outputs = (_like(upstream),) * 2 + (partial_sums,) * 3
    found = kernels.run(kernels.backward, programs, _BACKWARD_WARPS, (*kept, upstream), outputs)
    return None, _Inputs(*found[:2], *(x.sum(0, keepdims=True) for x in found[2:]))


_apply.defvjp(lambda kernels, *arguments: (_apply(kernels, *arguments), arguments), _gradient)
