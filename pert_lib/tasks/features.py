"""A model's inputs, and how a text that is too long for a row is cut.

`Features` holds them unpadded. `training/batching.py` lays them out in rows.
"""

import dataclasses
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from pert_lib.data.examples import sequences
from pert_lib.tasks.multi_hot import MultiHot
from pert_lib.text.vocabulary import Vocabulary

NO_TARGET = -1
# With `long_texts=head_tail`, the share of the kept tokens that comes from the start of the text.
# The end gets more, because conclusions tend to come last.
HEAD_SHARE = 0.25
# The step between windows, as a share of a window's length. Windows overlap so that a sentence that
# is cut by the edge of one window is whole in the next.
STRIDE = 0.75
Piece = tuple[np.ndarray, np.ndarray]  # The token ids of text A and text B. B may be empty.


@dataclasses.dataclass(frozen=True)
class Setup:
    """The vocabulary, length and labels that are needed to encode a task's examples."""

    vocabulary: Vocabulary
    max_seq_length: int
    labels: Sequence[str] = ()


@dataclasses.dataclass(eq=False)
class Features:
    """The model inputs (features) of some examples. A long example may give several features."""

    setup: Setup
    examples: Sequence[Any] = ()
    ids: list[np.ndarray] = dataclasses.field(default_factory=list)
    # The length of `[CLS] A [SEP]` in each feature, which is the position where a text B begins.
    first_lengths: list[int] = dataclasses.field(default_factory=list)
    # Where each feature came from: its example's index, or a tuple that begins with that index.
    origins: list[Any] = dataclasses.field(default_factory=list)
    # Further arrays, which the head finds in a batch under the same names. Without `targets` there
    # is no loss. `target_weights` says how much each target counts in the loss.
    # Each is a list with an entry for each feature or, for training, a `MultiHot`.
    arrays: dict[str, Any] = dataclasses.field(default_factory=dict)
    per_token: Collection[str] = ()  # The arrays that have a value for each token.
    too_long: int = 0  # The number of overlong examples, which `Task.log_too_long` reports.
    # Whether an epoch's size is the number of windows. Otherwise it counts examples, as in BERT.
    counts_windows: bool = False
    # Whether training takes the examples in turn, with one window of each, so that a long text
    # weighs as much as a short one. Otherwise it takes the windows in turn.
    samples_windows: bool = False

    @property
    def epoch_size(self) -> int:
        if self.samples_windows:
            # Long texts need more passes to be read whole. A few huge ones must not set that pace.
            counts = np.bincount(self.owners())
            return int(np.minimum(counts, np.quantile(counts, 0.95, method="lower")).sum())
        return len(self.ids if self.counts_windows else self.examples)

    def owners(self) -> np.ndarray:
        """The index of each feature's example."""
        return np.array([x[0] if isinstance(x, tuple) else x for x in self.origins], np.int64)

    def shares(self) -> np.ndarray:
        """How many times a pass of training takes each feature, on average."""
        if not self.samples_windows:
            return np.ones(len(self.ids))
        return 1 / np.bincount(owners := self.owners())[owners]

    def sizes(self) -> list[int]:
        return list(map(len, self.ids))

    def first_segment_lengths(self) -> list[int]:
        """How many tokens of each feature have the segment id 0."""
        return self.first_lengths if self.setup.vocabulary.special.marks_segments else self.sizes()

    def joined(self, name: str) -> np.ndarray:
        """Joins `arrays[name]` into one int32 or float32 array, indexed by token or by feature."""
        array = (np.concatenate if name in self.per_token else np.array)(self.arrays[name])
        return array.astype(np.float32 if array.dtype.kind == "f" else np.int32)

    def blocks_of(self, name: str) -> Iterable[np.ndarray]:
        """`joined(name)` in consecutive pieces, each of which fits in memory."""
        array = self.arrays[name]
        return array.blocks() if isinstance(array, MultiHot) else [self.joined(name)]

    def rows_of(self, name: str, indices: np.ndarray) -> np.ndarray:
        """The entries of `arrays[name]` for the features at `indices`."""
        array = self.arrays[name]
        return array.rows(indices) if isinstance(array, MultiHot) else self.joined(name)[indices]

    def inputs_at(self, indices: np.ndarray) -> "Features":
        """The features at `indices`, without their `arrays`."""
        return dataclasses.replace(
            self,
            ids=[self.ids[index] for index in indices],
            first_lengths=[self.first_lengths[index] for index in indices],
            origins=[self.origins[index] for index in indices],
            arrays={},
        )

    def weighted_targets(self) -> tuple[np.ndarray, np.ndarray]:
        """The targets, and how much each counts in training. A `MultiHot` gives just two rows."""
        targets, weights = self.arrays["targets"], self.arrays.get("target_weights")
        shares = self.shares()
        if isinstance(targets, MultiHot):
            return targets.values, targets.counts(shares) * (weights.values if weights else 1)
        targets = self.joined("targets")
        weights = self.joined("target_weights") if weights else np.ones(targets.shape)
        return targets, (weights.T * shares).T if self.samples_windows else weights

    def add(self, a: np.ndarray, b: np.ndarray | None, origin: Any = None, **arrays: Any) -> None:
        special = self.setup.vocabulary.special
        self.ids.append(ids := special.framed(a, b))
        self.first_lengths.append(len(ids) if b is None else special.start_of_b(len(a)))
        self.origins.append(origin)
        for name, values in arrays.items():
            self.arrays.setdefault(name, []).append(values)

    def add_texts(self, pairs: Sequence[tuple[str, str | None]], way: str = "head") -> None:
        """Adds texts or pairs. `way` is a value of `long_texts`, and "head" truncates like BERT."""
        vocabulary, length = self.setup.vocabulary, self.setup.max_seq_length
        texts = [text or "" for pair in pairs for text in pair]
        rows = vocabulary.tokenizer.encode_batch(texts).rows()
        for index, (a, b) in enumerate(zip(rows[::2], rows[1::2], strict=True)):
            kept, is_cut = pieces(a, b, length - vocabulary.special.count(len(b) > 0), way)
            for first, second in kept:
                self.add(first, second if len(second) else None, index)
            self.too_long += is_cut

    def after(self, earlier: "Features", first: int) -> "Features":
        """Returns the features of `earlier` from index `first` on, followed by this object's."""
        return dataclasses.replace(
            self,
            ids=earlier.ids[first:] + self.ids,
            first_lengths=earlier.first_lengths[first:] + self.first_lengths,
            arrays={name: earlier.arrays[name][first:] + x for name, x in self.arrays.items()},
        )


