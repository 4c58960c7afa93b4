"""One class for each text."""

import collections
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import scipy.special

from pert_lib.messages import UserError
from pert_lib.tasks.classification import class_labels, confusion, reports, thresholds
from pert_lib.tasks.classification.problem import Examples, Problem, Results
from pert_lib.tasks.classification.reports import Mistake, Tally

_RARE = 0.2  # A class is rare if it has less than this share of the commonest class's rows.
_FEWEST_ROWS = 10  # A smaller class may be a typo, and has too few rows to tune a threshold on.
# A rare class's F1 tends to be best at this ratio of its predicted rows to its true rows.
_BEST_COUNT_RATIO = 1.25


class SingleLabel(Problem):
    name = "single_label"
    head = "classification"
    metric = "accuracy"
    baseline_rule = "always gives the commonest class"

    def __init__(self, published_labels: Sequence[str] = (), also: str = "") -> None:
        """`also` is a data set's own metric: mcc, or the f1 of the label 1."""
        self._is_binary, self._also = tuple(published_labels) == ("0", "1"), also

    def check(self, examples: Examples) -> None:
        for example in examples:
            if not example.label:
                hint = " With `problem_type=multi_label`, a row may have none."
                raise class_labels.empty_label_error(example, hint)
            if not isinstance(cell := example.label_cell, str | None) and len(cell) > 1:
                raise UserError(
                    f"{example.guid}: the row has several labels, where one class is expected. "
                    "Train with `problem_type=multi_label`."
                )

    def labels_in(self, examples: Examples) -> Sequence[str]:
        return class_labels.distinct(example.label for example in examples)

    def can_reuse_head(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool:
        known = self._ids(head_labels)
        return len(head_labels) == len(data_labels) and all(
            class_labels.folded(x) in known for x in data_labels
        )

    def _ids(self, labels: Sequence[str]) -> dict[str, int]:
        # A published head may name the classes 0 and 1 "negative" and "positive".
        by_number = {"0": 0, "1": 1} if self._is_binary and len(labels) == 2 else {}
        return by_number | class_labels.ids_of(labels)

    def targets(self, examples: Examples, labels: Sequence[str]) -> np.ndarray:
        ids = self._ids(labels)
        found = [class_labels.find(x.label, ids, labels, x.guid) for x in examples]
        return np.array(found, np.int32)

    def weights(self, targets: np.ndarray, balanced: bool, shares: np.ndarray) -> np.ndarray | None:
        counts = np.bincount(targets, shares)
        return counts.sum() / (np.count_nonzero(counts) * counts[targets]) if balanced else None

    def strata(self, examples: Examples) -> Sequence[Hashable]:
        return [class_labels.folded(example.label) for example in examples]

    def predict(self, logits: np.ndarray) -> np.ndarray:
        # One output is a score, such as a reranker's. Its softmax would always be 1.
        return scipy.special.softmax(logits) if len(logits) > 1 else logits

    def baseline(self, targets: np.ndarray, size: int) -> np.ndarray:
        return np.arange(size) == np.bincount(targets).argmax()

    def has_rare_labels(self, examples: Examples) -> bool:
        counts = collections.Counter(self.strata(examples)).values()
        return any(_FEWEST_ROWS <= count < _RARE * max(counts) for count in counts)

    def best_thresholds(self, results: Results) -> np.ndarray:
        def score(option: np.ndarray) -> float:
            tally = _tally(results._replace(thresholds=option))
            return tally.macro_f1 - _count_penalty(tally)

        return thresholds.search(_marks(results), True, score)

    def describe(
        self, prediction: np.ndarray, labels: Sequence[str], thresholds: np.ndarray
    ) -> dict[str, Any]:
        if len(prediction) == 1:
            return {"score": prediction.item()}
        return {
            "label": labels[int((prediction / thresholds).argmax())],
            "probabilities": dict(zip(labels, prediction.tolist(), strict=True)),
        }

    def score(self, results: Results) -> dict[str, float]:
        if len(results.labels) == 1:
            raise UserError(
                "This head gives one score, and so has no accuracy. Use `do_predict`, or "
                "`problem_type=regression`."
            )
        chosen, tally, marks = _chosen(results), _tally(results), _marks(results)
        scores = {"accuracy": np.mean(chosen == results.targets), "macro_f1": tally.macro_f1}
        ranked = [marks.sum(0).argmin()] if len(results.labels) == 2 else slice(None)
        scores |= reports.ranking_scores(marks[:, ranked], results.predictions[:, ranked])
        if self._also == "mcc":
            import sklearn.metrics  # It is slow to import.

            scores["mcc"] = sklearn.metrics.matthews_corrcoef(results.targets, chosen)
        if self._also == "f1":
            scores["f1"] = tally.f1[self._ids(results.labels)["1"]]
        return scores

    def reports(self, results: Results) -> dict[str, str]:
        examples, targets, predictions, labels, _ = results
        chosen = _chosen(results)
        mistakes = (
            Mistake(example, labels[target], labels[got], row[got])
            for example, target, got, row in zip(
                examples, targets, chosen, predictions, strict=True
            )
            if got != target
        )
        return {
            reports.CLASSES_FILE: _tally(results).report(labels),
            reports.CONFUSION_FILE: confusion.picture(targets, chosen, labels),
            reports.ERRORS_FILE: reports.errors_table(mistakes),
        }


def _count_penalty(tally: Tally) -> float:
    """What to take off macro F1 for predicting a rare class much more or less often than it occurs.

    With few rows, the best F1 is often that of a lucky extreme. This is about one standard error of
    a class's F1 for each factor of e, so it fades where the class has many rows.
    """
    rows, predicted = tally.actual + 1, tally.predicted + 1
    distances = np.abs(np.log(predicted / (_BEST_COUNT_RATIO * rows))) / np.sqrt(rows)
    return float(np.mean(distances * (rows < _RARE * rows.max())))


def _chosen(results: Results) -> np.ndarray:
    return (results.predictions / results.thresholds).argmax(1)


def _marks(results: Results) -> np.ndarray:
    return results.targets[:, None] == np.arange(len(results.labels))


def _tally(results: Results) -> Tally:
    targets, chosen = results.targets, _chosen(results)
    counted = (targets, chosen, targets[targets == chosen])
    return Tally(*(np.bincount(x, minlength=len(results.labels)) for x in counted))
