"""What is asked about a whole text: its class, its set of labels, or a score."""

import abc
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pert_lib.tasks.processors import InputExample

Examples = Sequence[InputExample]


class Mistake(NamedTuple):
    example: InputExample
    right: str | float
    predicted: str | float
    size: float  # How sure the model was, or how far off.


class Problem(abc.ABC):
    """Shapes: E examples, C outputs of the head."""

    name: str  # As `problem_type` gives it.
    head: str  # Its name in `models/heads.py`.
    metric: str  # Picks the best checkpoint, unless the data set or the user names another.
    mistake_size = "probability"

    @abc.abstractmethod
    def check(self, examples: Examples) -> None:
        """Refuses a file in which some row's label is not of this kind."""

    @abc.abstractmethod
    def labels_in(self, examples: Examples) -> Sequence[str]: ...

    @abc.abstractmethod
    def can_keep(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool: ...

    @abc.abstractmethod
    def targets(self, examples: Examples, labels: Sequence[str]) -> np.ndarray:
        """[E] or [E, C], as the head's loss takes them."""

    def weights(self, targets: np.ndarray, examples: Examples) -> np.ndarray | None:
        """How much each target counts, where the targets themselves cannot say."""
        return None

    @abc.abstractmethod
    def balanced(self, targets: np.ndarray) -> np.ndarray:
        """Weights for `targets` under which rare answers count as much as common ones."""

    @abc.abstractmethod
    def strata(self, examples: Examples) -> Sequence[Hashable]:
        """A group for each example. A dev set takes the same share of each group."""

    @abc.abstractmethod
    def predict(self, logits: np.ndarray) -> np.ndarray:
        """[C] to [C]."""

    @abc.abstractmethod
    def describe(self, prediction: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
        """For the Python API."""

    @abc.abstractmethod
    def columns(self, prediction: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
        """What is added to the user's row."""

    @abc.abstractmethod
    def label_files(
        self, predictions: Sequence[np.ndarray], labels: Sequence[str]
    ) -> Mapping[str, str]:
        """The files that go with test_results.tsv."""

    @abc.abstractmethod
    def score(
        self, targets: np.ndarray, predictions: np.ndarray, labels: Sequence[str]
    ) -> dict[str, float]: ...

    @abc.abstractmethod
    def mistakes(
        self,
        examples: Examples,
        targets: np.ndarray,
        predictions: np.ndarray,
        labels: Sequence[str],
    ) -> list[Mistake]: ...

    def class_reports(
        self, targets: np.ndarray, predictions: np.ndarray, labels: Sequence[str]
    ) -> dict[str, str]:
        """The contents of files on how each class fares, by name."""
        return {}


def as_float(value: np.floating) -> float:
    """With the digits that a float32 has, and not those of its conversion."""
    return float(str(value))
