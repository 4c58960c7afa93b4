"""Classification of texts and pairs of texts."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pert_lib.checkpoints.manifest import Manifest
from pert_lib.messages import UserError, log
from pert_lib.tasks import class_labels, datasets, table_layout, tables
from pert_lib.tasks.multi_label import MultiLabel
from pert_lib.tasks.problem import Problem
from pert_lib.tasks.processors import DataProcessor, InputExample
from pert_lib.tasks.regression import Regression
from pert_lib.tasks.single_label import SingleLabel
from pert_lib.tasks.task import Features, Setup, Split, Task
from pert_lib.text import summary
from pert_lib.text.lines import numbered

PROBLEMS: dict[str, type[Problem]] = {x.name: x for x in (SingleLabel, MultiLabel, Regression)}
_NO_GOLD_LABEL = "-"


class Classification(Task):
    """A published data set, or with no `name` the user's table. `columns` renames its roles."""

    job = head = "classification"
    block_size = 4096

    def __init__(
        self, name: str | None = None, columns: Mapping[str, str | None] | None = None
    ) -> None:
        self._dataset = datasets.DATASETS[name] if name else datasets.Dataset()
        self._columns = {role: column for role, column in (columns or {}).items() if column}
        self._is_pair: bool | None = None
        self.fixed_labels = self._dataset.labels
        self.extra_splits = self._dataset.extra_splits
        self.best_metric = self._dataset.metric
        self._problem: Problem = SingleLabel(self._dataset.labels, self._dataset.metric)
        self._long_texts, self._is_foreign = "head", False

    def continue_from(self, head: str, run: Manifest) -> None:
        if head != self.head:
            self._problem = next(x for x in PROBLEMS.values() if x.head == head)()
        self.head, self._is_foreign = head, "job" not in run
        self._long_texts = run.get("long_texts", "head")

    def preferred_files(self, split: str) -> Sequence[str]:
        return self._dataset.preferred_files(split)

    def _layout(self, labelled: bool) -> tables.Columns:
        dataset, chosen = self._dataset, self._columns
        names = {
            "text": datasets.TEXT_NAMES,
            "text_b": datasets.TEXT_B_NAMES,
            "label": datasets.LABEL_NAMES,
            "language": ("language",),
        } | {role: (column,) for role, column in chosen.items()}
        is_pair = dataset.is_pair or "text_b" in chosen or bool(self._is_pair)
        if not is_pair and (dataset.labels or "text" in chosen or self._is_pair is False):
            del names["text_b"]
        required = ["text", *["text_b"] * is_pair, *["label"] * labelled]
        positions = dataset.positions
        by_number = {r: int(c) - 1 for r, c in chosen.items() if table_layout.is_position(c)}
        if set(required) <= set(by_number):
            return tables.Columns(dict.fromkeys(names, ()), required, by_number)
        return tables.Columns(names, required, positions, literal_quotes=bool(dataset.labels))

    def read(self, split: Split) -> list[InputExample]:
        return list(self._examples(split))

    def stream(self, split: Split) -> Iterable[InputExample]:
        return self._examples(split)

    def _examples(self, split: Split) -> Iterator[InputExample]:
        path = self.locate(split)
        rows = tables.stream(path, numbered(path), self._layout(split.labelled))
        left_out, empty, first_empty = collections.Counter[str](), 0, ""
        for index, (number, row) in enumerate(rows):
            if not index:
                self._is_pair = "text_b" in row  # Every later file must agree.
            place, label = f"{path}, line {number}", class_labels.plain(row.get("label", ""))
            if (language := self._dataset.language) and row.get("language", language) != language:
                left_out["in other languages"] += 1
            elif split.labelled and label == _NO_GOLD_LABEL and self.fixed_labels:
                left_out['with no gold label ("-")'] += 1
            elif split.labelled and not label:
                raise UserError(f"{place}: the label is empty. Fill it in, or remove the row.")
            else:
                label = "contradiction" if label == "contradictory" and self.fixed_labels else label
                if not row["text"].strip():
                    empty, first_empty = empty + 1, first_empty or place
                yield InputExample(
                    place, row["text"], row.get("text_b"), label if split.labelled else None
                )
        if empty:
            log.warning("%d row(s) have an empty text, first at %s.", empty, first_empty)
        for reason, count in left_out.items():
            log.info("%s: left out %d rows %s.", path, count, reason)

    def labels_in(self, examples: Sequence[InputExample]) -> Sequence[str]:
        if self.fixed_labels:
            return self.fixed_labels
        class_labels.check(examples)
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
        if (weights := self._problem.weights(targets, examples)) is not None:
            features.weights = list(weights[features.notes])
        return features

    def decode(
        self, examples: Sequence[InputExample], features: Features, logits: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        if len(logits) > len(examples):  # A text that was read in windows gets their mean.
            firsts = np.flatnonzero(np.diff(features.notes)) + 1
            logits = [windows.mean(0) for windows in np.split(np.array(logits), firsts)]
        return list(map(self._problem.predict, logits))

    def describe(self, prediction: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
        """The answer for one text, in the Python API."""
        is_reranker = self._is_foreign and len(prediction) == 1  # It has a label, as in a pipeline.
        return (SingleLabel() if is_reranker else self._problem).describe(prediction, labels)

    def score(
        self, examples: Sequence[InputExample], predictions: Sequence[np.ndarray], setup: Setup
    ) -> dict[str, float]:
        if len(setup.labels) == 1:
            raise UserError("This head gives one score, and so has no accuracy. Use `do_predict`.")
        targets = self._problem.targets(examples, setup.labels)
        return self._problem.score(targets, np.array(predictions), setup.labels)

    def outputs(
        self, examples: Sequence[InputExample], predictions: Sequence[np.ndarray], setup: Setup
    ) -> Mapping[str, str]:
        results = "".join("\t".join(map(str, row)) + "\n" for row in predictions)
        return {"test_results.tsv": results, **self._problem.label_files(predictions, setup.labels)}

    def as_part(self, name: str, content: str, is_first: bool, is_last: bool) -> str:
        return content if is_first or name != "labels.txt" else ""


class ProcessedClassification(Classification):
    """Examples from a `DataProcessor` written for the original BERT."""

    block_size = Classification.block_size

    def __init__(self, processor: DataProcessor) -> None:
        super().__init__()
        self._processor = processor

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
        self.fixed_labels = [str(label) for label in self._processor.get_labels()]
        labels = collections.Counter(str(e.label) for e in examples if split.labelled)
        amounts = {"row(s)": len(examples)}
        summary.log_reading(str(split.data_dir), f"{owner}.{method} does", amounts, labels=labels)
        return [
            InputExample(
                f"{owner}, example {e.guid}",
                e.text_a,
                e.text_b,
                str(e.label) if split.labelled else None,
            )
            for e in examples
        ]
