"""From features to logits and predictions: for a dev set, a file, and a call of the API alike."""

import abc
import itertools
import operator
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pert_lib.tasks.features import Features
from pert_lib.tasks.task import Task
from pert_lib.terminal import Progress

Row = tuple[np.ndarray, ...]  # The model's outputs for one feature.


class Logits(NamedTuple):
    rows: list[np.ndarray]  # One for each feature.
    # Each feature's summed loss and the weight of its targets, if the features have targets.
    losses: Sequence[tuple[float, float]] = ()

    @property
    def loss(self) -> float | None:
        return mean_loss(self.losses)


def mean_loss(losses: Sequence[tuple[float, float]]) -> float | None:
    weight = sum(weight for _, weight in losses)
    return sum(total for total, _ in losses) / weight if weight else None


class Predictor(abc.ABC):
    @abc.abstractmethod
    def stream(
        self, blocks: Iterable[Features], sizes: Sequence[int], batch_size: int
    ) -> Iterator[tuple[Features, Row]]:
        """Yields (block, outputs) for each feature in order. `sizes` has every feature's length."""

    def logits(self, features: Features, batch_size: int) -> Logits:
        results = self.stream([features], features.sizes(), batch_size)
        with Progress("Predicting", len(features.examples), "examples") as bar:
            found = [logits for _, logits in _by_block(results, bar)]
        return found[0] if found else Logits([])

    def predict(
        self, task: Task, features: Features, batch_size: int
    ) -> tuple[list[Any], float | None]:
        """One prediction for each example, and the loss."""
        logits = self.logits(features, batch_size)
        return task.decode(features, logits.rows), logits.loss

    def predict_blocks(
        self,
        task: Task,
        blocks: Iterable[Features],
        sizes: Sequence[int],
        count: int,
        batch_size: int,
    ) -> Generator[tuple[Sequence[Any], list[Any]], None, None]:
        """Yields each block's examples and predictions, for data that does not fit in memory."""
        for features, logits in self.logits_by_block(blocks, sizes, count, batch_size):
            yield features.examples, task.decode(features, logits.rows)

    def logits_by_block(
        self, blocks: Iterable[Features], sizes: Sequence[int], count: int, batch_size: int
    ) -> Iterator[tuple[Features, Logits]]:
        """`count` is the number of examples in all the blocks."""
        with Progress("Predicting", count, "examples") as bar:
            yield from _by_block(self.stream(blocks, sizes, batch_size), bar)


def _by_block(
    results: Iterable[tuple[Features, Row]], bar: Progress
) -> Iterator[tuple[Features, Logits]]:
    for features, its_results in itertools.groupby(results, operator.itemgetter(0)):
        rows, losses, done = [], [], bar.done
        for _, (row, *loss) in its_results:
            rows.append(row)
            if loss:
                losses.append((float(loss[0]), float(loss[1])))
            # The bar counts examples, and a long example has several features.
            examples = len(features.examples) * len(rows) // len(features.ids)
            bar.update(done + examples - bar.done)
        yield features, Logits(rows, losses)
