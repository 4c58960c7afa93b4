"""An array with a value for each label of each row, kept as the ids of the labels that rows have.

Shapes: E rows, C labels.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pert_lib.files.temporary import blocks_of

_CELLS_PER_BLOCK = 1 << 22


@dataclasses.dataclass(frozen=True)
class MultiHot:
    label_ids: Sequence[Sequence[int]]  # For each row, without repeats.
    values: np.ndarray  # [2, C]: the value where a row lacks the label, and where it has it.

    @classmethod
    def of(cls, label_ids: Sequence[Sequence[int]], size: int) -> "MultiHot":
        """The array of zeros and ones."""
        return cls(label_ids, np.repeat(np.array([[0], [1]], np.int32), size, 1))

    def counts(self, weights: np.ndarray) -> np.ndarray:
        """[2, C]: the summed `weights` [E] of the rows that lack each label, and that have it."""
        ids = np.fromiter(itertools.chain.from_iterable(self.label_ids), np.int64)
        sizes = list(map(len, self.label_ids))
        having = np.bincount(ids, np.repeat(weights, sizes), self.values.shape[1])
        return np.stack([weights.sum() - having, having])

    def rows(self, indices: Iterable[int]) -> np.ndarray:
        """Those rows in full, as int32 or float32."""
        label_ids = [self.label_ids[index] for index in indices]
        marks = np.zeros((len(label_ids), self.values.shape[1]), bool)
        for row, ids in zip(marks, label_ids, strict=True):
            row[list(ids)] = True
        return np.where(marks, self.values[1], self.values[0])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.rows(range(len(self.label_ids)))

    def blocks(self) -> Iterator[np.ndarray]:
        """All the rows in full, a few at a time."""
        size = max(_CELLS_PER_BLOCK // self.values.shape[1], 1)
        return map(self.rows, blocks_of(range(len(self.label_ids)), size))
