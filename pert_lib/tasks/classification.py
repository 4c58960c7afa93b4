"""Tasks on whole texts and pairs of texts: a class, several labels, or a score for each."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pert_lib import fields
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.messages import UserError, log
from pert_lib.tables import writer
from pert_lib.tables.report import Report
from pert_lib.tasks import class_labels, class_report, datasets, problem_choice
from pert_lib.tasks.problem import Problem
from pert_lib.tasks.problem_choice import PROBLEMS
from pert_lib.tasks.processors import DataProcessor, InputExample
from pert_lib.tasks.regression import Regression
from pert_lib.tasks.single_label import SingleLabel
from pert_lib.tasks.task import Deliver, Features, Setup, Split, Task
from pert_lib.tasks.text_table import TextTable

_SHARE_CUT_UNREMARKED = 0.1


@dataclasses.dataclass(frozen=True)
class TextOptions:
    """As `run_classifier.py` describes them."""

    problem_type: str | None = None
    labels: str | None = None
    long_texts: str | None = None
    class_weights: str = "none"
    eval_fraction: float = 0.1


class Classification(Task):
    """A published data set, or with no `name` the user's table. `columns` renames its roles."""

    job = head = "classification"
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
        self._long_texts, self._is_foreign = options.long_texts or "head", False
        self.fixed_labels, self.extra_splits = dataset.labels, dataset.extra_splits
        self.best_metric, self.held_out_share = dataset.metric, options.eval_fraction
        self._problem: Problem = SingleLabel(dataset.labels, dataset.metric)
        stated = options.problem_type or (published and published.problem_type)
        self._is_stated = self._is_settled = bool(stated)
        if stated:
            self._take_up(PROBLEMS[stated])

    def _take_up(self, problem: type[Problem]) -> None:
        if not isinstance(self._problem, problem):
            self._problem, self.head, self.best_metric = problem(), problem.head, problem.metric
            self.fixed_labels = ()
        self._is_settled = True

    def continue_from(self, head: str, run: Manifest) -> None:
        for problem in PROBLEMS.values():
            if problem.head == head and not self._is_stated:
                self._take_up(problem)
                self._is_stated = True
        self._table.remember(run.get("columns", {}))
        self._long_texts = self._options.long_texts or run.get("long_texts", "head")
        self._is_foreign = "job" not in run

    def settings(self) -> Mapping[str, Any]:
        return {
            "long_texts": self._long_texts,
            "columns": self._table.columns,
            "class_weights": self._options.class_weights,
        }

    def preferred_files(self, split: str) -> Sequence[str]:
        return self._dataset.preferred_files(split)

    def read(self, split: Split) -> list[InputExample]:
        examples = list(self._table.examples(self.locate(split), split.labelled))
        if split.labelled and examples:
            if not self._is_settled:
                named = fields.comma_list(self._options.labels)
                problem, sign = problem_choice.find(examples, named)
                log.info("Taking `problem_type=%s`, since %s.", problem.name, sign)
                self._take_up(problem)
            self._problem.check(examples)
        return examples

    def stream(self, split: Split) -> Iterable[InputExample]:
        return (
            self.read(split) if split.labelled else self._table.examples(self.locate(split), False)
        )

    def strata(self, examples: Sequence[InputExample]) -> Sequence[tuple[Hashable, Hashable]]:
        texts = ((example.text_a, example.text_b) for example in examples)
        return list(zip(self._problem.strata(examples), texts, strict=True))

    def labels_in(self, examples: Sequence[InputExample]) -> Sequence[str]:
        if self.fixed_labels:
            return self.fixed_labels
        if isinstance(self._problem, SingleLabel):
            class_labels.check(examples, are_classes=self._is_stated)
        return self._problem.labels_in(examples)

    def can_keep(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool:
        return self._problem.can_keep(head_labels, data_labels)

    def encode(
        self, examples: Sequence[InputExample], setup: Setup, training: bool = False
    ) -> Features:
        features = Features(setup, per_token=False)
        pairs = [(example.text_a, example.text_b) for example in examples]
        targets = self._problem.targets(examples, setup.labels)
        features.too_long = features.add_texts(pairs, targets, self._long_texts)
        if training and examples and self._options.class_weights == "balanced":
            features.weights = list(self._problem.balanced(targets[features.notes]))
        elif (weights := self._problem.weights(targets, examples)) is not None:
            features.weights = list(weights[features.notes])
        if training and len(features.ids) > len(examples):
            log.info("The %d examples are read in %d windows.", len(examples), len(features.ids))
        return features

    def epoch_size(self, examples: Sequence[InputExample], features: Features) -> int:
        return len(features.ids) if self._long_texts == "windows" else len(examples)

    def log_too_long(self, count: int, examples: int, setup: Setup) -> None:
        super().log_too_long(count, examples, setup)
        if count > examples * _SHARE_CUT_UNREMARKED and self._long_texts == "head":
            log.info("To read more than their beginnings, see `long_texts`.")

    def decode(
        self, examples: Sequence[InputExample], features: Features, logits: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        if len(logits) > len(examples):  # A text that was read in windows gets their mean.
            firsts = np.flatnonzero(np.diff(features.notes)) + 1
            logits = [windows.mean(0) for windows in np.split(np.array(logits), firsts)]
        return list(map(self._problem.predict, logits))

    def _answering(self, labels: Sequence[str]) -> Problem:
        """Another program's one output has a label beside its score, whatever it was trained on."""
        return SingleLabel() if self._is_foreign and len(labels) == 1 else self._problem

    def describe(self, prediction: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
        """The answer for one text, in the Python API."""
        return self._answering(labels).describe(prediction, labels)

    def score(
        self, examples: Sequence[InputExample], predictions: Sequence[np.ndarray], setup: Setup
    ) -> dict[str, float]:
        if len(setup.labels) == 1 and isinstance(self._problem, SingleLabel):
            raise UserError(
                "This head gives one score, and so has no accuracy. Use `do_predict`, or "
                "`problem_type=regression`."
            )
        targets = self._problem.targets(examples, setup.labels)
        return self._problem.score(targets, np.array(predictions), setup.labels)

    def reports(
        self, examples: Sequence[InputExample], predictions: Sequence[np.ndarray], setup: Setup
    ) -> Mapping[str, str]:
        problem = self._problem
        answers = problem.targets(examples, setup.labels), np.array(predictions), setup.labels
        errors = class_report.errors_table(
            problem.mistakes(examples, *answers), problem.mistake_size
        )
        return problem.class_reports(*answers) | {class_report.ERRORS_FILE: errors}

    def outputs(
        self, examples: Sequence[InputExample], predictions: Sequence[np.ndarray], setup: Setup
    ) -> Mapping[str, str]:
        results = "".join("\t".join(map(str, row)) + "\n" for row in predictions)
        others = self._answering(setup.labels).label_files(predictions, setup.labels)
        return {"test_results.tsv": results, **others}

    def as_part(self, name: str, content: str, is_first: bool, is_last: bool) -> str:
        return content if is_first or name != "labels.txt" else ""

    @contextlib.contextmanager
    def joining(self, setup: Setup, deliver: Deliver) -> Iterator[Callable[[Any, Any], None]]:
        with contextlib.ExitStack() as stack:
            add = None

            def join(examples: Sequence[InputExample], predictions: Sequence[np.ndarray]) -> None:
                nonlocal add
                rows: list[Any] = [example.row for example in examples]
                if self._table.shape:
                    add = add or stack.enter_context(writer.writing(self._table.shape, deliver))
                    add(rows, [self._problem.columns(x, setup.labels) for x in predictions])

            yield join


class ProcessedClassification(Classification):
    """Examples from a `DataProcessor` written for the original BERT."""

    def __init__(self, processor: DataProcessor, options: TextOptions | None = None) -> None:
        super().__init__(options=options)
        self._processor, self.held_out_share = processor, 0

    def stream(self, split: Split) -> Iterable[InputExample]:
        return self.read(split)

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
