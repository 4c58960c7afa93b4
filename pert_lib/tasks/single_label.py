"""One class for each text."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.special
import sklearn.metrics

from pert_lib.messages import UserError
from pert_lib.tasks import class_labels, class_report, confusion
from pert_lib.tasks.problem import Examples, Mistake, Problem, as_float
from pert_lib.tasks.task import NO_TARGET


class SingleLabel(Problem):
    name = "single_label"
    head = "classification"
    metric = "accuracy"

    def __init__(self, published_labels: Sequence[str] = (), also: str = "") -> None:
        """`also` is a data set's own metric: mcc, or the f1 of the label 1."""
        self._is_binary, self._also = tuple(published_labels) == ("0", "1"), also

    def check(self, examples: Examples) -> None:
        for example in examples:
            if not example.label:
                hint = " With `problem_type=multi_label`, a row may have none."
                raise class_labels.refusal_as_empty(example, hint)
            if not isinstance(cell := example.label_cell, str | None) and len(cell) > 1:
                raise UserError(
                    f"{example.guid}: the row has several labels, where one class is expected. "
                    "Train with `problem_type=multi_label`."
                )

    def labels_in(self, examples: Examples) -> Sequence[str]:
        return class_labels.distinct(example.label for example in examples)

    def can_keep(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool:
        known = self._ids(head_labels)
        return len(head_labels) == len(data_labels) and all(
            class_labels.folded(x) in known for x in data_labels
        )

    def _ids(self, labels: Sequence[str]) -> dict[str, int]:
        # A published head may call 0 and 1 negative and positive.
        by_number = {"0": 0, "1": 1} if self._is_binary and len(labels) == 2 else {}
        return by_number | class_labels.ids_of(labels)

    def targets(self, examples: Examples, labels: Sequence[str]) -> np.ndarray:
        ids = self._ids(labels)
        found = [
            NO_TARGET if x.label is None else class_labels.find(x.label, ids, labels, x.guid)
            for x in examples
        ]
        return np.array(found, np.int32)

    def balanced(self, targets: np.ndarray) -> np.ndarray:
        counts = np.bincount(targets)
        return len(targets) / (np.count_nonzero(counts) * counts[targets])

    def strata(self, examples: Examples) -> Sequence[Hashable]:
        return [class_labels.folded(example.label) for example in examples]

    def predict(self, logits: np.ndarray) -> np.ndarray:
        # One output is a score, such as a reranker's. Its softmax would always be 1.
        return scipy.special.softmax(logits) if len(logits) > 1 else logits

    def describe(self, prediction: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
        return {
            "label": labels[int(prediction.argmax())],
            "probabilities": dict(zip(labels, prediction.tolist(), strict=True)),
            **({"score": prediction.item()} if len(prediction) == 1 else {}),
        }

    def columns(self, prediction: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
        if len(prediction) == 1:
            return {"predicted_score": as_float(prediction[0])}
        best = int(prediction.argmax())
        return {"predicted_label": labels[best], "probability": as_float(prediction[best])}

    def label_files(
        self, predictions: Sequence[np.ndarray], labels: Sequence[str]
    ) -> Mapping[str, str]:
        return {
            "test_labels.txt": "".join(f"{labels[int(row.argmax())]}\n" for row in predictions),
            "labels.txt": "".join(f"{label}\n" for label in labels),
        }

    def score(
        self, targets: np.ndarray, predictions: np.ndarray, labels: Sequence[str]
    ) -> dict[str, float]:
        chosen = predictions.argmax(1)
        scores = {
            "accuracy": sklearn.metrics.accuracy_score(targets, chosen),
            "macro_f1": self._tally(targets, chosen, labels).macro_f1,
        }
        if self._also == "mcc":
            scores["mcc"] = sklearn.metrics.matthews_corrcoef(targets, chosen)
        if self._also == "f1":
            scores["f1"] = self._tally(targets, chosen, labels).f1[self._ids(labels)["1"]]
        return scores

    def _tally(
        self, targets: np.ndarray, chosen: np.ndarray, labels: Sequence[str]
    ) -> class_report.Tally:
        counted = (targets, chosen, targets[targets == chosen])
        return class_report.Tally(*(np.bincount(x, minlength=len(labels)) for x in counted))

    def mistakes(
        self,
        examples: Examples,
        targets: np.ndarray,
        predictions: np.ndarray,
        labels: Sequence[str],
    ) -> list[Mistake]:
        return [
            Mistake(example, labels[target], labels[row.argmax()], as_float(row.max()))
            for example, target, row in zip(examples, targets, predictions, strict=True)
            if row.argmax() != target
        ]

    def class_reports(
        self, targets: np.ndarray, predictions: np.ndarray, labels: Sequence[str]
    ) -> dict[str, str]:
        chosen = predictions.argmax(1)
        return {
            class_report.CLASSES_FILE: self._tally(targets, chosen, labels).report(labels),
            class_report.CONFUSION_FILE: confusion.picture(targets, chosen, labels),
        }
