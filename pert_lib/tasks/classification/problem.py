"""What is asked about a whole text: its class, its set of labels, or a score."""

import abc
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pert_lib.tasks.classification.processors import InputExample

Examples = Sequence[InputExample]


class Results(NamedTuple):
    examples: Examples
    targets: np.ndarray
    predictions: np.ndarray
    labels: Sequence[str]
    thresholds: np.ndarray  # [C]


class Problem(abc.ABC):
    """Shapes: E examples, C outputs of the head."""

    name: str  # As `problem_type` gives it.
    head: str  # Its name in `heads.py`.
    metric: str  # Picks the best checkpoint, unless the data set or the user names another.
    baseline_rule: str

    @abc.abstractmethod
    def check(self, examples: Examples) -> None:
        """Refuses a file in which some row's label is not of this kind."""

    @abc.abstractmethod
    def strata(self, examples: Examples) -> Sequence[Hashable]:
        """A group for each example. A dev set takes the same share of each group."""

    @abc.abstractmethod
    def labels_in(self, examples: Examples) -> Sequence[str]: ...

    @abc.abstractmethod
    def can_keep(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool: ...

    @abc.abstractmethod
    def targets(self, examples: Examples, labels: Sequence[str]) -> np.ndarray:
        """[E] or [E, C], as the head's loss takes them."""

    @abc.abstractmethod
    def weights(self, targets: np.ndarray, balanced: bool) -> np.ndarray | None:
        """How much each target counts. `balanced`, rare answers count as much as common ones."""

    @abc.abstractmethod
    def predict(self, logits: np.ndarray) -> np.ndarray:
        """[C] to [C]."""

    @abc.abstractmethod
    def baseline(self, targets: np.ndarray, size: int) -> np.ndarray:
        """[C]: the prediction of `baseline_rule`, for every text."""

    def has_rare_labels(self, examples: Examples) -> bool:
        """Then the likeliest answer is nearly always "no", and thresholds are needed."""
        return False

    def best_thresholds(self, results: Results) -> np.ndarray:
        raise NotImplementedError

    @abc.abstractmethod
    def describe(
        self, prediction: np.ndarray, labels: Sequence[str], thresholds: np.ndarray
    ) -> dict[str, Any]:
        """The answer for one text. The API returns it, and the prediction files are made of it."""

    @abc.abstractmethod
    def score(self, results: Results) -> dict[str, float]: ...

    @abc.abstractmethod
    def reports(self, results: Results) -> dict[str, str]:
        """The contents of files that explain the scores, by name."""


def as_float(value: float | np.floating) -> float:
    """With the digits that a float32 has, and not those of its conversion."""
    return float(str(np.float32(value)))
