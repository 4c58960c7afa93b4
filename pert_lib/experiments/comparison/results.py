"""Statistics over seeds: each row's mean and spread, and its paired difference from the first."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import numpy as np
import scipy.stats

from pert_lib.messages import UserError, listing
from pert_lib.training import best

CONFIDENCE = 0.95
# A task's main metric is the first of these that it reports.
_MAIN_METRICS = ("mae", "micro_f1", "mcc", "f1", "accuracy")
_IN_OWN_UNITS = ("loss", "mae")
_ROUNDING = 1e-12


@dataclasses.dataclass(frozen=True)
class Metric:
    name: str
    sign: int  # -1 if lower is better.


@dataclasses.dataclass(frozen=True)
class Difference:
    mean: float
    interval: tuple[float, float] | None  # None where the seeds show no spread.
    p_value: float | None
    verdict: Literal["better", "worse", "noise", "same", "unknown"]


@dataclasses.dataclass(frozen=True)
class SeedResult:
    seed: int
    folder: str
    results: Mapping[str, float]  # Every score, by metric.


@dataclasses.dataclass(frozen=True)
class RowResult:
    name: str
    checkpoint: str
    flags: Mapping[str, object]
    scores: Sequence[float]  # By seed.
    mean: float
    deviation: float | None
    difference: Difference | None  # None for the first row.
    model: str | None  # The folder of the row's best run. None if the user has removed the weights.
    runs: Sequence[SeedResult]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The result of a comparison, as it is saved in `comparison.json`."""

    script: str
    train_file: str
    eval_file: str | None
    dev_examples: int
    keeps_best: bool  # Whether each score is the best of a run's evaluations, rather than the last.
    metric: str
    lower_is_better: bool
    seeds: Sequence[int]
    best_row: str  # The row with the best mean, whether or not its lead is significant.
    best_model: str | None  # A copy of that row's model.
    rows: Sequence[RowResult]

    @property
    def scale(self) -> int:
        """Shares and correlations are shown out of 100, as the paper shows them."""
        return 1 if self.metric in _IN_OWN_UNITS else 100


def choose_metric(asked: str | None, known: Collection[str], watched: str | None) -> Metric:
    """The metric to compare: the one `asked` for, or else the task's main one.

    `watched` is the metric that picked each run's best checkpoint. If there is one, it replaces
    accuracy as the default, since it is set where accuracy would mislead.
    """
    usual = next((name for name in _MAIN_METRICS if name in known), "loss")
    name = asked or (watched if watched and usual == "accuracy" else usual)
    if (name := name.removeprefix("eval_")) not in known:
        raise UserError(
            f"`metric={name}` is not a score of this task. Use one of {listing(known, 40)}."
        )
    return Metric(name, -1 if best.is_lower_better(name) else 1)


def paired(
    scores: Sequence[float], baseline: Sequence[float], sign: int = 1, comparisons: int = 1
) -> Difference:
    """A paired t-test over seeds, with Bonferroni's correction for `comparisons` rows.

    Without the correction, one of many rows would often look better by luck.
    """
    gaps = np.subtract(scores, baseline)
    mean = float(gaps.mean())
    # The differences have no variance: there is one seed, or a small dev set has made them tie.
    if np.ptp(gaps) < _ROUNDING:
        is_same = len(gaps) > 1 and abs(mean) < _ROUNDING
        return Difference(mean, None, None, "same" if is_same else "unknown")
    test = scipy.stats.ttest_rel(scores, baseline)
    low, high = map(float, test.confidence_interval(1 - (1 - CONFIDENCE) / comparisons))
    p_value = min(comparisons * float(test.pvalue), 1.0)
    if low <= 0 <= high:
        return Difference(mean, (low, high), p_value, "noise")
    return Difference(mean, (low, high), p_value, "better" if sign * mean > 0 else "worse")
