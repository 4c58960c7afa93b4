"""Named entity recognition."""

import functools
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from seqeval.metrics import sequence_labeling

from pert_lib.messages import UserError, listing, log
from pert_lib.tasks import plain_texts, tagged_text, tagging
from pert_lib.tasks.tagging import Sentence
from pert_lib.tasks.task import Features, Setup, Split
from pert_lib.text.lines import Line, numbered, peek
from tokenization import has_han

_OTHER_SPELLINGS = {"M": "I", "L": "E", "U": "S"}


@functools.cache
def parse_tag(text: str) -> str | None:
    """A tag as seqeval spells it, or None if `text` is no tag."""
    match = re.fullmatch(r"O|([BIESMLU])(?:[-_]\s*(.+))?", text.strip(), re.IGNORECASE)
    if not match or not match[1]:
        return match and "O"
    prefix = _OTHER_SPELLINGS.get(match[1].upper(), match[1].upper())
    return f"{prefix}-{match[2] or 'ENTITY'}"


def entities_in(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """(type, first word, end) of each entity, under any scheme. One may open with I-."""
    found = sequence_labeling.get_entities([parse_tag(tag) or "O" for tag in tags])
    return [(kind, first, last + 1) for kind, first, last in found]


def _marks_ends(tags: Sequence[str]) -> bool:
    return any((parse_tag(tag) or "O")[0] in "ES" for tag in tags)


def retag(tags: Sequence[str], mark_ends: bool) -> list[str]:
    """Rewrites tags of any scheme as BIOES, or as BIO with a B- on every entity."""
    result = ["O"] * len(tags)
    for kind, first, end in entities_in(tags):
        prefixes = ["B", *"I" * (end - first - 1)]
        if mark_ends:
            prefixes[-1] = "E" if end - first > 1 else "S"
        result[first:end] = [f"{prefix}-{kind}" for prefix in prefixes]
    return result


class Entities(tagging.Tagging):
    job = "named_entities"
    block_size = 2048

    def __init__(self, predict_format: str = "auto") -> None:
        self._predict_format = predict_format

    def read(self, split: Split) -> list[Sentence]:
        path = self.locate(split)
        if split.labelled:
            return tagging.read_columns(path, parse_tag)
        return list(self._unlabelled(path))

    def stream(self, split: Split) -> Iterable[Sentence]:
        return self.read(split) if split.labelled else self._unlabelled(self.locate(split))

    def _unlabelled(self, path: str) -> Iterator[Sentence]:
        head, lines = peek(numbered(path), 500)
        if not head:
            return iter(())
        layout = _layout_of(path, head) if self._predict_format == "auto" else self._predict_format
        if layout == "columns":
            return (Sentence.from_tagged(x, path) for x in tagged_text.stream(path, lines, None))
        if layout == "table":
            texts = plain_texts.from_table(path, lines, "text", "`predict_format=text` or columns")
        else:
            texts = plain_texts.from_lines(path, lines)
        return (
            Sentence.from_words(text.split("\x02")) if "\x02" in text else Sentence.from_text(text)
            for text in texts
        )

    def labels_in(self, examples: Sequence[Sentence]) -> Sequence[str]:
        tags = list({tag for sentence in examples for tag in sentence.tags or ()})
        kinds = {tag[2:].casefold(): tag[2:] for tag in sorted(tags, reverse=True) if tag != "O"}
        if not kinds:
            raise UserError(f"{examples[0].path} has no entities: every tag is O.")
        prefixes = "BIES" if _marks_ends(tags) else "BI"
        return [
            "O",
            *(f"{prefix}-{kind}" for kind in sorted(kinds.values()) for prefix in prefixes),
        ]

    def can_keep(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool:
        def kinds(labels: Sequence[str]) -> set[str]:
            return {(parse_tag(label) or "O")[2:].casefold() for label in labels}

        return kinds(data_labels) <= kinds(head_labels)

    def label_ids(self, sentence: Sentence, labels: Sequence[str]) -> list[int]:
        ids, mark_ends = _label_table(tuple(labels))
        found = []
        for offset, tag in enumerate(retag(sentence.tags or (), mark_ends)):
            # A head that was trained on IOB1 may lack the B- of a type.
            index = ids.get(tag.casefold(), ids.get(f"i{tag[1:].casefold()}"))
            if index is None:
                line = sentence.line + offset * sentence.lines_per_word
                raise UserError(
                    f"{sentence.path}, line {line}: the tag {tag} is not one of "
                    f"{listing(labels)}. Correct it, or train with it among `labels`."
                )
            found.append(index)
        return found

    def decode(
        self, examples: Sequence[Sentence], features: Features, logits: Sequence[np.ndarray]
    ) -> list[list[str]]:
        labels = features.setup.labels
        by_word = self.word_logits(examples, features, logits)
        return [[labels[index] for index in scores.argmax(1)] for scores in by_word]

    def score(
        self, examples: Sequence[Sentence], predictions: Sequence[Sequence[str]], setup: Setup
    ) -> dict[str, float]:
        spelling = {tag.casefold()[2:]: tag[2:] for tag in map(parse_tag, setup.labels) if tag}
        gold = [[tag[:2] + spelling[tag[2:].casefold()] for tag in s.tags or ()] for s in examples]
        guessed = [[parse_tag(tag) or "O" for tag in row] for row in predictions]
        with warnings.catch_warnings(action="ignore"):  # NumPy's, for data with no entity at all.
            report = sequence_labeling.classification_report(
                gold, guessed, output_dict=True, zero_division=0
            )
        return {
            name + ("" if kind == "micro avg" else f"_{kind}"): row[key]
            for kind, row in report.items()
            if kind not in ("macro avg", "weighted avg")
            for name, key in (("precision", "precision"), ("recall", "recall"), ("f1", "f1-score"))
        }

    def outputs(
        self, examples: Sequence[Sentence], predictions: Sequence[Sequence[str]], setup: Setup
    ) -> Mapping[str, str]:
        described = (
            {"text": sentence.text, "entities": describe(sentence, tags)}
            for sentence, tags in zip(examples, predictions, strict=True)
        )
        return {
            "test_predictions.txt": tagging.format_columns(examples, predictions),
            "test_entities.jsonl": "".join(
                json.dumps(x, ensure_ascii=False) + "\n" for x in described
            ),
        }


def describe(sentence: Sentence, tags: Sequence[str]) -> list[dict[str, Any]]:
    """The entities, with character offsets."""
    spans = ((kind, *sentence.characters(first, end)) for kind, first, end in entities_in(tags))
    return [
        {"type": kind, "text": sentence.text[start:end], "start": start, "end": end}
        for kind, start, end in spans
    ]


@functools.cache
def _label_table(labels: tuple[str, ...]) -> tuple[dict[str, int], bool]:
    ids = {(parse_tag(label) or label).casefold(): index for index, label in enumerate(labels)}
    return ids, _marks_ends(labels)


def _layout_of(path: str, head: Sequence[Line]) -> str:
    """Whether a file to tag is "columns" with a word on each line, a "table", or plain "text"."""
    if tagged_text.has_tags(head, parse_tag):
        return "columns"
    rows = [tagged_text.fields_of(text) for _, text in head]
    if plain_texts.is_table(path, head):
        counts_words = all(len(row) == 2 and row[0].isdecimal() for row in rows if row)
        starts = sum(row[:1] == rows[0][:1] for row in rows)
        return "columns" if counts_words and starts > 1 else "table"
    single = sum(len(row) == 1 and not (has_han(row[0]) and len(row[0]) > 3) for row in rows)
    if single <= 0.9 * sum(map(bool, rows)) or single < 2:
        return "text"
    # Only blank lines between runs of words show that the words make up sentences.
    runs = "".join("w" if row else " " for row in rows).split()
    layout = "columns" if 1 < len(runs) < single else "text"
    log.warning(
        "%s has one word on each line, and is read as `predict_format=%s`. With text, each line "
        "is a sentence, and with columns, a blank line ends one.", path, layout,
    )  # fmt: skip
    return layout
