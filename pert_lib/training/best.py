"""Ranks a run's evaluations from its history alone, so resuming does not change the ranking."""

from collections.abc import Mapping, Sequence

_LOWER_IS_BETTER = ("loss", "mae", "false_alarms")  # Suffixes of metric names.


def is_lower_better(metric: str) -> bool:
    return metric.endswith(_LOWER_IS_BETTER)


def evaluations_since_best(history: Sequence[Mapping[str, float]], metric: str) -> int:
    """Counts the evaluations after the best one. Ties go to the lower loss, then the earlier."""
    sign = -1 if is_lower_better(metric) else 1
    scores = [(sign * x[metric], -x.get("loss", 0)) for x in history if metric in x]
    return len(scores) - 1 - scores.index(max(scores)) if scores else 0
