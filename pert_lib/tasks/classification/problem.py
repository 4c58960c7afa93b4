"""The interface of the problem types: single-label, multi-label and regression."""

import abc
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pert_lib.tasks.classification.processors import InputExample
from pert_lib.tasks.features import Features

Examples = Sequence[InputExample]


class Results(NamedTuple):
    examples: Examples
    targets: np.ndarray
    predictions: np.ndarray
    labels: Sequence[str]
    thresholds: np.ndarray  # [C]


class Problem(abc.ABC):
    """Shapes: E examples, C outputs of the head."""

    name: str  # The value of `problem_type` that selects this class.
    head: str  # The name of the problem's head in `heads.py`.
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
    def can_reuse_head(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool: ...

    @abc.abstractmethod
    def targets(self, examples: Examples, labels: Sequence[str]) -> np.ndarray:
        """[E] or [E, C], as the head's loss takes them."""

    def weights(self, targets: np.ndarray, balanced: bool, shares: np.ndarray) -> np.ndarray | None:
        """Returns loss weights. With `balanced`, rare labels count as much as common ones.

        `shares` says how often training takes each target, beside the others.
        """
        return None

    def arrays(self, features: Features, training: bool, balanced: bool) -> dict[str, Any]:
        """The `Features.arrays` that the head's loss needs."""
        targets = self.targets(features.examples, features.setup.labels)[features.origins]
        weights = self.weights(targets, balanced, features.shares())
        arrays = {"targets": targets, "target_weights": weights}
        return {name: list(x) for name, x in arrays.items() if x is not None}

    @abc.abstractmethod
    def predict(self, logits: np.ndarray) -> np.ndarray:
        """Turns one example's logits [C] into its probabilities or scores [C]."""

    @abc.abstractmethod
    def baseline(self, targets: np.ndarray, size: int) -> np.ndarray:
        """[C]: the prediction of `baseline_rule`, for every text."""

    def has_rare_labels(self, examples: Examples) -> bool:
        """Whether some label is so rare that it is seldom predicted without a tuned threshold."""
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
    """Returns the shortest decimal of a float32: 0.1 rather than 0.10000000149011612."""
    return float(str(np.float32(value)))
