"""Lays fine-tuning examples out in batches of one static shape, with little padding.

Packing puts several short examples in one row. It changes an example's position within its batch,
never which batch it is in, so the loss stays the same.

A part is what one replica handles in one forward pass: a batch is split over the replicas and the
gradient accumulation steps. Shapes: P parts in a batch, E example slots and R rows in a part, N
positions in a row.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from pert_lib.arrays.hosts import ONLY_HOST, Host
from pert_lib.data.pipelines import map_in_parallel
from pert_lib.tasks.features import NO_TARGET, Features
from pert_lib.tasks.multi_hot import MultiHot

_EMPTY = -1


@dataclasses.dataclass(frozen=True)
class BatchPlan:
    members: np.ndarray  # [steps, P, E]: indices of features, or _EMPTY.
    starts: np.ndarray  # [steps, P, E]: each example's offset in its part's R * N positions.
    rows: int
    length: int
    packed: bool


def _row_length(sizes: Iterable[int], limit: int, pack: bool) -> int:
    longest = max(sizes)
    return min(limit, max(longest + -longest % 8, 64)) if pack else limit


def plan_training(
    features: Features, steps: int, parts: int, size: int, seed: int, pack: bool, longest: int = 0
) -> BatchPlan:
    """Cuts a shuffled stream of the features into batches.

    Several plans get rows of one length if each is given the `longest` feature of them all.
    """
    sizes = features.sizes()
    length = _row_length([longest, *sizes], features.setup.max_seq_length, pack)
    members = shuffled(features, steps * parts * size, seed).reshape(-1, size)
    starts, rows = np.broadcast_to(np.arange(size) * length, members.shape), size
    if pack:
        packed = _first_fit(np.array(sizes)[members], length)
        # The shape is static, so every batch gets as many rows as the fullest one needs.
        if packed.max() // length + 1 < size:
            starts, rows = packed, int(packed.max()) // length + 1
    shape = steps, parts, size
    return BatchPlan(members.reshape(shape), starts.reshape(shape), rows, length, rows < size)


def shuffled(features: Features, total: int, seed: int) -> np.ndarray:
    """`total` indices of features, in passes that are each shuffled anew.

    Under `samples_windows` a pass has one window of each example, and the next pass its next one.
    """
    owners = features.owners() if features.samples_windows else np.arange(len(features.ids))
    _, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
    offsets = np.random.default_rng(seed).integers(counts)
    passes = (
        np.random.default_rng([seed, number]).permutation(firsts + (offsets + number) % counts)
        for number in range(math.ceil(total / len(counts)))
    )
    return np.concatenate(list(passes))[:total]


def _first_fit(sizes: np.ndarray, length: int) -> np.ndarray:
    """Packs the examples of each part into rows of `length` tokens, by first-fit decreasing.

    `sizes` [parts, E] holds the examples' lengths. Returns their offsets in the part's flattened
    rows: sizes [3, 6, 4] with `length` 8 give [12, 0, 8].
    """
    batches = np.arange(len(sizes))
    used, starts = np.zeros_like(sizes), np.zeros_like(sizes)
    for column in np.argsort(-sizes, axis=1, kind="stable").T:
        size = sizes[batches, column]
        row = np.argmax(used <= (length - size)[:, None], axis=1)
        starts[batches, column] = row * length + used[batches, row]
        used[batches, row] += size
    return starts


class BatchShape(NamedTuple):
    """The dimensions, besides P and R, that a prediction step is compiled for."""

    length: int
    slots: int  # E


def _places(
    sizes: Iterable[int], rows: int, length: int, pack: bool
) -> Iterator[tuple[int, int, int]]:
    """Yields each feature's part, slot and offset. A new part begins when no row has room."""
    part, slot, used = 0, 0, [0] * rows
    for size in (x if pack else length for x in sizes):
        row = next((row for row in range(rows) if used[row] + size <= length), None)
        if row is None:
            row, part, slot, used = 0, part + 1, 0, [0] * rows
        yield part, slot, row * length + used[row]
        used[row] += size
        slot += 1


