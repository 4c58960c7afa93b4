"""Each row's mean and spread over seeds, and its paired difference from the first row."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from pert_lib.experiments.differences import Difference
from pert_lib.messages import UserError, listing
from pert_lib.training import best

# A task's main metric is the first of these that it reports.
_MAIN_METRICS = ("mae", "micro_f1", "mcc", "f1", "accuracy")
_IN_OWN_UNITS = ("loss", "mae")


@dataclasses.dataclass(frozen=True)
class Metric:
    name: str
    sign: int  # -1 if lower is better.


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
