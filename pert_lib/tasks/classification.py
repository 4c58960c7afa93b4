"""Classification of texts and pairs of texts."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import scipy.special
import sklearn.metrics

from pert_lib.messages import UserError, listing, log
from pert_lib.tasks import class_labels, datasets, table_layout, tables
from pert_lib.tasks.processors import DataProcessor, InputExample
from pert_lib.tasks.task import NO_TARGET, Features, Setup, Split, Task
from pert_lib.text import summary
from pert_lib.text.lines import numbered

_NO_GOLD_LABEL = "-"


def _plain(label: object) -> str:
    """A label as text. Spreadsheets and data frames turn 1 into 1.0."""
    return re.sub(r"^(-?\d+)([.,]0+)?([eE]\+0+)?$", r"\1", str(label).strip())


def _folded(label: str) -> str:
    """What two typed spellings of one label have in common."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".。")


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
            place, label = f"{path}, line {number}", _plain(row.get("label", ""))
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
        spellings: dict[str, str] = {}
        for label, _ in collections.Counter(example.label for example in examples).most_common():
            if (usual := spellings.setdefault(_folded(label), label)) != label:
                log.warning("The label %r is read as %r. `labels` keeps them apart.", label, usual)
        if len(spellings) < 2:
            raise UserError(
                f"Every example has the label {examples[0].label!r}. Check `label_column`."
            )
        numeric = all(re.fullmatch(r"-?\d+", label) for label in spellings)
        return sorted(spellings.values(), key=int if numeric else str.casefold)  # type: ignore[arg-type]

    def can_keep(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool:
        known = self._label_ids(head_labels)
        return len(head_labels) == len(data_labels) and all(
            _folded(x) in known for x in data_labels
        )

    def _label_ids(self, labels: Sequence[str]) -> dict[str, int]:
        ids = {_folded(label): index for index, label in enumerate(labels)}
        if tuple(self.fixed_labels) == ("0", "1") and len(labels) == 2:
            ids = {"0": 0, "1": 1} | ids  # A published head may call them negative and positive.
        return ids | {label: index for index, label in enumerate(labels)}

    def _targets(self, examples: Sequence[InputExample], setup: Setup) -> list[int]:
        ids, targets = self._label_ids(setup.labels), []
        for example in examples:
            label = example.label
            target = NO_TARGET if label is None else ids.get(label, ids.get(_folded(label)))
            if target is None:
                raise UserError(
                    f"{example.guid}: the label {label!r} is not one of {listing(setup.labels)}. "
                    "Correct the row, or list the labels with `labels`."
                )
            targets.append(target)
        return targets

    def encode(
        self, examples: Sequence[InputExample], setup: Setup, training: bool = False
    ) -> Features:
        features = Features(setup)
        pairs = [(example.text_a, example.text_b) for example in examples]
        features.too_long = features.add_texts(pairs, self._targets(examples, setup))
        return features

    def decode(
        self, examples: Sequence[InputExample], features: Features, logits: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        # One output is a score, such as a reranker's. Its softmax would always be 1.
        return [scipy.special.softmax(row) if len(row) > 1 else row for row in logits]

    def score(
        self, examples: Sequence[InputExample], predictions: Sequence[np.ndarray], setup: Setup
    ) -> dict[str, float]:
        if len(setup.labels) == 1:
            raise UserError("This head gives one score, and so has no accuracy. Use `do_predict`.")
        gold, chosen = self._targets(examples, setup), np.argmax(predictions, axis=1)
        scores = {"accuracy": sklearn.metrics.accuracy_score(gold, chosen)}
        if self._dataset.metric == "mcc":
            scores["mcc"] = sklearn.metrics.matthews_corrcoef(gold, chosen)
        if self._dataset.metric == "f1":
            positive = self._label_ids(setup.labels)["1"]
            scores["f1"] = sklearn.metrics.f1_score(
                np.equal(gold, positive), chosen == positive, zero_division=0
            )
        return scores

    def outputs(
        self, examples: Sequence[InputExample], predictions: Sequence[np.ndarray], setup: Setup
    ) -> Mapping[str, str]:
        return {
            "test_results.tsv": "".join("\t".join(map(str, row)) + "\n" for row in predictions),
            "test_labels.txt": "".join(
                f"{setup.labels[int(row.argmax())]}\n" for row in predictions
            ),
            "labels.txt": "".join(f"{label}\n" for label in setup.labels),
        }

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
