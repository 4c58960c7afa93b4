"""Any number of labels for each text, each a decision of its own."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import scipy.special

from pert_lib.messages import UserError, log
from pert_lib.tasks.classification import class_labels, label_sets, reports, thresholds
from pert_lib.tasks.classification.problem import Examples, Problem, Results
from pert_lib.tasks.classification.reports import Mistake, Tally
from pert_lib.tasks.features import Features
from pert_lib.tasks.multi_hot import MultiHot
from pert_lib.tasks.task import rarest


class MultiLabel(Problem):
    name = head = "multi_label"
    metric = "micro_f1"
    baseline_rule = "always gives the commonest label"

    def check(self, examples: Examples) -> None:
        sets = label_sets.read(examples)
        if bare := [x.guid for x, found in zip(examples, sets, strict=True) if not found]:
            log.info("%d row(s) have none of the labels, first at %s.", len(bare), bare[0])

    def labels_in(self, examples: Examples) -> Sequence[str]:
        if columns := label_sets.columns_of(examples):
            return columns
        sets = label_sets.read(examples)
        pairs = zip(reversed(examples), reversed(sets), strict=True)
        places = {x: example.guid for example, found in pairs for x in found}
        class_labels.check_missing(places)
        if max(map(len, sets)) < 2:
            class_labels.check_not_joined(places)
            log.warning("No row has more than one label. Divide a row's labels with commas.")
        return class_labels.distinct(label for found in sets for label in found)

    def can_reuse_head(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool:
        head, data = (sorted(map(class_labels.folded, x)) for x in (head_labels, data_labels))
        return head == data

    def targets(self, examples: Examples, labels: Sequence[str]) -> np.ndarray:
        return np.asarray(MultiHot.of(self._label_ids(examples, labels), len(labels)))

    def _label_ids(self, examples: Examples, labels: Sequence[str]) -> list[list[int]]:
        if len(labels) < 2:
            raise UserError("`problem_type=multi_label` needs at least two `labels`.")
        ids = class_labels.ids_of(labels)
        # If no label is a number, a number in the data is an index into `labels`.
        if not any(map(str.isdecimal, labels)):
            ids |= {str(index): index for index in range(len(labels))}
        return [
            sorted({class_labels.find(label, ids, labels, example.guid) for label in found})
            for example, found in zip(examples, label_sets.read(examples), strict=True)
        ]

    def arrays(self, features: Features, training: bool, balanced: bool) -> dict[str, Any]:
        """Under `balanced`, the rows that have a label count as much as those that lack it."""
        if not training:
            return super().arrays(features, training, balanced)
        label_ids = self._label_ids(features.examples, labels := features.setup.labels)
        targets = MultiHot.of([label_ids[index] for index in features.origins], len(labels))
        if not balanced:
            return {"targets": targets}
        counts = targets.counts(features.shares())
        weights = counts.sum(0) / (2 * np.where(counts > 0, counts, 1))
        return {
            "targets": targets,
            "target_weights": MultiHot(targets.label_ids, weights.astype(np.float32)),
        }

    def strata(self, examples: Examples) -> Sequence[Hashable]:
        sets = [sorted(map(class_labels.folded, found)) for found in label_sets.read(examples)]
        return rarest(sets)

    def predict(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.expit(logits)

    def baseline(self, targets: np.ndarray, size: int) -> np.ndarray:
        return np.arange(size) == targets.sum(0).argmax()

    def has_rare_labels(self, examples: Examples) -> bool:
        return True

    def best_thresholds(self, results: Results) -> np.ndarray:
        def score(option: np.ndarray) -> float:
            tally = _tally(results._replace(thresholds=option))
            return tally.micro_f1 + tally.macro_f1

        return thresholds.search(results.targets, False, score)

    def describe(
        self, prediction: np.ndarray, labels: Sequence[str], thresholds: np.ndarray
    ) -> dict[str, Any]:
        return {
            "labels": _named(prediction > thresholds, labels),
            "probabilities": dict(zip(labels, prediction.tolist(), strict=True)),
        }

    def score(self, results: Results) -> dict[str, float]:
        tally, chosen = _tally(results), results.predictions > results.thresholds
        return {
            "accuracy": (chosen == results.targets).all(1).mean(),
            "micro_f1": tally.micro_f1,
            "macro_f1": tally.macro_f1,
            **reports.ranking_scores(results.targets > 0, results.predictions),
        }

    def reports(self, results: Results) -> dict[str, str]:
        """A mistake's size is the probability of the most confident wrong decision in its row."""
        examples, targets, predictions, labels, least = results
        sizes = np.where(targets, 1 - predictions, predictions).max(1)
        rows = zip(examples, targets, predictions > least, sizes, strict=True)
        mistakes = (
            Mistake(x, ",".join(_named(right, labels)), ",".join(_named(chosen, labels)), size)
            for x, right, chosen, size in rows
            if (right != chosen).any()
        )
        return {
            reports.CLASSES_FILE: _tally(results).report(labels),
            reports.ERRORS_FILE: reports.errors_table(mistakes),
        }


def _named(marks: np.ndarray, labels: Sequence[str]) -> list[str]:
    return [label for label, mark in zip(labels, marks, strict=True) if mark]


def _tally(results: Results) -> Tally:
    targets, chosen = results.targets, results.predictions > results.thresholds
    return Tally(targets.sum(0), chosen.sum(0), (targets * chosen).sum(0))
