"""Streams documents from text files, and splits running text into sentences."""

import collections
import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from pert_lib.messages import UserError, listing, log
from pert_lib.text import formats, json_records, summary
from pert_lib.text.lines import numbered, peek
from tokenization import HAN

_Lines = Iterable[tuple[int, str]]
_PART_CHARACTERS = 250_000
_KEYS_NAMED = 30
_PLAIN_LAYOUTS = {"sentences": "sentences", "paragraphs": "wrapped"}  # By format.
_SENTENCE_END = re.compile(
    r"[。！？]+[”’」』）》\"]*"
    # Not after an initial or a title, and only before something that can open a sentence.
    r"|[.!?](?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|No|vs)\.)(?<!\bMrs\.)[\"'”’)\]]*"
    r"(?=\s+[\"'“‘(\[]?[A-ZÀ-ÞΑ-ΩА-Я0-9])"
)
_WRAP_IN_CHINESE = re.compile(f"(?<=[{HAN}，、])\n(?=[{HAN}])")


@dataclasses.dataclass(frozen=True)
class Document:
    """A document or, for one too long to hold, a part. Parts share their `number`."""

    number: int
    lines: list[str]
    layout: str  # A line is one of the "sentences", of the "paragraphs", or "wrapped" text.

    def is_held_out(self, fraction: float) -> bool:
        """Takes documents at even intervals from the second on, the same ones for every seed."""
        before, after = (math.floor((self.number + shift) * fraction) for shift in (-2, -1))
        return after > before and self.number > 0

    def sentences(self) -> list[str]:
        if self.layout == "sentences":
            return self.lines
        lines = self.lines
        if self.layout == "wrapped":
            lines = [_WRAP_IN_CHINESE.sub("", "\n".join(lines)).replace("\n", " ")]
        return [sentence for line in lines for sentence in split_sentences(line)]


def split_sentences(text: str) -> list[str]:
    cuts = [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]
    return [piece for a, b in itertools.pairwise(cuts) if (piece := text[a:b].strip())]


@dataclasses.dataclass
class _Tally:
    """What the files of one format held."""

    paths: list[str] = dataclasses.field(default_factory=list)
    documents: int = 0
    lines: int = 0
    empty: int = 0
    other_keys: dict[str, None] = dataclasses.field(default_factory=dict)

    def log(self, kind: str, text_field: str) -> None:
        amounts = {"document(s)": self.documents, "line(s) of text": self.lines}
        amounts |= {"empty document(s) left out": self.empty} if self.empty else {}
        chosen = {"text": repr(text_field)} if kind == "jsonl" else {}
        name = "JSON" if kind == "jsonl" else kind
        summary.log_reading(
            listing(self.paths, 3), name, amounts, chosen, map(repr, self.other_keys)
        )


def read_documents(
    paths: Sequence[str],
    input_format: str = "auto",
    text_field: str | None = "text",
    on_read: Callable[[int], object] | None = None,
    needs_documents: bool = True,
    *,
    counts: collections.Counter[str] | None = None,
) -> Iterator[Document]:
    """Reads each file once. Unless `needs_documents`, where they end is of no concern.

    `counts` gains the "documents" that were read, and the "empty_documents" that were left out.
    """
    text_field = text_field or "text"
    counts = collections.Counter() if counts is None else counts
    numbers = itertools.count()
    tallies: dict[str, _Tally] = collections.defaultdict(_Tally)
    undivided = []
    for path in paths:
        head, lines = peek(((n, text.strip()) for n, text in numbered(path, on_read)), 200)
        if not head:
            log.warning("%s is empty.", path)
            continue
        kind = _choose_format(path, [text for _, text in head], input_format)
        if kind not in tallies:
            log.info("Reading %s as %s.", path, kind)
        tally = tallies[kind]
        tally.paths.append(path)
        if kind == "jsonl":
            documents = _json_documents(lines, path, text_field, tally.other_keys)
        else:
            documents = _wiki_documents(lines, path) if kind == "wikiextractor" else _blocks(lines)
        layout = _PLAIN_LAYOUTS.get(kind, "paragraphs")
        documents_before, lines_before = tally.documents, tally.lines
        for document in documents:
            number, size = next(numbers), 0
            for part in _parts(document):
                size += len(part)
                yield Document(number, part, layout)
            tally.documents += size > 0
            tally.empty += size == 0
            tally.lines += size
            counts["documents" if size else "empty_documents"] += 1
        is_one_document = tally.documents - documents_before == 1 < tally.lines - lines_before
        if is_one_document and kind in _PLAIN_LAYOUTS:
            undivided.append(path)
    for kind, tally in tallies.items():
        tally.log(kind, text_field)
    if undivided and needs_documents:
        log.warning(
            "%s: no blank line divides the text, so the whole file is one document. If each "
            "line is a document, put a blank line after it.",
            listing(undivided, 3),
        )


