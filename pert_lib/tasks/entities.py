"""Named entity recognition."""

import dataclasses
import functools
import json
import re
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from seqeval.metrics import sequence_labeling

from pert_lib.checkpoints.manifest import Manifest
from pert_lib.messages import UserError, listing, log
from pert_lib.tables import formats, parquet
from pert_lib.tables.lines import Line, numbered, peek
from pert_lib.tasks import (
    entity_records,
    entity_spans,
    label_sets,
    plain_texts,
    tagged_text,
    tagging,
)
from pert_lib.tasks.tagging import Sentence, Span
from pert_lib.tasks.task import NO_TARGET, Features, Setup, Split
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


class Prediction(list[str]):
    """A tag for each word, and what the model said of each word or piece that it tagged."""

    probabilities: Sequence[float] = ()
    pieces: Sentence | None = None  # With its tags, if the model tags pieces.


class Entities(tagging.Tagging):
    """Tags words by their first pieces, or every piece if spans to train on cut words apart."""

    job = "named_entities"
    block_size = 2048
    _tags_pieces = False

    def __init__(
        self,
        predict_format: str = "auto",
        tag_names: Sequence[str] = (),
        text_column: str | None = None,
        held_out_share: float = 0.0,
    ) -> None:
        """`tag_names` are those of tags that a file gives by number."""
        self._predict_format, self.held_out_share = predict_format, held_out_share
        self._tag_names, self._text_column = tag_names, text_column

    def continue_from(self, head: str, run: Manifest) -> None:
        self._tags_pieces = bool(run.get("tags_pieces"))

    def settings(self) -> Mapping[str, Any]:
        return {"tags_pieces": True} if self._tags_pieces else {}

    def read(self, split: Split) -> list[Sentence]:
        path = self.locate(split)
        if not split.labelled:
            return list(self._unlabelled(path))
        head, lines = peek(numbered(path), 200)
        if formats.is_json([text for _, text in head]):
            found = tagging.with_types_unified(list(self._reader(path).labelled(lines)), path)
        else:
            found = tagging.read_columns(path, parse_tag, lines=lines)
        if split.name == "train":
            self._tags_pieces = any(map(entity_spans.cuts_a_word, found))
            if self._tags_pieces:
                log.info("Some spans begin or end inside a word, so every word piece is tagged.")
        return found

    def stream(self, split: Split) -> Iterable[Sentence]:
        return self.read(split) if split.labelled else self._unlabelled(self.locate(split))

    def _reader(self, path: str) -> entity_records.Reader:
        return entity_records.Reader(path, parse_tag, self._text_column, self._tag_names)

    def _unlabelled(self, path: str) -> Iterator[Sentence]:
        is_auto = self._predict_format == "auto" or parquet.is_parquet(path)
        head, lines = peek(numbered(path, may_be_json=is_auto), 500)
        if not head:
            return iter(())
        if is_auto and formats.is_json([text for _, text in head]):
            return self._reader(path).unlabelled(lines)
        layout = self._predict_format
        if is_auto:
            layout = "table" if self._text_column else _layout_of(path, head)
        if layout == "columns":
            return (Sentence.from_tagged(x, path) for x in tagged_text.stream(path, lines, None))
        if layout == "text":
            return map(Sentence.from_line, plain_texts.from_lines(path, lines))
        column, plain = self._text_column or "text", "`predict_format=text` or columns"
        rows = plain_texts.from_table(path, lines, column, plain)
        return (dataclasses.replace(Sentence.from_line(text), fields=row) for text, row in rows)

    def strata(self, examples: Sequence[Sentence]) -> Sequence[tuple[Hashable, Hashable]]:
        kinds = [[span.type for span in _gold_spans(sentence) or ()] for sentence in examples]
        texts = (sentence.text for sentence in examples)
        return list(zip(label_sets.rarest(kinds), texts, strict=True))

    def labels_in(self, examples: Sequence[Sentence]) -> Sequence[str]:
        tags = list({tag for sentence in examples for tag in sentence.tags or ()})
        spanned = {f"B-{span.type}" for sentence in examples for span in sentence.spans or ()}
        ordered = sorted({*tags, *spanned} - {"O"}, reverse=True)
        kinds = {tag[2:].casefold(): tag[2:] for tag in ordered}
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
        pairs = zip(sentence.tags or (), found, strict=True)
        return [NO_TARGET if tag == entity_spans.UNKNOWN else index for tag, index in pairs]

    def encode(
        self, examples: Sequence[Sentence], setup: Setup, training: bool = False
    ) -> Features:
        ids, splits = tagging.word_tokens(examples, setup.vocabulary)
        if self._tags_pieces:
            spanned = [dataclasses.replace(x, spans=_gold_spans(x)) for x in examples]
            examples, splits = tagging.in_pieces(spanned, setup.vocabulary), np.arange(len(ids) + 1)
        tagged = entity_spans.all_tagged(examples, "word piece" if self._tags_pieces else "word")
        return self._in_windows(tagged, ids, splits, setup)

    def decode(
        self, examples: Sequence[Sentence], features: Features, logits: Sequence[np.ndarray]
    ) -> list[list[str]]:
        labels, vocabulary = features.setup.labels, features.setup.vocabulary
        units = tagging.in_pieces(examples, vocabulary) if self._tags_pieces else examples
        predictions: list[list[str]] = []
        for sentence, unit, scores in zip(
            examples, units, self.word_logits(units, features, logits), strict=True
        ):
            found = Prediction(labels[index] for index in scores.argmax(1))
            found.probabilities = 1 / np.exp(scores - scores.max(1, keepdims=True)).sum(1)
            if self._tags_pieces:
                found.pieces = dataclasses.replace(unit, tags=list(found))
                firsts = np.searchsorted(unit.starts, sentence.starts[: len(sentence.words)])
                found[:] = [found[first] for first in firsts]
            predictions.append(found)
        return predictions

    def score(
        self, examples: Sequence[Sentence], predictions: Sequence[Sequence[str]], setup: Setup
    ) -> dict[str, float]:
        """A span that could not be tagged counts as missed."""
        spelling = {tag.casefold()[2:]: tag[2:] for tag in map(parse_tag, setup.labels) if tag}

        def spelt(kind: str) -> str:
            return spelling.get(kind.casefold(), kind)

        gold, guessed = [], []
        for sentence, tags in zip(examples, predictions, strict=True):
            if sentence.spans is None and not self._tags_pieces:
                right = [tag[:2] + spelt(tag[2:]) for tag in sentence.tags or ()]
                found = [parse_tag(tag) or "O" for tag in tags]
            else:
                right, found = entity_spans.as_scored_tags(
                    (x._replace(type=spelt(x.type)) for x in _gold_spans(sentence) or ()),
                    (Span(x["type"], x["start"], x["end"]) for x in describe(sentence, tags)),
                )
            gold.append(right)
            guessed.append(found)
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
            _joined(sentence, describe(sentence, tags))
            for sentence, tags in zip(examples, predictions, strict=True)
        )
        return {
            "test_predictions.txt": tagging.format_columns(examples, predictions),
            "test_entities.jsonl": "".join(
                json.dumps(x, ensure_ascii=False) + "\n" for x in described
            ),
        }


