"""How probable a label must be to be predicted. Shapes: E examples, C labels."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pert_lib import fields
from pert_lib.messages import UserError, listing

USUAL = 0.5
ALL_LABELS = "*"


def parse(given: str | float | Mapping[str, float] | None) -> dict[str, float] | None:
    """Parses `thresholds`: one number for all labels, or pairs such as joy=0.3,fear=0.2."""
    if given is None:
        return None
    items = (item.rpartition("=") for item in fields.comma_list(str(given)))
    pairs = given.items() if isinstance(given, Mapping) else ((x[0], x[2]) for x in items)
    try:
        found = {label.strip() or ALL_LABELS: float(value) for label, value in pairs}
    except ValueError:
        found = {}
    if not found or not all(0 < value < 1 for value in found.values()):
        raise UserError(
            f"`thresholds={given}` must be a number between 0 and 1, or read joy=0.3,fear=0.2."
        )
    return found


def by_label(
    given: Mapping[str, float], saved: Mapping[str, float], labels: Sequence[str], exclusive: bool
) -> dict[str, float]:
    """Returns each label's threshold: from `given`, else from `saved`, else the default.

    `exclusive` means that a text has one label: the one with the highest ratio of probability to
    threshold.
    """
    if unknown := [name for name in given if name not in (ALL_LABELS, *labels)]:
        raise UserError(f"`thresholds`: {unknown[0]!r} is not one of {listing(labels)}.")
    if exclusive and ALL_LABELS in given:
        raise UserError(f"Name the class in `thresholds`, as in {labels[-1]}={given[ALL_LABELS]}.")
    if exclusive and len(labels) == 2 and len(given) == 1:
        (value,) = given.values()
        return {label: given.get(label, 1 - value) for label in labels}
    return {x: given.get(x, given.get(ALL_LABELS, saved.get(x, USUAL))) for x in labels}


def search(marks: np.ndarray, exclusive: bool, score: Callable[[np.ndarray], float]) -> np.ndarray:
    """Returns the thresholds [C] with the best `score`. `marks` [E, C] holds the gold labels.

    Candidates have the form `level * frequency ** power`. A rare label has too few rows to tune a
    threshold of its own, so all labels share `level` and `power`.
    """
    shares = marks.sum(0) + 1.0
    if exclusive:
        curves = (shares**power for power in np.arange(-10, 31) / 20)
        options = [curve / curve.sum() for curve in curves]
    else:
        shares /= np.average(shares, weights=shares)
        grid = itertools.product(np.arange(1, 20) / 20, np.arange(-2, 9) / 10)
        options = [level * shares**power for level, power in grid]
    options = [np.array([float(f"{min(x, 0.999):.3g}") for x in option]) for option in options]
    scores = list(map(score, options))
    best = [x for x, own in zip(options, scores, strict=True) if math.isclose(own, max(scores))]
    return best[len(best) // 2]  # Among tied candidates, the middle one is safest.