def _choose_format(path: str, head: Sequence[str], input_format: str) -> str:
    if input_format != "auto":
        return "jsonl" if input_format == "wikiextractor" and head[0][0] == "{" else input_format
    kind = detect_format(head)
    if kind not in _PLAIN_LAYOUTS:
        return kind
    if separator := formats.table_separator(path, head):
        found = f"a table ({formats.table_format(separator)})"
    elif formats.is_markup(head):
        found = "HTML or XML"
    else:
        return kind
    raise UserError(
        f"{path} is {found}, which is not read as a corpus. Save its text alone, as plain text "
        f"or JSON Lines. If it is plain text already, pass `input_format={kind}`."
    )


def detect_format(head: Sequence[str]) -> str:
    if head[0].startswith("<doc "):
        return "wikiextractor"
    if formats.is_json(head):
        return "jsonl"
    lines = [line for line in head if line]
    several_sentences = sum(len(split_sentences(line[:2000])) > 1 for line in lines)
    return "paragraphs" if several_sentences > len(lines) / 4 else "sentences"


def _parts(lines: Iterable[str]) -> Iterator[list[str]]:
    part, size = [], 0
    for line in filter(None, lines):
        part.append(line)
        size += len(line)
        if size >= _PART_CHARACTERS:
            yield part
            part, size = [], 0
    if part:
        yield part


def _blocks(lines: _Lines) -> Iterator[Iterable[str]]:
    groups = itertools.groupby((line for _, line in lines), bool)
    return (group for has_text, group in groups if has_text)


def _json_documents(
    lines: _Lines, path: str, field: str, other_keys: dict[str, None]
) -> Iterator[Iterable[str]]:
    for number, record in json_records.read(lines, path):
        text, keys = record, []
        if isinstance(record, dict):
            keys = list(record)
            key = next((key for key in keys if key.lower() == field.lower()), None)
            text = record.get(key)
            if len(other_keys) < _KEYS_NAMED:
                other_keys.update((other, None) for other in keys if other != key)
        if not isinstance(text, str):
            raise UserError(
                f"{path}, line {number}: no text under {field!r}. Each record must be a string, "
                f"or an object with one under `text_field`. Its keys: {listing(keys) or 'none'}."
            )
        yield map(str.strip, json_records.without_surrogates(text).split("\n"))


def _wiki_documents(lines: _Lines, path: str) -> Iterator[Iterable[str]]:
    lines = iter(lines)

    def body(opened_at: int) -> Iterator[str]:
        for _, line in lines:
            if line == "</doc>":
                return
            if line.startswith("<doc "):
                break
            yield line
        raise UserError(f"{path}, line {opened_at}: this <doc> is never closed. Is it truncated?")

    for number, line in lines:
        if line.startswith("<doc "):
            yield body(number)
        elif line:
            raise UserError(f"{path}, line {number}: text outside <doc>. Check `input_format`.")