def describe(sentence: Sentence, tags: Sequence[str]) -> list[dict[str, Any]]:
    """The entities, with character offsets and, for tags from `Entities.decode`, a score.

    That is the mean probability of the entity's tags.
    """
    probabilities: Sequence[float] = ()
    if isinstance(tags, Prediction):
        probabilities = tags.probabilities
        if tags.pieces:
            sentence, tags = tags.pieces, tags.pieces.tags or ()
    described = []
    for kind, first, after in entities_in(tags):
        start, end = sentence.characters(first, after)
        entity = {"type": kind, "text": sentence.text[start:end], "start": start, "end": end}
        if len(probabilities):
            entity["score"] = round(float(np.mean(probabilities[first:after])), 6)
        described.append(entity)
    return described


def _joined(sentence: Sentence, entities: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The user's own fields come first. One that has a name of ours gets another."""
    ours = {"text": sentence.text, "entities": entities}
    theirs = dict(sentence.fields or {})
    row = {}
    for key, value in theirs.items():
        is_taken = key == "entities" or (key == "text" and value != sentence.text)
        while is_taken:
            is_taken = (key := f"input_{key}") in theirs
        row[key] = value
    return row | ours


def _gold_spans(sentence: Sentence) -> Sequence[Span] | None:
    if sentence.spans is not None or sentence.tags is None:
        return sentence.spans
    found = entities_in(sentence.tags)
    return [Span(kind, *sentence.characters(first, end)) for kind, first, end in found]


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
