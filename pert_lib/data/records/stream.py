"""Batches of records, in an order that is a function of the seed and the step.

Each epoch shuffles the shards and interleaves them a few at a time. That stream is shuffled within
blocks of a fixed size. Since each shard's record count is known, a resumed run goes straight to the
shards that it was reading, and re-reads only those. In training, each host parses and permutes only
its own rows.
"""

import dataclasses
from collections.abc import Iterator, Mapping

import tensorflow as tf

import permutation
from pert_lib import objective_kinds
from pert_lib.arrays.hosts import ONLY_HOST, Host
from pert_lib.data.examples.masking import AddedMasks
from pert_lib.data.examples.permuter import Permuter
from pert_lib.data.pipelines import map_in_parallel
from pert_lib.data.records.inspection import RecordSet

_READERS = 4
_BLOCK = 8192
# Evaluation masks rows in groups of this fixed size, so its masks do not depend on the batch size.
_MASKED_TOGETHER = 64
# These bound the time and the memory that a `sample` of a large corpus takes.
_SAMPLE_TOKENS, _SAMPLE_BATCH_TOKENS = 20_000_000, 500_000


@dataclasses.dataclass(frozen=True)
class SelectionSchedule:
    """Selects more tokens early in a run, when each prediction still has much to teach."""

    initial_rate: float
    num_train_steps: int
    slots: int  # The predictions that a row needs room for at the higher rate.

    def applied_to(self, permuter: Permuter, step: tf.Tensor) -> Permuter:
        """The rate falls in a line, from `initial_rate` to the permuter's own."""
        final = permuter.options.rate
        remaining = tf.maximum(1 - tf.cast(step, tf.float32) / self.num_train_steps, 0)
        rate = final + (self.initial_rate - final) * remaining
        return dataclasses.replace(
            permuter, options=dataclasses.replace(permuter.options, rate=rate)
        )


def training_batches(
    records: RecordSet,
    batch_size: int,
    seed: int,
    first_step: int = 0,
    permuter: Permuter | None = None,
    host: Host = ONLY_HOST,
    masks: AddedMasks | None = None,
    selection: SelectionSchedule | None = None,
) -> tf.data.Dataset:
    """Returns this host's rows of an endless stream of batches, starting at `first_step`.

    With a `permuter`, each record is put back in its original order and permuted anew every time it
    is read.
    """
    lengths = dict(records.layout.lengths)
    slots = selection.slots if selection else records.layout.max_predictions_per_seq
    lengths |= dict.fromkeys(records.layout.kind.targets, slots)

    def prepare(step: tf.Tensor, serialized: tf.Tensor) -> dict[str, tf.Tensor]:
        rows = records.layout.parse(host.rows_of(serialized))
        if permuter:
            at_step = selection.applied_to(permuter, step) if selection else permuter
            rows = _repermuted(rows, slots, at_step, _seed(seed, 0, step), host)
        size = batch_size // host.hosts
        return _for_model(rows, lengths, size, masks, _seed(seed, 3, step), host)

    batches = _shuffled(records, seed, first_step * batch_size).batch(batch_size, True)
    return map_in_parallel(batches.enumerate(first_step), prepare)


def evaluation_batches(
    records: RecordSet,
    batch_size: int,
    host: Host = ONLY_HOST,
    masks: AddedMasks | None = None,
    permuter: Permuter | None = None,
) -> tf.data.Dataset:
    """Yields every record once. The last batch is padded with empty rows of zero weight.

    A `permuter` permutes each record afresh, in the same way at every evaluation.
    """

    def filled(rows: permutation.Rows, size: int) -> dict[str, tf.Tensor]:
        return {
            name: tf.ensure_shape(
                tf.pad(x, [[0, size - tf.shape(x)[0]], [0, 0]]), [size, x.shape[1]]
            )
            for name, x in rows.items()
        }

    def prepare(number: tf.Tensor, serialized: tf.Tensor) -> dict[str, tf.Tensor]:
        rows = records.layout.parse(serialized)
        if permuter:
            slots = records.layout.max_predictions_per_seq
            rows = _repermuted(rows, slots, permuter, _seed(0, 5, number), ONLY_HOST)
        rows = filled(rows, _MASKED_TOGETHER)
        return _for_model(
            rows, records.layout.lengths, _MASKED_TOGETHER, masks, _seed(0, 4, number), ONLY_HOST
        )

    def share(rows: permutation.Rows) -> dict[str, tf.Tensor]:
        return {name: host.rows_of(x) for name, x in filled(rows, batch_size).items()}

    blocks = tf.data.TFRecordDataset(list(records.sidecars)).batch(_MASKED_TOGETHER)
    rows = map_in_parallel(blocks.enumerate(), prepare).unbatch().take(sum(records.counts))
    return rows.batch(batch_size).map(share)


