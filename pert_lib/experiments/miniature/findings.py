"""Turns a miniature's scores into a verdict on each of the paper's claims.

Shapes: S seeds, G groups of dev examples. A cell is [S, 1 + G]: each run's score in percent, and
then its score without each group.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np

from pert_lib.experiments import differences
from pert_lib.experiments.miniature.design import DEFAULT, REPEAT, UNTRAINED, Claim

# By (row, task). A cell that is not finished is absent.
Cells = Mapping[tuple[str, str], np.ndarray]
Verdict = Literal["holds", "reversed", "within noise", "shows nothing", "noise unknown"]


@dataclasses.dataclass(frozen=True)
class Finding:
    claim: Claim
    tasks: Sequence[str]  # Those whose mean is compared.
    difference: float  # PerLM's score minus its rival's.
    interval: tuple[float, float] | None
    verdict: Verdict


def shows_something(cells: Cells, task: str) -> bool:
    """Whether any pre-trained row beats the untrained model on this task by more than noise."""
    rows = [row for row, own in cells if own == task and row != UNTRAINED]
    gaps = (cells[row, task] - cells[UNTRAINED, task] for row in rows)
    found = (differences.paired(x[:, 0], x[:, 1:]) for x in gaps)
    return any(difference.verdict == "better" for difference in found)


def of_claim(claim: Claim, cells: Cells) -> Finding | None:
    """None if no task has all the rows that the claim needs."""
    rows = (UNTRAINED, DEFAULT, REPEAT, claim.rival)
    finished = [task for task in claim.tasks if all((row, task) in cells for row in rows)]
    if not finished:
        return None
    telling = [task for task in finished if shows_something(cells, task)]
    tasks = telling or finished
    gaps = _mean_gaps(cells, claim.rival, tasks)
    difference = differences.paired(gaps[:, 0], gaps[:, 1:])
    if not difference.interval:
        return Finding(claim, tasks, difference.mean, None, "noise unknown")

    # That interval covers fine-tuning and the dev sets. Pre-training has its own luck, which the
    # two runs of the default row show.
    luck = abs(float(_mean_gaps(cells, REPEAT, tasks)[:, 0].mean()))
    low, high = difference.interval[0] - luck, difference.interval[1] + luck
    verdict: Verdict = "holds" if claim.sign * difference.mean > 0 else "reversed"
    if low <= 0 <= high:
        verdict = "within noise"
    return Finding(
        claim, tasks, difference.mean, (low, high), verdict if telling else "shows nothing"
    )


def _mean_gaps(cells: Cells, rival: str, tasks: Iterable[str]) -> np.ndarray:
    """[S, 1 + G]: the default row's lead, averaged over the tasks."""
    gaps = [cells[DEFAULT, task] - cells[rival, task] for task in tasks]
    width = min(x.shape[1] for x in gaps)  # A dev set with very few texts has fewer groups.
    return np.mean([x[:, :width] for x in gaps], axis=0)
