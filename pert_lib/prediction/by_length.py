"""Predicts on one device, straight from NumPy, in batches of texts of similar length.

Shapes: B rows, N positions.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from pert_lib.prediction.predictor import Predictor, Row
from pert_lib.tasks.features import Features
from pert_lib.training.run_folder.results import require_finite

# Maps the `INPUTS`, stacked as [3, B, N], to an output row for each example. One stacked argument
# is faster to pass than three.
Function = Callable[[np.ndarray], np.ndarray]
# Texts are sorted by length, and a batch ends before more than `_MOST_PADDING` of it would be
# padding. A batch of up to `_FEW_TOKENS` tokens is exempt.
_MOST_PADDING, _FEW_TOKENS = 0.1, 256
# Features are sorted in groups of this size. That limits how many results are buffered to restore
# the input order, and lets the progress bar move after each group.
_SORTED_TOGETHER = 4096


@dataclasses.dataclass
class ByLength(Predictor):
    function: Function

    def stream(
        self, blocks: Iterable[Features], sizes: Sequence[int], batch_size: int
    ) -> Iterator[tuple[Features, Row]]:
        for features in blocks:
            lengths, firsts = np.array([features.sizes(), features.first_segment_lengths()])
            for first in range(0, len(lengths), _SORTED_TOGETHER):
                results: dict[int, np.ndarray] = {}
                for batch in _batches(lengths[first : first + _SORTED_TOGETHER], batch_size):
                    members = [first + index for index in batch]
                    results |= self._run(features, members, lengths, firsts)
                yield from ((features, (results[index],)) for index in sorted(results))

    def _run(
        self, features: Features, members: list[int], lengths: np.ndarray, firsts: np.ndarray
    ) -> dict[int, np.ndarray]:
        """The result of each member, without its padding. The first member is the longest."""
        index = np.arange(lengths[members[0]])
        mask = index < lengths[members, None]  # [B, N]
        ids = np.zeros(mask.shape, np.int32)
        ids[mask] = np.concatenate([features.ids[member] for member in members])
        is_second = mask & (index >= firsts[members, None])
        require_finite([results := self.function(np.stack([ids, mask, is_second]))])
        return {
            member: result[: lengths[member]] if result.ndim > 1 else result
            for member, result in zip(members, results, strict=True)
        }


def _batches(sizes: np.ndarray, batch_size: int) -> Iterator[list[int]]:
    members: list[int] = []
    tokens = 0
    for member in np.argsort(-sizes, kind="stable").tolist():
        if members:
            area = (len(members) + 1) * sizes[members[0]]
            is_wasteful = area > _FEW_TOKENS and tokens + sizes[member] < area * (1 - _MOST_PADDING)
            if is_wasteful or len(members) >= batch_size:
                yield members
                members, tokens = [], 0
        members.append(member)
        tokens += sizes[member]
    if members:
        yield members
