"""Whether two models differ by more than the luck of their seeds and of the dev set."""

import dataclasses
from collections.abc import Iterable
from typing import Literal

import numpy as np
import scipy.stats
from numpy.typing import ArrayLike

from pert_lib.training.run_folder import jackknife

CONFIDENCE = 0.95
_ROUNDING = 1e-12


@dataclasses.dataclass(frozen=True)
class Difference:
    mean: float
    interval: tuple[float, float] | None  # None where nothing shows the size of the noise.
    p_value: float | None
    verdict: Literal["better", "worse", "noise", "same", "unknown"]


def score_table(folders: Iterable[str], metric: str) -> np.ndarray:
    """[seeds, 1 + groups]: each run's score, and then its score without each group."""
    table = []
    for dev in map(jackknife.read, folders):
        # A score such as ROC AUC is undefined without the one group that holds a rare class.
        whole = dev.scores[metric]
        table.append([whole, *(scores.get(metric, whole) for scores in dev.without_group)])
    return np.array(table)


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
