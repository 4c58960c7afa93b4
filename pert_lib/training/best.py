"""Ranks a run's evaluations. Only its history is needed, so a resumed run ranks them alike."""

from collections.abc import Mapping, Sequence

_LOWER_IS_BETTER = ("loss", "mae", "false_alarms")  # How such names end.


def is_lower_better(metric: str) -> bool:
    return metric.endswith(_LOWER_IS_BETTER)


def evaluations_since(history: Sequence[Mapping[str, float]], metric: str) -> int:
    """How many came after the best. Of equal scores, it is the first with the least loss."""
    sign = -1 if is_lower_better(metric) else 1
    scores = [(sign * x[metric], -x.get("loss", 0)) for x in history if metric in x]
    return len(scores) - 1 - scores.index(max(scores)) if scores else 0
