"""Attention as Pallas kernels that never write the scores to memory, with the model's own dropout.

The method is FlashAttention's (Dao et al., 2022): the softmax is built up a block of keys at a
time, and the gradient computes the scores again. TPUs and GPUs run the same two kernels.

Shapes are as in `modeling.py`. A "program" is one instance of a kernel in the Pallas grid. It reads
one attention head of one row, and writes the output for one block of positions, called its "own"
block. In a tile of scores, `down` masks the rows and `across` masks the columns.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

import modeling

Ref = Any
Block = Any  # A slice of the positions.
_LOG2_E = math.log2(math.e)  # The kernels use exp2, which the hardware computes natively.


class Tiles(NamedTuple):
    own: int  # The maximum size of the block of positions that one program writes.
    other: int  # The maximum size of the blocks that the program's inner loop reads.
    warps: int = 4
    stages: int = 3


@dataclasses.dataclass(frozen=True)
class Target:
    """The tile sizes and memory layout for one kind of device.

    A GPU reads each head in place from [B, N, 3, A, D]. A TPU needs a transpose to [B, 3, A, N, D].
    """

    forward: Tiles
    backward: Tiles
    is_gpu: bool = False
    interpret: bool = False


TPU = Target(Tiles(512, 512), Tiles(512, 512))
GPU = Target(Tiles(128, 64), Tiles(64, 64), is_gpu=True)
INTERPRETED = dataclasses.replace(TPU, interpret=True)


class _Side(NamedTuple):
    """The group ids and dropout numbers of either the queries or the keys.

    See `modeling.attention_groups` and `modeling.DropoutMask`.
    """

    groups: Any  # [B, 1, 1, N]
    dropout: Any  # [B, A, 1, N] for the queries, and [1, 1, 1, N] for the keys.

    def column(self, block: Block) -> "_Side":
        return _Side(*(_column(ref, block) for ref in self))

    def row(self, block: Block) -> "_Side":
        return _Side(*(ref[:, block] for ref in self))


def attend(
    target: Target,
    projected: jax.Array,
    groups: Sequence[jax.Array],
    mask: modeling.DropoutMask | None,
) -> jax.Array:
    """Does what `modeling.attend` does."""
    rows, length, _, heads, size = projected.shape
    # On a GPU, tile sizes must be powers of two, and a matmul must be at least 16 wide.
    extra_size = max(pl.next_power_of_2(size), 16) - size if target.is_gpu else 0
    extra_length = -length % (64 if target.is_gpu else 128)

    def padded(x: Any, shape: tuple[int, int], fill: int) -> jax.Array:
        x = jnp.broadcast_to(x, (*shape, length))
        return jnp.pad(x, [(0, 0), (0, 0), (0, extra_length)], constant_values=fill)[:, :, None]

    row_keys, column_keys = (mask.rows[..., 0], mask.columns) if mask else (1, 1)
    queries = _Side(padded(groups[0][:, None], (rows, 1), -1), padded(row_keys, (rows, heads), 1))
    keys = _Side(padded(groups[1][:, None], (rows, 1), -2), padded(column_keys, (1, 1), 1))
    projected = jnp.pad(projected, [(0, 0), (0, extra_length), (0, 0), (0, 0), (0, extra_size)])
    run = functools.partial(_attend, target, mask.rate if mask else 0.0, queries, keys)
    context = run(projected) if target.is_gpu else run(jnp.moveaxis(projected, 1, 3)).swapaxes(1, 2)
    return context[:, :length, :, :size]


def _column(ref: Ref, block: Block) -> jax.Array:
    return ref[0, block][:, None]


def _product(a: jax.Array, b: jax.Array, transposed: bool = False) -> jax.Array:
    axes = ((1,), (1 if transposed else 0,)), ((), ())
    return jax.lax.dot_general(a.astype(b.dtype), b, axes, preferred_element_type=jnp.float32)


def _scores(a: jax.Array, b: jax.Array, down: _Side, across: _Side) -> jax.Array:
    """Returns the masked scores times log2(e), so that the softmax can use exp2."""
    scores = _product(a, b, transposed=True) * _LOG2_E
    return jnp.where(down.groups == across.groups, scores, modeling.MASKED)


def _dropped(x: jax.Array, rate: float, down: _Side, across: _Side) -> jax.Array:
    """Zeroes the dropped elements. The caller scales its far smaller result by 1 / (1 - rate)."""
    mask = modeling.DropoutMask(down.dropout, across.dropout, rate)
    return jnp.where(mask.kept(), x, 0.0) if rate else x


class _Program(NamedTuple):
    target: Target
    tiles: Tiles
    length: int
    rate: float

    def block(self, index: jax.Array, size: int) -> Block:
        is_all = size == self.length
        return slice(None) if is_all else pl.ds(pl.multiple_of(index * size, size), size)

    def own_block(self) -> Block:
        return self.block(pl.program_id(0 if self.target.is_gpu else 2), self.tiles.own)

    def over_blocks(self, visit: Callable[[Block, Any], Any], start: Any) -> Any:
        size = self.tiles.other
        if size == self.length:
            return visit(slice(None), start)
        step = lambda index, carry: visit(self.block(index, size), carry)  # noqa: E731
        return jax.lax.fori_loop(0, self.length // size, step, start)

    def at(self, part: int, block: Block) -> tuple[Any, ...]:
        """The index of some queries (part 0), keys (1) or values (2)."""
        return (block, part) if self.target.is_gpu else (part, block)


def _forward(
    program: _Program, projected: Ref, queries: _Side, keys: _Side, context: Ref, log_totals: Ref
) -> None:
    own, rate = program.own_block(), program.rate
    query, down = projected[program.at(0, own)], queries.column(own)

    def visit(block: Block, carry: Any) -> Any:
        summed, total, highest = carry
        across = keys.row(block)
        scores = _scores(query, projected[program.at(1, block)], down, across)
        new_highest = jnp.maximum(highest, scores.max(1, keepdims=True))
        weights, shrink = jnp.exp2(scores - new_highest), jnp.exp2(highest - new_highest)
        more = _product(_dropped(weights, rate, down, across), projected[program.at(2, block)])
        return summed * shrink + more, total * shrink + weights.sum(1, keepdims=True), new_highest

    column = jnp.zeros((len(query), 1), jnp.float32)
    start = jnp.zeros(query.shape, jnp.float32), column, column - jnp.inf
    summed, total, highest = program.over_blocks(visit, start)
    context[...] = (summed * (1 / (total * (1 - rate)))).astype(context.dtype)
    log_totals[...] = (highest + jnp.log2(total)).T


def _backward(
    program: _Program,
    projected: Ref,
    queries: _Side,
    keys: _Side,
    upstream: Ref,
    log_totals: Ref,
    means: Ref,
    gradients: Ref,
) -> None:
    """Computes the gradients of the keys, values and queries in the program's own block.

    A loop over all queries gives the gradients of the block's keys and values. A second loop, over
    all keys, gives the gradient of the block's queries.
    """
    own, rate = program.own_block(), program.rate

    def write(part: int, gradient: jax.Array) -> None:
        scaled = gradient * (1 / (1 - rate))
        gradients[program.at(part, slice(None))] = scaled.astype(gradients.dtype)

    key, value, down = (
        projected[program.at(1, own)],
        projected[program.at(2, own)],
        keys.column(own),
    )

    def visit_queries(block: Block, carry: Any) -> Any:
        query, d_context, across = (
            projected[program.at(0, block)],
            upstream[block],
            queries.row(block),
        )
        weights = jnp.exp2(_scores(key, query, down, across) - log_totals[:, block])
        kept = _dropped(weights, rate, down, across)
        d_scores = kept * _product(value, d_context, transposed=True) - weights * means[:, block]
        return carry[0] + _product(d_scores, query), carry[1] + _product(kept, d_context)

    zeros = jnp.zeros(key.shape, jnp.float32)
    d_keys, d_values = program.over_blocks(visit_queries, (zeros, zeros))
    write(1, d_keys)
    write(2, d_values)

    query, d_context, down = projected[program.at(0, own)], upstream[own], queries.column(own)
    log_total, mean = _column(log_totals, own), _column(means, own)

    def visit_keys(block: Block, carry: jax.Array) -> jax.Array:
        key, across = projected[program.at(1, block)], keys.row(block)
        weights = jnp.exp2(_scores(query, key, down, across) - log_total)
        d_weights = _product(d_context, projected[program.at(2, block)], transposed=True)
        return carry + _product(weights * (_dropped(d_weights, rate, down, across) - mean), key)

    write(0, program.over_blocks(visit_keys, zeros))


class _Grid:
    """The Pallas grid, with a program for each row, head and block, and its block specs."""

    def __init__(self, target: Target, tiles: Tiles, rate: float, projected: jax.Array) -> None:
        shape = projected.shape
        self.rows, self.size = shape[0], shape[-1]
        length, self.heads = (shape[1], shape[3]) if target.is_gpu else (shape[3], shape[2])
        own, other = (math.gcd(size, length) for size in tiles[:2])
        self.program = _Program(target, tiles._replace(own=own, other=other), length, rate)

    def _spec(self, shape: Sequence[int | None], index: Callable[..., Any]) -> pl.BlockSpec:
        # Order the grid so that consecutive programs work on the same head. A GPU iterates fastest
        # over the grid's first axis, and a TPU over its last.
        order = -1 if self.program.target.is_gpu else 1
        return pl.BlockSpec(shape, lambda *place: index(*place[::order]))

    def _positions(self, own: bool) -> int:
        return self.program.tiles.own if own else self.program.length

    def of_heads(self, parts: int = 0, own: bool = False) -> pl.BlockSpec:
        """The block spec for the stacked queries, keys and values (`parts=3`), or the context."""
        count, all_parts, first = self._positions(own), [parts] * bool(parts), [0] * bool(parts)
        if self.program.target.is_gpu:
            shape = None, count, *all_parts, None, self.size
            return self._spec(shape, lambda row, head, i: (row, i if own else 0, *first, head, 0))
        shape = None, *all_parts, None, count, self.size
        return self._spec(shape, lambda row, head, i: (row, *first, head, i if own else 0, 0))

    def of_numbers(self, like: Any, own: bool = False) -> pl.BlockSpec:
        """The block spec for one number per position: [B, A, 1, N], where B and A may be 1."""
        by_row, by_head = (size > 1 for size in like.shape[:2])
        return self._spec(
            (None, None, 1, self._positions(own)),
            lambda row, head, i: (row if by_row else 0, head if by_head else 0, 0, i if own else 0),
        )

    def run(self, kernel: Callable[..., None], inputs: Any, outputs: Any, **specs: Any) -> Any:
        target, tiles, length, _ = self.program
        scores = self.rows * self.heads * length**2
        products, powers = (2, 1) if kernel is _forward else (7, 2)
        # Each array is transferred only once, since a head stays in on-chip memory while its blocks
        # are processed.
        moved = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves((inputs, outputs)))
        settings: Any
        if target.is_gpu:
            from jax.experimental.pallas import triton

            # A head of over 128 bytes (BERT's 64 values in half precision) leaves less on-chip
            # memory for prefetching, so it gets fewer pipeline stages.
            stages = tiles.stages if self.size * inputs[0].dtype.itemsize <= 128 else 2
            settings = triton.CompilerParams(num_warps=tiles.warps, num_stages=stages)
        else:
            from jax.experimental.pallas import tpu

            # Each program writes separate outputs, so a chip's two cores can split any axis.
            settings = tpu.CompilerParams(dimension_semantics=("parallel",) * 3)
        return pl.pallas_call(
            functools.partial(kernel, self.program),
            outputs,
            grid=(self.rows, self.heads, length // tiles.own)[:: -1 if target.is_gpu else 1],
            compiler_params=settings,
            cost_estimate=pl.CostEstimate(
                flops=2 * products * scores * self.size,
                transcendentals=powers * scores,
                bytes_accessed=moved,
            ),
            interpret=target.interpret,
            name=f"attention{kernel.__name__}",
            **specs,
        )(*inputs)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _attend(
    target: Target, rate: float, queries: _Side, keys: _Side, projected: jax.Array
) -> jax.Array:
    return _attend_and_keep(target, rate, queries, keys, projected)[0]


def _attend_and_keep(
    target: Target, rate: float, queries: _Side, keys: _Side, projected: jax.Array
) -> tuple[jax.Array, Any]:
    grid = _Grid(target, target.forward, rate, projected)
    one_part = jax.eval_shape(lambda x: x[:, :, 0] if target.is_gpu else x[:, 0], projected)
    context, log_totals = grid.run(
        _forward,
        (projected, queries, keys),
        (one_part, jax.ShapeDtypeStruct(queries.dropout.shape, jnp.float32)),
        in_specs=(grid.of_heads(3), *jax.tree.map(grid.of_numbers, (queries, keys))),
        out_specs=(grid.of_heads(own=True), grid.of_numbers(queries.dropout, own=True)),
    )
    return context, (queries, keys, projected, context, log_totals)


def _gradient(target: Target, rate: float, kept: Any, upstream: jax.Array) -> tuple[Any, ...]:
    queries, keys, projected, context, log_totals = kept
    grid = _Grid(target, target.backward, rate, projected)
    # The softmax's gradient subtracts the attention-weighted mean, over the keys, of the weights'
    # gradient. That mean equals the dot product of `upstream` and `context`.
    means = (upstream.astype(jnp.float32) * context.astype(jnp.float32)).sum(-1) * (1 - rate)
    means = (means.swapaxes(1, 2) if target.is_gpu else means)[:, :, None]
    sides, numbers = jax.tree.map(grid.of_numbers, ((queries, keys), (log_totals, means)))
    gradients = grid.run(
        _backward,
        (projected, queries, keys, upstream, log_totals, means),
        jax.ShapeDtypeStruct(projected.shape, projected.dtype),
        in_specs=(grid.of_heads(3), *sides, grid.of_heads(), *numbers),
        out_specs=grid.of_heads(3, own=True),
    )
    return None, None, gradients


_attend.defvjp(_attend_and_keep, _gradient)