def shape_for(sizes: Sequence[int], limit: int, rows: int, pack: bool) -> BatchShape:
    """Returns one batch shape that fits features of these `sizes`, in rows of up to `limit`."""
    length = _row_length(sizes, limit, pack)
    last_slot = max(slot for _, slot, _ in _places(sizes, rows, length, pack))
    return BatchShape(length, last_slot // rows * rows + rows)


def plan_prediction(
    features: Features, parts: int, rows: int, pack: bool, whole: BatchShape | None = None
) -> BatchPlan:
    """Plans batches that hold every feature once, in order.

    If `features` is one chunk of a larger file, pass the shape for the entire file as `whole`, so
    that all chunks share one compiled step.
    """
    sizes = features.sizes()
    length, slots = whole or shape_for(sizes, features.setup.max_seq_length, rows, pack)
    places = list(_places(sizes, rows, length, pack))
    in_part, in_slot, starts = np.array(places).T
    shape = in_part[-1] // parts + 1, parts, slots
    plan = BatchPlan(np.full(shape, _EMPTY), np.zeros(shape, np.int64), rows, length, pack)
    plan.members[in_part // parts, in_part % parts, in_slot] = np.arange(len(places))
    plan.starts[in_part // parts, in_part % parts, in_slot] = starts
    return plan


def _gatherer(features: Features, name: str) -> Callable[[tf.Tensor], tf.Tensor]:
    """A function that takes entries of `features.arrays[name]` by their indices."""
    if not isinstance(array := features.arrays[name], MultiHot):
        return functools.partial(tf.gather, tf.constant(features.joined(name)))
    size = array.values.shape[1]
    label_ids = tf.RaggedTensor.from_row_lengths(
        np.fromiter(itertools.chain.from_iterable(array.label_ids), np.int64),
        list(map(len, array.label_ids)),
    )

    def gather(rows: tf.Tensor) -> tf.Tensor:
        own = tf.gather(label_ids, rows)
        places = tf.stack([own.value_rowids(), own.values], 1)
        marks = tf.scatter_nd(places, tf.ones_like(own.values), [rows.shape[0], size])
        return tf.where(marks > 0, array.values[1], array.values[0])

    return gather


def batches(
    features: Features, plan: BatchPlan, first_step: int = 0, host: Host = ONLY_HOST
) -> tf.data.Dataset:
    """Builds this host's share of each batch in `plan`, from `first_step` on.

    A batch holds the encoder's inputs [P * R, N] and, for each example [P * E], its start, its
    length and its entries of `features.arrays`. P counts only this host's parts.
    """
    sizes = np.array(features.sizes(), np.int32)
    all_ids = tf.constant(np.concatenate(features.ids))
    arrays = {name: _gatherer(features, name) for name in features.arrays}
    table = tf.constant(
        np.stack([np.cumsum(sizes) - sizes, sizes, features.first_segment_lengths()], 1), tf.int32
    )
    parts, slots = plan.members.shape[1] // host.hosts, plan.members.shape[2]
    part_origins = np.repeat(np.arange(parts, dtype=np.int32), slots) * plan.rows * plan.length

    def assemble(members: tf.Tensor, starts: tf.Tensor) -> dict[str, tf.Tensor]:
        index, known = tf.range(plan.length), tf.maximum(members, 0)
        origins, lengths, first_lengths = tf.unstack(tf.gather(table, known), axis=1)
        lengths = tf.where(members == _EMPTY, 0, lengths)
        real = index < lengths[:, None]  # [P * E, N]
        source = tf.where(real, origins[:, None] + index, 0)
        destination = tf.where(real, (part_origins + starts)[:, None] + index, 0)

        def spread(values: tf.Tensor) -> tf.Tensor:
            size = parts * plan.rows * plan.length
            flat = tf.math.unsorted_segment_sum(tf.where(real, values, 0), destination, size)
            return tf.reshape(flat, [parts * plan.rows, plan.length])

        def of_members(name: str) -> tf.Tensor:
            is_per_token = name in features.per_token
            values = arrays[name](source if is_per_token else known)
            filler = tf.cast(NO_TARGET if name == "targets" else 0, values.dtype)
            is_filled = real if is_per_token else members != _EMPTY
            further_axes = [tf.newaxis] * (values.shape.rank - is_filled.shape.rank)
            return tf.where(is_filled[..., *further_axes], values, filler)

        batch = {
            "input_ids": spread(tf.gather(all_ids, source)),
            "input_mask": spread(1),
            "segment_ids": spread(tf.cast(index >= first_lengths[:, None], tf.int32)),
            "starts": starts,
            "lengths": lengths,
            **{name: of_members(name) for name in arrays},
        }
        if plan.packed:
            batch["document_ids"] = spread(tf.range(1, parts * slots + 1)[:, None])
        return batch

    steps = tuple(
        x[first_step:].reshape(-1, host.hosts, parts * slots)[:, host.number].astype(np.int32)
        for x in (plan.members, plan.starts)
    )
    return map_in_parallel(tf.data.Dataset.from_tensor_slices(steps), assemble)
