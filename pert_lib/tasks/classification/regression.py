"""A score for each text, such as the similarity of a pair."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import scipy  # It imports scipy.stats, which is slow, only when that is used.

from pert_lib.messages import UserError, listing
from pert_lib.tables.columns import NUMBER
from pert_lib.tasks.classification import class_labels, reports
from pert_lib.tasks.classification.problem import Examples, Problem, Results, as_float
from pert_lib.tasks.classification.reports import Mistake

_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_LARGEST = 1e15  # The square of a score, as in the loss, must fit in a float32.
_STRATA = 10


class Regression(Problem):
    name = head = "regression"
    metric = "pearson"
    baseline_rule = "always gives the mean"

    def check(self, examples: Examples) -> None:
        for example in examples:
            if not example.label:
                raise class_labels.empty_label_error(example)
            if not NUMBER.fullmatch(_cell(example)) or abs(_value(example)) > _LARGEST:
                raise UserError(
                    f"{example.guid}: the label {_cell(example)!r} is not a number that regression "
                    "can use, such as -1250.5. Correct the row, or check `label_column`."
                )
        commas = [example for example in examples if "," in _cell(example)]
        if commas and all(_MAY_BE_THOUSANDS.fullmatch(_cell(example)) for example in commas):
            raise UserError(
                f"{commas[0].guid}: the comma in {_cell(commas[0])!r} may mark decimals or "
                "thousands. Write scores with a decimal point, and nothing between thousands."
            )

    def labels_in(self, examples: Examples) -> Sequence[str]:
        values = np.array([_value(example) for example in examples])
        if not np.ptp(values):
            raise UserError(f"Every example has the score {values[0]:g}. Check `label_column`.")
        return ("score",)

    def can_reuse_head(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool:
        return len(head_labels) == 1

    def targets(self, examples: Examples, labels: Sequence[str]) -> np.ndarray:
        if len(labels) > 1:
            raise UserError(
                f"A row has one score, but the head has the outputs {listing(labels)}. To train a "
                "new head, pass `do_train` without `labels`."
            )
        return np.array([[_value(example)] for example in examples], np.float32)

    def weights(self, targets: np.ndarray, balanced: bool, shares: np.ndarray) -> np.ndarray:
        if balanced:
            raise UserError("Regression has no classes to weigh. Leave out `class_weights`.")
        return np.ones_like(targets)  # Any number may be a score, so none can mark padding.

    def strata(self, examples: Examples) -> Sequence[Hashable]:
        ranks = scipy.stats.rankdata([_value(example) for example in examples], "min") - 1
        return (ranks * min(_STRATA, len(examples) // _STRATA) // len(examples)).tolist()

    def predict(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def baseline(self, targets: np.ndarray, size: int) -> np.ndarray:
        return targets.mean(0)

    def describe(
        self, prediction: np.ndarray, labels: Sequence[str], thresholds: np.ndarray
    ) -> dict[str, Any]:
        if len(prediction) == 1:
            return {"score": prediction.item()}
        return {"scores": dict(zip(labels, prediction.tolist(), strict=True))}

    def score(self, results: Results) -> dict[str, float]:
        right = results.targets[:, 0].astype(np.float64)
        predicted = results.predictions[:, 0].astype(np.float64)
        scores = {"mae": np.abs(right - predicted).mean()}
        if not (np.ptp(right) and np.ptp(predicted)):  # A correlation is then undefined.
            return scores | {"pearson": 0.0, "spearman": 0.0}
        return scores | {
            "pearson": scipy.stats.pearsonr(right, predicted).statistic,
            "spearman": scipy.stats.spearmanr(right, predicted).statistic,
        }

    def reports(self, results: Results) -> dict[str, str]:
        rows = zip(results.examples, results.targets, results.predictions, strict=True)
        mistakes = (
            Mistake(example, as_float(right), as_float(predicted), abs(right - predicted))
            for example, (right,), (predicted,) in rows
        )
        return {reports.ERRORS_FILE: reports.errors_table(mistakes, "distance")}


def _cell(example: Any) -> str:
    """Returns the label as it was typed. The normalized class label would turn 1,000 into 1."""
    cell = example.label_cell or example.label
    return str(cell[0] if isinstance(cell, list) and len(cell) == 1 else cell).strip()


def _value(example: Any) -> float:
    return float(_cell(example).replace(",", "."))
