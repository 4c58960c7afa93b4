"""Each row's mean and spread over seeds, and its paired difference from the first row."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import numpy as np
import scipy.stats
from numpy.typing import ArrayLike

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
    interval: tuple[float, float] | None  # None where nothing shows the size of the noise.
    p_value: float | None
    verdict: Literal["better", "worse", "noise", "same", "unknown"]


@dataclasses.dataclass(frozen=True)
class SeedResult:
    seed: int
    folder: str
    results: Mapping[str, float]  # Every score, by metric, on the unseen dev examples.


@dataclasses.dataclass(frozen=True)
class RowResult:
    name: str
    checkpoint: str
    flags: Mapping[str, object]
    scores: Sequence[float]  # By seed.
    mean: float
    deviation: float | None
    difference: Difference | None  # None for the first row.
    model: str | None  # The folder of the row's best run. None if its weights are removed.
    runs: Sequence[SeedResult]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The result of a comparison, as it is saved in `comparison.json`."""

    script: str
    train_file: str
    eval_file: str | None
    dev_examples: int  # Those that are scored.
    overlap: int  # The dev examples that are not scored, since their texts are trained on.
    keeps_best: bool  # Whether each score is the best of a run's evaluations, rather than the last.
    metric: str
    lower_is_better: bool
    seeds: Sequence[int]
    best_row: str  # The row with the best mean, whether or not its lead is significant.
    best_model: str  # A copy of that row's model.
    rows: Sequence[RowResult]
    folds: int = 0  # If not 0, the dev set is the training file, cross-validated in so many folds.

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
    gaps: ArrayLike, gaps_without_group: ArrayLike = (), sign: int = 1, comparisons: int = 1
) -> Difference:
    """Tests whether two rows differ by more than the luck of the seeds and of the dev set.

    `gaps` [seeds] are the differences of their scores. `gaps_without_group` [seeds, groups] are the
    same, with each group of dev examples left out. With no groups, this is a paired t-test.

    Bonferroni's correction for `comparisons` rows keeps one of many from looking better by luck.
    """
    gaps, without = np.asarray(gaps, float), np.asarray(gaps_without_group, float)
    mean = float(gaps.mean())
    variance, freedom = _variance_of_mean(gaps, without) if len(gaps) > 1 else (0, 0)
    if (error := variance**0.5) < _ROUNDING:
        is_same = len(gaps) > 1 and abs(mean) < _ROUNDING
        return Difference(mean, None, None, "same" if is_same else "unknown")
    level = 1 - (1 - CONFIDENCE) / comparisons
    low, high = map(float, scipy.stats.t.interval(level, freedom, mean, error))
    p_value = min(comparisons * 2 * float(scipy.stats.t.sf(abs(mean) / error, freedom)), 1.0)
    if low <= 0 <= high:
        return Difference(mean, (low, high), p_value, "noise")
    return Difference(mean, (low, high), p_value, "better" if sign * mean > 0 else "worse")


def _variance_of_mean(gaps: np.ndarray, without: np.ndarray) -> tuple[float, float]:
    """Returns the variance of the mean gap, and Satterthwaite's degrees of freedom for it.

    This is a two-way analysis of variance of the jackknife's values, with seeds and groups both
    random. Dorfman, Berbaum and Metz compare radiologists so, on a sample of cases.
    """
    seeds, groups = len(gaps), without.shape[-1]
    of_seeds = gaps.var(ddof=1) / seeds
    if groups < 2:
        return of_seeds, seeds - 1
    of_dev_set = (groups - 1) * without.mean(0).var()
    # Both of those include the noise that is peculiar to one seed on one group. Count it once.
    residuals = without - without.mean(0) - without.mean(1, keepdims=True) + without.mean()
    of_both = (groups - 1) * np.square(residuals).mean() / (seeds - 1)
    if of_dev_set <= of_both:
        return of_seeds, seeds - 1
    variance = of_seeds + of_dev_set - of_both
    terms = np.square([of_seeds, of_dev_set, of_both])
    freedoms = [seeds - 1, groups - 1, (seeds - 1) * (groups - 1)]
    return variance, max(variance**2 / (terms / freedoms).sum(), min(seeds, groups) - 1)
