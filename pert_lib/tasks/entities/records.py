"""Reads entities from records: a text with spans of characters, or tokens with tags."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pert_lib.messages import UserError, listing, log
from pert_lib.tables import annotation_tools, columns, json_records
from pert_lib.tables.report import Report
from pert_lib.tasks import repeated_texts
from pert_lib.tasks.entities import offsets
from pert_lib.tasks.entities.spans import with_word_tags
from pert_lib.tasks.entities.tags import parse_tag
from pert_lib.tasks.plain_texts import TEXT_NAMES
from pert_lib.tasks.tagging import tagged_text
from pert_lib.tasks.tagging.sentence import Sentence, Span
from pert_lib.text import places

Records = Iterable[tuple[int, Any]]  # Each record comes with its line number.
_WORDS = ("tokens", "words")
_TAGS = ("ner_tags", "tags", "ner", "labels", "label")
_SPANS = ("entities", "spans", "label", "labels", "annotations", "ner")
_STARTS, _ENDS = ("start", "start_offset", "start_idx"), ("end", "end_offset", "end_idx")
_TYPES = ("label", "labels", "type", "entity_group")
_EXPECTED = (
    'Expected {"text": "Ann ran", "label": [[0, 3, "PER"]]}, {"tokens": ["Ann", "ran"], '
    '"ner_tags": ["B-PER", "O"]}, or an export of doccano or Label Studio.'
)


@dataclasses.dataclass
class Reader:
    """Reads one file's records, and collects the keys and counts that the log reports."""

    path: str
    text_column: str | None = None
    tag_names: Sequence[str] = ()  # The names of tags that the file gives as integers.

    def __post_init__(self) -> None:
        self._line = 0
        self._amounts = collections.Counter({"text(s)": 0})
        self._labels = collections.Counter[str]()
        self._chosen: dict[str, str] = {}
        self._keys: dict[str, None] = {}
        self._moved: list[int] = []  # The lines of spans whose offsets were wrong.
        self._unannotated: list[int] = []
        self._has_annotation_ids = False  # Whether the file is Label Studio's JSON-MIN or CSV.

    def labelled(self, records: Records) -> list[Sentence]:
        records = list(records)
        self._has_annotation_ids = any(
            isinstance(x, dict) and "annotation_id" in x for _, x in records
        )
        found = offsets.settled(list(self._annotated_records(records)))
        self._require_spans_together([x for x in found if x.spans])
        self._log()
        return [x if x.spans is None else with_word_tags(x) for x in found]

    def _require_spans_together(self, found: Sequence[Sentence]) -> None:
        rows = ((tuple(x.words), tuple(x.spans or ())) for x in found)
        has_one_each = all(len(x.spans or ()) == 1 for x in found)
        if has_one_each and (count := repeated_texts.spread_over_rows(rows)):
            raise UserError(
                f"{self.path}: {count:,} texts are repeated with one span at a time, so each copy "
                "would teach the others' entities as O. Give each text once, with all its spans."
            )

    def _annotated_records(self, records: Records) -> Iterator[Sentence]:
        for record in self._checked(records):
            if record.get("_view_id") == "ner":
                raise self._refusal(
                    "this is a partial annotation, from a recipe such as Prodigy's ner.teach. It "
                    "judges one span, so the text's other entities would be taught as O. Use "
                    "records that mark every entity, as those of ner.manual and ner.correct do."
                )
            if annotation_tools.is_refused(record):
                self._amounts["rejected or ignored record(s) left out"] += 1
                continue
            words, tags = self._words(record), _key(record, _TAGS)
            if words is not None and tags and _holds_tags(record[tags]):
                sentence = Sentence.from_words(words)
                self._chosen.setdefault("tags", repr(tags))
                yield self._placed(sentence, tags=self._tags(record[tags], len(words)))
            elif (annotated := self._annotated(record)) is not None:
                yield annotated
            else:
                self._unannotated.append(self._line)

    def unlabelled(self, records: Records) -> Iterator[Sentence]:
        for record in self._checked(records):
            key = _key(record, [self.text_column] if self.text_column else TEXT_NAMES)
            has_text = key and not isinstance(record[key], list)
            if not has_text and (words := self._words(record)) is not None:
                yield self._placed(Sentence.from_words(words), fields=record)
            else:
                yield self._placed(Sentence.from_line(self._text(record)), fields=record)
        self._log()

    def _checked(self, records: Records) -> Iterator[dict[str, Any]]:
        for number, record in records:
            self._line = number
            if not isinstance(record, dict):
                raise self._refusal(f"{repr(record)[:40]} is no JSON object. {_EXPECTED}")
            if len(self._keys) < 30:
                self._keys |= dict.fromkeys(map(repr, record))
            yield record

    def _placed(self, sentence: Sentence, **parts: Any) -> Sentence:
        self._amounts["text(s)"] += 1
        return dataclasses.replace(
            sentence, path=self.path, line=self._line, lines_per_word=0, **parts
        )

    def _refusal(self, cause: str) -> UserError:
        return UserError(f"{self.path}, line {self._line}: {cause}")

    def _text(self, record: Mapping[str, Any]) -> str:
        names = [self.text_column] if self.text_column else [*TEXT_NAMES, "data"]
        if isinstance(inner := record.get("data"), dict):  # Label Studio nests the text here.
            self._keys.pop("'data'", None)
            record, names = inner, names + list(inner) * (len(inner) == 1)
        if not (key := _key(record, names)):
            has_text = any(isinstance(value, str) for value in record.values())
            advice = "Name it with `text_column`." if has_text else "This layout is unknown."
            raise self._refusal(
                f"no text column ({names[0]}) among {listing(map(repr, record)) or 'no keys'}. "
                f"{advice} {_EXPECTED}"
            )
        if isinstance(text := record[key], list | dict):
            raise self._refusal(f"{key!r} is {repr(text)[:40]}, which is no text. {_EXPECTED}")
        self._chosen.setdefault("text", repr(key))
        return json_records.replace_surrogates("" if text is None else str(text))

    def _words(self, record: Mapping[str, Any]) -> list[str] | None:
        key = _key(record, [self.text_column] if self.text_column else (*_WORDS, *TEXT_NAMES))
        words = record[key] if key else None
        if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
            return None
        self._chosen.setdefault("words", repr(key))
        return [json_records.replace_surrogates(word) or " " for word in words]

    def _tags(self, values: Sequence[Any], words: int) -> list[str]:
        if len(values) != words:
            raise self._refusal(f"{words} word(s) but {len(values)} tag(s). Each takes one tag.")
        tags = []
        for value in values:
            if type(value) is int and not 0 <= value < len(self.tag_names):
                raise self._refusal(
                    f"the tag {value} is a number with no name. Give the names of all the numbers, "
                    "from 0, as in `labels=O,B-PER,I-PER`."
                )
            name = self.tag_names[value] if type(value) is int else value
            if not isinstance(name, str) or not (tag := parse_tag(name)):
                raise self._refusal(f"{name!r} is no tag. A tag is {tagged_text.ENTITY_TAGS}.")
            tags.append(json_records.replace_surrogates(tag))
        self._labels.update(tags)
        return tags

    def _annotated(self, record: Mapping[str, Any]) -> Sentence | None:
        """Returns the text with its spans, or None for an unannotated Label Studio task."""
        text = self._text(record)
        is_task = isinstance(record.get("data"), dict)
        if is_task and (key := _key(record, ("annotations", "completions"))):
            self._chosen.setdefault("spans", repr(key))
            items = self._items_of_task(record[key])
        else:
            items = self._items(record)
        if items is None:
            return None
        items = [x for x in items if not (isinstance(x, dict) and annotation_tools.is_refused(x))]
        spans = list(dict.fromkeys(span for item in items for span in self._spans(item, text)))
        self._amounts["span(s)"] += len(spans)
        self._labels.update(span.type for span in spans)
        return self._placed(Sentence.from_text(text), spans=spans)

    def _items_of_task(self, annotations: Any) -> list[Any] | None:
        def spans_in(result: Any) -> list[Any]:
            values = (x.get("value") or {} for x in result)
            return [x for x in values if "start" in x]  # This skips relations and choices.

        try:
            return annotation_tools.agreed(annotations, spans_in, self._amounts)
        except (AttributeError, KeyError, TypeError):
            raise self._refusal("the annotations are not as Label Studio exports them.") from None

    def _items(self, record: Mapping[str, Any]) -> list[Any] | None:
        usual = [
            key
            for key, value in record.items()
            if key.lower() in _SPANS
            and isinstance(value, list | dict)
            and not _names_classes(value)
        ]
        # Label Studio's JSON-MIN export keeps the spans under a key that each project chooses, and
        # omits the key if a text has no spans.
        keys = usual or [key for key, value in record.items() if _holds_regions(value)]
        # Prodigy also omits the key if a text has no spans.
        if not keys and record.get("answer") == "accept":
            return []
        if not keys and self._has_annotation_ids:
            return [] if record.get("annotation_id") else None
        if not keys:
            raise self._refusal(f"no entities among {listing(map(repr, record))}. {_EXPECTED}")
        if len(filled := [key for key in keys if record[key]]) > 1:
            raise self._refusal(f"{listing(map(repr, filled))} could each be the spans. Keep one.")
        key = [*filled, *keys][0]
        self._chosen.setdefault("spans", repr(key))
        if isinstance(value := record[key], list):
            return value
        try:
            # Hugging Face stores spans as parallel lists, one for each key.
            if isinstance(value.get(_key(value, _STARTS)), list):
                return [dict(zip(value, x, strict=True)) for x in zip(*value.values(), strict=True)]
            return [  # CLUENER's layout, in which the end offset is inclusive.
                {"start": start, "end": last + 1, "type": kind, "text": words}
                for kind, mentions in value.items()
                for words, offsets in (mentions or {}).items()
                for start, last in offsets or ()
            ]
        except (AttributeError, TypeError, ValueError):
            raise self._refusal(f"{key!r} is {repr(value)[:60]}. {_EXPECTED}") from None

    def _spans(self, item: Any, text: str) -> Iterator[Span]:
        """Yields a span for each entity type that the item has."""
        shown, start, end, kinds, words = repr(item)[:80], None, None, None, None
        if isinstance(item, dict):
            start, end, kinds = (item.get(_key(item, keys)) for keys in (_STARTS, _ENDS, _TYPES))
            words = item.get("text")
        elif isinstance(item, list | tuple) and len(item) == 3:
            start, end, kinds = item
        kinds = kinds if isinstance(kinds, list) else [kinds]
        are_types = kinds and all(type(x) in (str, int) and str(x).strip() for x in kinds)
        if (start := _offset(start)) is None or (end := _offset(end)) is None or not are_types:
            raise self._refusal(f"the span {shown} needs a start, an end and a type. {_EXPECTED}")
        if isinstance(item, dict) and not words:
            # Under any key, words that lie one character off show that offsets count from 1, or
            # that the end is inclusive.
            nearby = text[start : end + 1], text[start - 1 : end], text[start - 1 : end - 1]
            words = next((x for x in item.values() if x and x in nearby and x not in kinds), None)
        if isinstance(words, str) and words and _unspaced(text[start:end]) != _unspaced(words):
            # The offsets miss the span's words, so search for the words. Browsers count an emoji
            # twice, and some tools write inclusive ends.
            if not (found := places.nearest(text, words, start)):
                raise self._refusal(f"the text does not hold the words of the span {shown}.")
            start, end = found
            self._moved.append(self._line)
        for kind in kinds:
            name = unicodedata.normalize("NFC", " ".join(str(kind).split()))
            yield Span(json_records.replace_surrogates(name), start, end)

    def _log(self) -> None:
        ignored = [key for key in self._keys if key not in self._chosen.values()]
        amounts = +self._amounts or {"text(s)": 0}
        Report(self.path, "records", amounts, self._chosen, ignored, self._labels).log()
        for lines, what in (
            (
                self._moved,
                "span(s) had offsets that do not fit their words, which were searched for",
            ),
            (self._unannotated, "task(s) were skipped or never annotated, and are left out"),
        ):
            if lines:
                log.warning(
                    "%s: %d %s. The first is on line %d.", self.path, len(lines), what, lines[0]
                )


def _key(record: Mapping[str, Any], names: Iterable[str]) -> str | None:
    """Returns the record's own spelling of the first of `names` that it has as a key."""
    keys = {columns.key(key): key for key in reversed(list(record))}
    return next(filter(None, (keys.get(columns.key(name)) for name in names)), None)


def _offset(value: Any) -> int | None:
    """Parses an offset. Passing through a spreadsheet may have turned 3 into 3.0 or "3"."""
    return int(match[1]) if (match := re.fullmatch(r"(-?[0-9]{1,18})(\.0)?", str(value))) else None


def _holds_tags(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(x, list | tuple | dict) for x in value)


def _names_classes(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], str)


def _holds_regions(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and {"start", "labels"} <= first.keys()


def _unspaced(words: str) -> str:
    """Removes white space, and the backslash and n that Label Studio writes for a line break."""
    return "".join(json_records.replace_surrogates(words).replace("\\n", "").split())