def pieces(a: np.ndarray, b: np.ndarray, capacity: int, way: str) -> tuple[list[Piece], bool]:
    """Returns an example's inputs of up to `capacity` tokens, and whether any token was dropped."""
    keep_a, keep_b = sequences.truncated_lengths(len(a), len(b), capacity)
    if keep_a + keep_b == len(a) + len(b):
        return [(a, b)], False
    if way == "head":
        return [(a[:keep_a], b[:keep_b])], True
    if way == "tail":
        return [(a[len(a) - keep_a :], b[len(b) - keep_b :])], True
    if way == "head_tail":
        return [(_ends(a, keep_a), _ends(b, keep_b))], True
    if len(a) >= len(b):  # In a pair, only the longer text is split into windows.
        return [(window, b[:keep_b]) for window in _spread(a, keep_a)], keep_b < len(b)
    return [(a[:keep_a], window) for window in _spread(b, keep_b)], keep_a < len(a)


def _ends(tokens: np.ndarray, size: int) -> np.ndarray:
    head = int(size * HEAD_SHARE)
    return np.concatenate([tokens[:head], tokens[len(tokens) - (size - head) :]])


def _spread(tokens: np.ndarray, size: int) -> list[np.ndarray]:
    """Returns windows of exactly `size` tokens, evenly spaced from the first token to the last."""
    last = len(tokens) - size
    count = math.ceil(last / max(int(size * STRIDE), 1)) + 1
    return [tokens[start : start + size] for start in np.linspace(0, last, count, dtype=int)]


def windows(length: int, capacity: int, stride: int) -> tuple[range, np.ndarray]:
    """Where sliding windows over `length` tokens begin, and the best one for each token.

    As in BERT, that is the window with the most context on the token's shorter side.
    """
    stride = min(stride, capacity)
    starts = range(0, max(length - capacity, 0) + stride, stride)
    owners, best = np.zeros(length, np.int64), np.full(length, -1.0)
    for index, start in enumerate(starts if len(starts) > 1 else ()):
        size = min(capacity, length - start)
        context = np.minimum(np.arange(size), np.arange(size)[::-1]) + 0.01 * size
        better = start + np.flatnonzero(context > best[start : start + size])
        owners[better], best[better] = index, context[better - start]
    return starts, owners
