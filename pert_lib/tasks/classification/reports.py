"""What an evaluation says beyond its headline: how each class fares, and the worst mistakes."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pert_lib.messages import listing, log
from pert_lib.tables import spreadsheet
from pert_lib.tasks.classification.problem import as_float
from pert_lib.tasks.classification.processors import InputExample

CLASSES_FILE = "eval_classes.csv"
CONFUSION_FILE = "eval_confusion.svg"
ERRORS_FILE = "eval_errors.csv"
_MOST_LOGGED = 30


@dataclasses.dataclass(frozen=True)
class Tally:
    """Counts rows for each class: gold (`actual`), `predicted`, and true positives (`found`)."""

    actual: np.ndarray
    predicted: np.ndarray
    found: np.ndarray

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.found / np.maximum(self.actual + self.predicted, 1)

    @property
    def micro_f1(self) -> float:
        return 2 * self.found.sum() / max(self.actual.sum() + self.predicted.sum(), 1)

    @property
    def macro_f1(self) -> float:
        """The mean F1, leaving out classes that are neither in the gold labels nor predicted."""
        return self.f1.sum() / max(np.count_nonzero(self.actual + self.predicted), 1)

    def report(self, labels: Sequence[str]) -> str:
        """Logs the weakest classes, and returns a table of all."""
        precision, recall = (self.found / np.maximum(x, 1) for x in (self.predicted, self.actual))
        scores = np.stack([precision, recall, self.f1], 1)
        present = np.flatnonzero(self.actual + self.predicted).tolist()
        weakest = sorted(present, key=self.f1.__getitem__)[:_MOST_LOGGED]
        lines = (
            f"{precision[i]:9.3f} {recall[i]:7.3f} {scores[i, 2]:6.3f} {self.actual[i]:7,}  "
            + labels[i][:60]
            for i in weakest
        )
        log.debug(
            "Classes, weakest first:\nprecision  recall     F1    rows  label\n%s", "\n".join(lines)
        )
        if missed := [repr(labels[i]) for i in present if self.actual[i] and not self.found[i]]:
            log.warning("The model never finds %s. More examples may help.", listing(missed))
        rows = zip(labels, *scores.T.round(4), self.actual, self.predicted, strict=True)
        return spreadsheet.table(["label", "precision", "recall", "f1", "rows", "predicted"], rows)


def ranking_scores(marks: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """Returns ROC AUC and average precision, which need no threshold.

    Each is a mean over the labels that have both positive and negative rows.
    """
    import sklearn.metrics  # It takes most of a second, and prediction does not need it.

    varied = np.flatnonzero(marks.any(0) & ~marks.all(0))
    measures = {
        "roc_auc": sklearn.metrics.roc_auc_score,
        "average_precision": sklearn.metrics.average_precision_score,
    }
    return {
        name: float(np.mean([measure(marks[:, i], probabilities[:, i]) for i in varied]))
        for name, measure in measures.items()
        if len(varied)
    }


class Mistake(NamedTuple):
    example: InputExample
    right: str | float
    predicted: str | float
    size: float  # How sure the model was, or how far off.


def errors_table(mistakes: Iterable[Mistake], size_name: str = "probability") -> str:
    """Returns a table of mistakes, largest first: those are the likeliest labelling errors."""
    ranked = sorted(mistakes, key=lambda mistake: -mistake.size)
    width = 2 if any(x.example.text_b is not None for x in ranked) else 1
    rows = (
        [right, predicted, as_float(size), *(x.text_a, x.text_b)[:width], x.guid]
        for x, right, predicted, size in ranked
    )
    header = ["label", "predicted", size_name, *("text", "text_b")[:width], "place"]
    return spreadsheet.table(header, rows)
