"""The task of `run_classifier.py`. A `Problem` holds all that depends on the kind of answer."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pert_lib import fields
from pert_lib.messages import UserError, log
from pert_lib.tables import writer
from pert_lib.tables.report import Report
from pert_lib.tasks.classification import class_labels, datasets, problems, thresholds, write
from pert_lib.tasks.classification.multi_label import MultiLabel
from pert_lib.tasks.classification.problem import Examples, Problem, Results
from pert_lib.tasks.classification.processors import DataProcessor, InputExample
from pert_lib.tasks.classification.read import TextTable
from pert_lib.tasks.classification.regression import Regression
from pert_lib.tasks.classification.single_label import SingleLabel
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.split import Split
from pert_lib.tasks.task import (
    FOR_SPARSE_TARGETS,
    Blocks,
    Output,
    Task,
    TaskState,
    TrainingDefaults,
)
from pert_lib.text.vocabulary import Vocabulary

KEPT_END = {"head": "first", "tail": "last"}  # For messages, as in "the last 32 tokens".
# These steps are an upper limit, since a run ends once the model has learnt its rows.
_FOR_ONE_ANSWER = TrainingDefaults(fewest_steps=800)


@dataclasses.dataclass(frozen=True)
class TextOptions:
    """The classification flags, which `run_classifier.py` documents."""

    problem_type: str | None = None
    labels: str | None = None
    long_texts: str | None = None
    class_weights: str = "none"
    thresholds: str | float | Mapping[str, float] | None = None


class ClassificationState(TaskState, frozen=True):
    long_texts: str = "head"
    # Maps each role (text, text_b, label) to its column, as `text_column` and the like would.
    columns: Mapping[str, str] = {}
    class_weights: str = "none"
    samples_windows: bool = False  # See `Features`. A run that release 0.3 began does not.
    thresholds: Mapping[str, float] = {}  # By label.


class Classification(Task):
    """Classifies the published data set `name`, or the user's own table if `name` is None.

    `columns` maps roles (text, text_b, label) to the columns that hold them.
    """

    job = head = "classification"
    state: ClassificationState
    block_size = 4096
    _is_continued = False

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
        self.state = ClassificationState.of(vars(options) | {"thresholds": None})
        self._given_thresholds, self._has_rare_labels = thresholds.parse(options.thresholds), False
        self.fixed_labels, self.extra_splits = dataset.labels, dataset.extra_splits
        self.best_metric = dataset.metric
        self._problem: Problem = SingleLabel(dataset.labels, dataset.metric)
        self.training_defaults, self.baseline_rule = _FOR_ONE_ANSWER, self._problem.baseline_rule
        stated = options.problem_type or (published and published.problem_type)
        self._is_stated = self._is_settled = bool(stated)
        if stated:
            self._set_problem(problems.PROBLEMS[stated])

    def _set_problem(self, problem: type[Problem]) -> None:
        if not isinstance(self._problem, problem):
            self._problem, self.head, self.best_metric = problem(), problem.head, problem.metric
            self.fixed_labels, self.baseline_rule = (), problem.baseline_rule
            self.training_defaults = (
                FOR_SPARSE_TARGETS if problem is MultiLabel else _FOR_ONE_ANSWER
            )
        self._is_settled = True

    def continue_from(self, head: str, run: Mapping[str, Any]) -> None:
        super().continue_from(head, run)
        self._is_continued = True
        for problem in problems.PROBLEMS.values():
            if problem.head == head and not self._is_stated:
                self._set_problem(problem)
                self._is_stated = True
        self._table.remember(self.state.columns)

    def choose_defaults(self) -> None:
        if "long_texts" not in self.state.model_fields_set:
            self.state = self.state.model_copy(update={"long_texts": "windows"})

    def preferred_files(self, split: str) -> Sequence[str]:
        return [self._dataset.files[split]] if split in self._dataset.files else []

    def read(self, split: Split) -> Iterable[InputExample]:
        found = self._table.examples(split.locate(self.preferred_files(split.name)), split.labelled)
        if not split.labelled:
            return found
        if examples := list(found):
            self.state = self.state.model_copy(update={"columns": self._table.columns})
            if split.name == "train" and isinstance(self._problem, MultiLabel):
                problems.require_labels_together(examples)
            if not self._is_settled:
                problem, sign = problems.find(examples, fields.comma_list(self._options.labels))
                if split.name == "train" and problem is SingleLabel:
                    problems.require_labels_together(examples)
                log.info("Taking `problem_type=%s`, since %s.", problem.name, sign)
                self._set_problem(problem)
            self._problem.check(examples)
            if split.name == "train":
                self._has_rare_labels = self._problem.has_rare_labels(examples)
                self.is_tunable = self._has_rare_labels and not self._given_thresholds
        return examples

    @property
    def headline_metric(self) -> str:
        """Avoids accuracy, which ignores rare labels, and correlations, which ignore the units."""
        if isinstance(self._problem, Regression):
            return "mae"
        has_rare_labels = self._has_rare_labels or self.state.thresholds
        return "average_precision" if has_rare_labels else self.best_metric

    def texts_of(self, example: InputExample) -> tuple[str | None, ...]:
        return example.text_a, example.text_b

    def strata(self, examples: Examples) -> Sequence[Hashable]:
        return self._problem.strata(examples)

    def labels_in(self, examples: Examples) -> Sequence[str]:
        if self.fixed_labels:
            return self.fixed_labels
        if isinstance(self._problem, SingleLabel):
            are_classes = self._is_stated or bool(self._options.labels)
            class_labels.check(examples, are_classes, self._table.columns.get("label", ""))
        return self._problem.labels_in(examples)

    def can_reuse_head(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool:
        return self._problem.can_reuse_head(head_labels, data_labels)

    def sizes(self, examples: Examples, vocabulary: Vocabulary) -> Sequence[int]:
        sample = examples[:: len(examples) // 5000 + 1]
        texts = [f"{example.text_a} {example.text_b or ''}" for example in sample]
        sizes = np.diff(vocabulary.tokenizer.encode_batch(texts).row_splits)
        return (sizes + vocabulary.special.count(is_pair=True)).tolist()

    def targets(self, examples: Examples, labels: Sequence[str]) -> np.ndarray:
        return self._problem.targets(examples, labels)

    def encode(self, examples: Examples, setup: Setup, training: bool = False) -> Features:
        if given := self._given_thresholds:
            if isinstance(self._problem, Regression) or len(setup.labels) < 2:
                raise UserError("This model gives scores, which have no `thresholds`.")
            is_exclusive = isinstance(self._problem, SingleLabel)
            merged = thresholds.by_label(given, self.state.thresholds, setup.labels, is_exclusive)
            self.state = self.state.model_copy(update={"thresholds": merged})
        features = Features(setup, examples, counts_windows=True)
        features.add_texts([(x.text_a, x.text_b) for x in examples], self.state.long_texts)
        if training and len(features.ids) > len(examples):
            log.debug("The %d examples are read in %d windows.", len(examples), len(features.ids))
            features.samples_windows = self.state.samples_windows or not self._is_continued
            self.state = self.state.model_copy(update={"samples_windows": features.samples_windows})
        if any(example.label is not None for example in examples):
            is_balanced = training and self.state.class_weights == "balanced"
            features.arrays |= self._problem.arrays(features, training, is_balanced)
        return features

    def kept_of_long_text(self, setup: Setup) -> str:
        tokens, end = super().kept_of_long_text(setup), KEPT_END.get(self.state.long_texts)
        return f"the {end} {tokens}" if end else tokens

    def decode(self, features: Features, logits: Sequence[np.ndarray]) -> list[np.ndarray]:
        # A text that was split into windows gets the mean of their logits.
        if len(logits) > len(features.examples):
            firsts = np.flatnonzero(np.diff(features.origins)) + 1
            logits = [windows.mean(0) for windows in np.split(np.array(logits), firsts)]
        return list(map(self._problem.predict, logits))

    def baseline(self, features: Features) -> list[np.ndarray]:
        targets = self.targets(features.examples, labels := features.setup.labels)
        guess = self._problem.baseline(targets, len(labels))
        return [guess] * len(features.examples)

    def tune(self, features: Features, logits: Sequence[np.ndarray]) -> str:
        results = self._results(features.examples, self.decode(features, logits), features.setup)
        best = dict(
            zip(results.labels, self._problem.best_thresholds(results).tolist(), strict=True)
        )
        self.state = self.state.model_copy(update={"thresholds": best})
        shown = ",".join(f"{label[:40]}={x}" for label, x in list(best.items())[:3])
        shown += ",…" * (len(best) > 3)
        if len(values := set(best.values())) == 1:
            shown = str(*values)
        return f"`thresholds={shown}`"

    def _thresholds(self, labels: Sequence[str]) -> np.ndarray:
        return np.array([self.state.thresholds.get(x, thresholds.USUAL) for x in labels])

    def describer(self, labels: Sequence[str]) -> Callable[[np.ndarray], dict[str, Any]]:
        least = self._thresholds(labels)
        return functools.partial(self._problem.describe, labels=labels, thresholds=least)

    def _results(self, examples: Examples, predictions: Sequence[Any], setup: Setup) -> Results:
        targets = self.targets(examples, setup.labels)
        least = self._thresholds(setup.labels)
        return Results(examples, targets, np.array(predictions, np.float32), setup.labels, least)

    def score(
        self, examples: Examples, predictions: Sequence[Any], setup: Setup
    ) -> dict[str, float]:
        return self._problem.score(self._results(examples, predictions, setup))

    def reports(
        self, examples: Examples, predictions: Sequence[Any], setup: Setup
    ) -> dict[str, str]:
        return self._problem.reports(self._results(examples, predictions, setup))

    def write(self, blocks: Blocks, setup: Setup, output: Output) -> None:
        write.predictions(
            blocks, self.describer(setup.labels), setup.labels, self._table.shape, output
        )


class ProcessedClassification(Classification):
    """Examples from a `DataProcessor` written for the original BERT."""

    def __init__(self, processor: DataProcessor, options: TextOptions | None = None) -> None:
        super().__init__(options=options)
        self._processor, self.reads_files = processor, False

    def read(self, split: Split) -> list[InputExample]:
        method = f"get_{split.name}_examples"
        owner = type(self._processor).__name__
        if split.path:
            raise UserError(f"{owner} reads `data_dir`, so it cannot be given {split.path}.")
        get_examples = getattr(type(self._processor), method, None)
        if not get_examples or get_examples is getattr(DataProcessor, method, None):
            raise UserError(f"{owner} has no {method}.")
        examples = list(getattr(self._processor, method)(split.data_dir))
        # Ask for the labels only after reading: many processors collect them while they read.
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
