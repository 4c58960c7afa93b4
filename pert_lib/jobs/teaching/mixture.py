"""The student's batches: labelled rows mixed with taught ones, of which few are in memory at once.

Training runs in rounds of equal length. A round takes the next features of both kinds, and shuffles
them together. It depends only on its number and the seed, so a resumed run finds it again.
"""

import bisect
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from pert_lib.arrays.hosts import ONLY_HOST, Host
from pert_lib.files.temporary import DiskList
from pert_lib.tasks.features import Features
from pert_lib.tasks.multi_hot import MultiHot
from pert_lib.tasks.teaching import Teaching
from pert_lib.training import batching
from pert_lib.training.update import Schedule

# Each round builds a `tf.data` pipeline, which takes as long as a few steps of a small model.
_MOST_FEATURES_PER_ROUND = 1 << 15
_MOST_VALUES_PER_ROUND = 1 << 22


@dataclasses.dataclass(frozen=True)
class _Stream:
    """Endless passes over some blocks of features. Each pass shuffles each block anew."""

    load: Callable[[int], Features]
    ends: Sequence[int]  # Where each block ends, within a pass.
    seed: int

    def take(self, start: int, count: int) -> Iterator[tuple[Features, int]]:
        """Yields (block, index in it) for `count` features, from position `start` on."""
        load, stop = functools.cache(self.load), start + count
        while start < stop:
            number, at = divmod(start, self.ends[-1])
            block = load(index := bisect.bisect_right(self.ends, at))
            order = batching.shuffled(block, block.epoch_size, _derived(self.seed, number, index))
            taken = order[at - self.ends[index] :][: stop - start].tolist()
            yield from zip(itertools.repeat(block), taken)
            start += len(taken)


def _derived(*seeds: int) -> int:
    return int(np.random.SeedSequence(seeds).generate_state(1)[0])


class Mixture:
    def __init__(
        self,
        teaching: Teaching,
        labelled: Features,
        taught: Iterable[Features],
        labelled_share: float,
        schedule: Schedule,
        micro_batch_size: int,
    ) -> None:
        self._teaching, self._labelled, self._schedule = teaching, labelled, schedule
        self._micro_batch_size, self._longest = micro_batch_size, max(labelled.sizes())
        blocks, sizes, values = DiskList(), list[int](), 0.0
        self._taught_arrays, self._per_token = list[str](), labelled.per_token
        for features in (x for x in taught if x.ids):
            kept = {"examples": range(len(features.examples)), "origins": features.owners()}
            blocks.append({k: x for k, x in (vars(features) | kept).items() if k != "setup"})
            sizes.append(features.epoch_size)
            self._longest = max(self._longest, *features.sizes())
            self._taught_arrays, self._per_token = list(features.arrays), features.per_token
            arrays = itertools.chain(features.ids, *features.arrays.values())
            values = max(values, sum(map(np.size, arrays)) / len(features.ids))

        most = min(_MOST_FEATURES_PER_ROUND, _MOST_VALUES_PER_ROUND / max(values, 1))
        self.steps_per_round = min(
            math.ceil(most / schedule.train_batch_size), schedule.num_train_steps
        )
        total, seed = self.steps_per_round * schedule.train_batch_size, schedule.random_seed
        from_labelled = round(labelled_share * total) if blocks else total
        self._sources = (
            (_Stream(lambda _: labelled, [labelled.epoch_size], seed), from_labelled),
            (
                _Stream(
                    lambda index: Features(labelled.setup, **blocks[index]),
                    list(itertools.accumulate(sizes)),
                    seed + 1,
                ),
                total - from_labelled,
            ),
        )
        # A step is compiled for one shape, so all rounds get as many rows as the fullest needs.
        rounds = range(math.ceil(schedule.num_train_steps / self.steps_per_round))
        self._rows = max(self._plan(x, self._inputs(self._members(x))).rows for x in rounds)

    def batches(self, first_step: int, host: Host = ONLY_HOST) -> tf.data.Dataset:
        """The batches from `first_step` to the end of its round."""
        number, step = divmod(first_step, self.steps_per_round)
        features = self._inputs(members := self._members(number))
        features.per_token = self._per_token
        for name in dict.fromkeys([*self._labelled.arrays, *self._taught_arrays]):
            features.arrays[name] = [self._entry(name, *member) for member in members]
        packs = self._teaching.settings.pack_sequences
        plan = dataclasses.replace(self._plan(number, features), rows=self._rows, packed=packs)
        return batching.batches(features, plan, step, host)

    def _members(self, number: int) -> list[tuple[Features, int]]:
        return [x for stream, count in self._sources for x in stream.take(number * count, count)]

    def _inputs(self, members: Sequence[tuple[Features, int]]) -> Features:
        return Features(
            self._labelled.setup,
            ids=[block.ids[index] for block, index in members],
            first_lengths=[block.first_lengths[index] for block, index in members],
        )

    def _plan(self, number: int, features: Features) -> batching.BatchPlan:
        schedule, size = self._schedule, self._micro_batch_size
        return batching.plan_training(
            features,
            self.steps_per_round,
            schedule.train_batch_size // size,
            size,
            _derived(schedule.random_seed, number),
            self._teaching.settings.pack_sequences,
            self._longest,
        )

    def _entry(self, name: str, block: Features, index: int) -> np.ndarray:
        """One feature's entry in the array `name`, which only the other kind may have."""
        if isinstance(array := block.arrays.get(name), MultiHot):
            return array.rows([index])[0]
        if array is not None:
            return array[index]
        targets = self._entry("targets", block, index)
        if name == "target_weights":
            return np.ones(np.shape(targets), np.float32)
        tokens, labels = len(block.ids[index]), len(block.setup.labels)
        return self._teaching.as_probabilities(targets, tokens, labels).astype(np.float32)
