"""The task of `run_classifier.py`. A `Problem` holds all that depends on the kind of answer."""

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pert_lib import fields
from pert_lib.messages import UserError, log
from pert_lib.tables import writer
from pert_lib.tables.report import Report
from pert_lib.tasks.classification import class_labels, datasets, problems, write
from pert_lib.tasks.classification.problem import Examples, Problem, Results
from pert_lib.tasks.classification.processors import DataProcessor, InputExample
from pert_lib.tasks.classification.read import TextTable
from pert_lib.tasks.classification.regression import Regression
from pert_lib.tasks.classification.single_label import SingleLabel
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.split import Split
from pert_lib.tasks.task import Blocks, Output, Record, Task

_SHARE_CUT_UNREMARKED = 0.1


@dataclasses.dataclass(frozen=True)
class TextOptions:
    """As `run_classifier.py` describes them."""

    problem_type: str | None = None
    labels: str | None = None
    long_texts: str | None = None
    class_weights: str = "none"
    eval_fraction: float = 0.1


class TextRecord(Record, frozen=True):
    long_texts: str = "head"
    columns: Mapping[str, str] = {}  # By role, as `text_column` and the like would name them.
    class_weights: str = "none"


class Classification(Task):
    """A published data set, or with no `name` the user's table. `columns` renames its roles."""

    job = head = "classification"
    record: TextRecord
    block_size = 4096

    def __init__(
        self,
        name: str | None = None,
        columns: Mapping[str, str | None] | None = None,
        options: TextOptions | None = None,
    ) -> None:
        published = datasets.DATASETS[name] if name else None
        self._dataset = dataset = published or datasets.Dataset()
        self._table = TextTable(published, {role: x for role, x in (columns or {}).items() if x})
        self._options = options = options or TextOptions()
        self.record, self._is_foreign = TextRecord.of(vars(options)), False
        self.fixed_labels, self.extra_splits = dataset.labels, dataset.extra_splits
        self.best_metric, self.held_out_share = dataset.metric, options.eval_fraction
        self._problem: Problem = SingleLabel(dataset.labels, dataset.metric)
        stated = options.problem_type or (published and published.problem_type)
        self._is_stated = self._is_settled = bool(stated)
        if stated:
            self._take_up(problems.PROBLEMS[stated])

    def _take_up(self, problem: type[Problem]) -> None:
        if not isinstance(self._problem, problem):
            self._problem, self.head, self.best_metric = problem(), problem.head, problem.metric
            self.fixed_labels = ()
        self._is_settled = True

    def continue_from(self, head: str, run: Mapping[str, Any]) -> None:
        super().continue_from(head, run)
        for problem in problems.PROBLEMS.values():
            if problem.head == head and not self._is_stated:
                self._take_up(problem)
                self._is_stated = True
        self._table.remember(self.record.columns)
        self._is_foreign = "job" not in run

    def preferred_files(self, split: str) -> Sequence[str]:
        return [self._dataset.files[split]] if split in self._dataset.files else []

    def read(self, split: Split) -> Iterable[InputExample]:
        found = self._table.examples(split.locate(self.preferred_files(split.name)), split.labelled)
        if not split.labelled:
            return found
        if examples := list(found):
            self.record = self.record.model_copy(update={"columns": self._table.columns})
            if not self._is_settled:
                problem, sign = problems.find(examples, fields.comma_list(self._options.labels))
                log.info("Taking `problem_type=%s`, since %s.", problem.name, sign)
                self._take_up(problem)
            self._problem.check(examples)
        return examples

    def strata(self, examples: Examples) -> Sequence[tuple[Hashable, Hashable]]:
        texts = ((example.text_a, example.text_b) for example in examples)
        return list(zip(self._problem.strata(examples), texts, strict=True))

    def labels_in(self, examples: Examples) -> Sequence[str]:
        if self.fixed_labels:
            return self.fixed_labels
        if isinstance(self._problem, SingleLabel):
            class_labels.check(examples, are_classes=self._is_stated)
        return self._problem.labels_in(examples)

    def can_keep(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool:
        return self._problem.can_keep(head_labels, data_labels)

    def encode(self, examples: Examples, setup: Setup, training: bool = False) -> Features:
        features = Features(setup, examples, counts_windows=True)
        features.add_texts([(x.text_a, x.text_b) for x in examples], self.record.long_texts)
        if any(example.label is not None for example in examples):
            targets = self._problem.targets(examples, setup.labels)[features.origins]
            features.arrays["targets"] = list(targets)
            is_balanced = training and self.record.class_weights == "balanced"
            if (weights := self._problem.weights(targets, is_balanced)) is not None:
                features.arrays["target_weights"] = list(weights)
        if training and len(features.ids) > len(examples):
            log.info("The %d examples are read in %d windows.", len(examples), len(features.ids))
        return features

    def log_too_long(self, count: int, examples: int, setup: Setup) -> None:
        super().log_too_long(count, examples, setup)
        if count > examples * _SHARE_CUT_UNREMARKED and self.record.long_texts == "head":
            log.info("To read more than their beginnings, see `long_texts`.")

    def decode(self, features: Features, logits: Sequence[np.ndarray]) -> list[np.ndarray]:
        if len(logits) > len(features.examples):  # A text that was read in windows gets their mean.
            firsts = np.flatnonzero(np.diff(features.origins)) + 1
            logits = [windows.mean(0) for windows in np.split(np.array(logits), firsts)]
        return list(map(self._problem.predict, logits))

    def answering(self, labels: Sequence[str]) -> Problem:
        """Another program's one output has a label beside its score, whatever it was trained on."""
        return SingleLabel() if self._is_foreign and len(labels) == 1 else self._problem

    def _results(self, examples: Examples, predictions: Sequence[Any], setup: Setup) -> Results:
        targets = self._problem.targets(examples, setup.labels)
        return Results(examples, targets, np.array(predictions), setup.labels)

    def score(
        self, examples: Examples, predictions: Sequence[Any], setup: Setup
    ) -> dict[str, float]:
        return self._problem.score(self._results(examples, predictions, setup))

    def reports(
        self, examples: Examples, predictions: Sequence[Any], setup: Setup
    ) -> dict[str, str]:
        return self._problem.reports(self._results(examples, predictions, setup))

    def write(self, blocks: Blocks, setup: Setup, output: Output) -> None:
        problem = self.answering(setup.labels)
        write.predictions(blocks, problem, setup.labels, self._table.shape, output)


class ProcessedClassification(Classification):
    """Examples from a `DataProcessor` written for the original BERT."""

    def __init__(self, processor: DataProcessor, options: TextOptions | None = None) -> None:
        super().__init__(options=options)
        self._processor, self.held_out_share = processor, 0

    def read(self, split: Split) -> list[InputExample]:
        method = f"get_{split.name}_examples"
        owner = type(self._processor).__name__
        if split.path:
            raise UserError(f"{owner} reads `data_dir`, so it cannot be given {split.path}.")
        get_examples = getattr(type(self._processor), method, None)
        if not get_examples or get_examples is getattr(DataProcessor, method, None):
            raise UserError(f"{owner} has no {method}.")
        examples = list(getattr(self._processor, method)(split.data_dir))
        # Only now: many processors collect their labels while they read.
        if not isinstance(self._problem, Regression):
            self.fixed_labels = [str(label) for label in self._processor.get_labels()]
        labels = collections.Counter(str(e.label) for e in examples if split.labelled)
        amounts = {"row(s)": len(examples)}
        Report(str(split.data_dir), f"{owner}.{method} does", amounts, labels=labels).log()
        if not split.labelled:
            width = 3 if any(e.text_b is not None for e in examples) else 2
            self._table.shape = writer.Shape("", "\t", ["guid", "text", "text_b"][:width], width)
        examples = [
            InputExample(
                f"{owner}, example {e.guid}",
                e.text_a,
                e.text_b,
                str(e.label) if split.labelled else None,
                row=None if split.labelled else (number, [str(e.guid), e.text_a, e.text_b]),
            )
            for number, e in enumerate(examples, 1)
        ]
        if split.labelled and isinstance(self._problem, Regression):
            self._problem.check(examples)
        return examples