def sample(records: RecordSet, seed: int) -> Iterator[permutation.Rows]:
    """Batches of the first records that training reads, as they are stored. None comes twice."""
    length = records.layout.max_seq_length
    first = _shuffled(records, seed, 0).take(min(_SAMPLE_TOKENS // length, sum(records.counts)))
    yield from (
        first.batch(_SAMPLE_BATCH_TOKENS // length).map(records.layout.parse).as_numpy_iterator()
    )


def _repermuted(
    rows: permutation.Rows, slots: int, permuter: Permuter, seed: tf.Tensor, host: Host
) -> dict[str, tf.Tensor]:
    original = {**rows, "input_ids": permutation.restore(rows)}
    return permuter(original, slots, seed, host)[0]


def _for_model(
    rows: permutation.Rows,
    lengths: Mapping[str, int],
    size: int,
    masks: AddedMasks | None,
    seed: tf.Tensor,
    host: Host,
) -> dict[str, tf.Tensor]:
    rows = {name: tf.ensure_shape(rows[name], [size, length]) for name, length in lengths.items()}
    if masks:
        rows = masks.apply(rows, seed, host)
        lengths = {**lengths, **dict.fromkeys(objective_kinds.MASKED_TARGETS, masks.slots)}
    return {
        name: tf.ensure_shape(rows[name], [size, length])
        for name, length in lengths.items()
        if not name.endswith("_starts")
    }


def _seed(seed: int, *path: tf.Tensor | int) -> tf.Tensor:
    key = tf.constant([seed, 0], tf.int64)
    for part in path:
        key = tf.random.fold_in(key, tf.cast(part, tf.int64))
    return key


def _random_order(count: tf.Tensor | int, seed: tf.Tensor) -> tf.Tensor:
    return tf.argsort(tf.random.stateless_uniform([count], seed, dtype=tf.float64))


def _shuffled(records: RecordSet, seed: int, start: int) -> tf.data.Dataset:
    """Returns the endless shuffled stream of serialised records, without its first `start`."""
    paths, counts = tf.constant(list(records.sidecars)), tf.constant(records.counts, tf.int64)
    total = sum(records.counts)

    def epoch(number: tf.Tensor) -> tf.data.Dataset:
        order = _random_order(len(records.counts), _seed(seed, 1, number))
        firsts = number * total + tf.cumsum(tf.gather(counts, order), exclusive=True)
        groups = tf.data.Dataset.from_tensor_slices((order, firsts)).batch(_READERS)
        return groups.filter(lambda shards, at: at[-1] + counts[shards[-1]] > start)

    def read_group(shards: tf.Tensor, firsts: tf.Tensor) -> tf.data.Dataset:
        def shuffle(block: tf.Tensor, serialized: tf.Tensor) -> tf.Tensor:
            order = _random_order(tf.size(serialized), _seed(seed, 2, firsts[0], block))
            return tf.gather(serialized, order)

        done = tf.maximum(start - firsts[0], 0)
        stream = tf.data.Dataset.from_tensor_slices(tf.gather(paths, shards)).interleave(
            lambda path: tf.data.TFRecordDataset(path, buffer_size=8 << 20), cycle_length=_READERS
        )
        blocks = stream.skip(done - done % _BLOCK).batch(_BLOCK).enumerate(done // _BLOCK)
        return blocks.map(shuffle).prefetch(1).unbatch().skip(done % _BLOCK)

    return tf.data.Dataset.counter(start // total).flat_map(epoch).flat_map(read_group)
