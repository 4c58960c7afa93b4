"""Streams documents from text, JSON and tables, and splits running text into sentences."""

import collections
import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from pert_lib.messages import UserError, listing, log
from pert_lib.text import formats, parquet, summary
from pert_lib.text.lines import numbered, numbered_or_pieces, peek
from pert_lib.text.text_column import TextColumn
from tokenization import HAN

_Lines = Iterable[tuple[int, str]]
_PART_CHARACTERS = 250_000
_FORMAT_NAMES = {"jsonl": "JSON", "csv": "CSV", "tsv": "TSV", "parquet": "Parquet"}  # With columns.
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

    column: TextColumn
    paths: list[str] = dataclasses.field(default_factory=list)
    documents: int = 0
    lines: int = 0
    empty: int = 0

    def log(self, kind: str) -> None:
        amounts = {"document(s)": self.documents, "line(s) of text": self.lines}
        amounts |= {"empty document(s) left out": self.empty} if self.empty else {}
        chosen = {"text": listing(self.column.chosen, 3)} if self.column.chosen else {}
        name = _FORMAT_NAMES.get(kind, kind)
        summary.log_reading(listing(self.paths, 3), name, amounts, chosen, self.column.ignored)
        if kind not in _FORMAT_NAMES and not self.column.is_default:
            log.warning(
                "%s: `text_column` is ignored in plain text. For a table, pass `input_format=csv` "
                "or tsv.", listing(self.paths, 3),
            )  # fmt: skip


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

    `text_field` is a key of JSON or a column of a table, by name or by number from 1. `counts`
    gains the "documents" that were read, and the "empty_documents" that were left out.
    """
    wanted = text_field or "text"
    counts = collections.Counter() if counts is None else counts
    numbers = itertools.count()
    tallies: dict[str, _Tally] = collections.defaultdict(lambda: _Tally(TextColumn(wanted)))
    undivided = []
    for path in paths:
        if not (source := _open(path, input_format, wanted, on_read)):
            log.warning("%s is empty.", path)
            continue
        kind, read = source
        if kind not in tallies:
            log.info("Reading %s as %s.", path, kind)
        tally = tallies[kind]
        tally.paths.append(path)
        layout = _PLAIN_LAYOUTS.get(kind, "paragraphs")
        documents_before, lines_before = tally.documents, tally.lines
        for document in read(tally.column):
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
        tally.log(kind)
    if undivided and needs_documents:
        log.warning(
            "%s: no blank line divides the text, so the whole file is one document. If each "
            "line is a document, pass `input_format=lines`.",
            listing(undivided, 3),
        )


def _open(
    path: str, input_format: str, wanted: str, on_read: Callable[[int], object] | None
) -> tuple[str, Callable[[TextColumn], Iterator[Iterable[str]]]] | None:
    """A file's format, and what gives the lines of each document. None for an empty file."""
    if parquet.is_parquet(path):
        return "parquet", lambda column: map(_lines_in, column.from_parquet(path, on_read))
    may_be_json = input_format in ("auto", "jsonl")
    head, lines = peek((numbered_or_pieces if may_be_json else numbered)(path, on_read), 200)
    if not head:
        return None
    texts = [text.strip() for _, text in head]
    kind, separator = _choose_format(path, texts, input_format, wanted)
    stripped = (text.strip() for _, text in lines)

    def read(column: TextColumn) -> Iterator[Iterable[str]]:
        if kind == "jsonl":
            return map(_lines_in, column.from_json(lines, path))
        if separator:
            return map(_lines_in, column.from_delimited(lines, path, head, separator))
        if kind == "wikiextractor":
            return _wiki_documents(((number, text.strip()) for number, text in lines), path)
        if kind == "lines":
            return ([text] for text in stripped if text)
        return (group for has_text, group in itertools.groupby(stripped, bool) if has_text)

    return kind, read


def _choose_format(
    path: str, head: Sequence[str], input_format: str, wanted: str
) -> tuple[str, str | None]:
    """The format of a file that is not Parquet and, for a table, its likeliest separator."""
    if input_format == "parquet":
        raise UserError(f"{path} is no Parquet file. Leave out `input_format`.")
    if input_format == "wikiextractor" and head[0][0] == "{":
        return "jsonl", None
    if input_format != "auto":
        return input_format, {"csv": ",", "tsv": "\t"}.get(input_format)
    kind = detect_format(head)
    if kind not in _PLAIN_LAYOUTS:
        return kind, None
    separator = TextColumn(wanted).heading_separator(head[0])
    if separator := separator or formats.table_separator(path, head):
        return "tsv" if separator == "\t" else "csv", separator
    if formats.is_markup(head):
        raise UserError(
            f"{path} is HTML or XML, which is not read as a corpus. Save its text alone, as plain "
            f"text or JSON Lines. If it is plain text already, pass `input_format={kind}`."
        )
    return kind, None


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


def _lines_in(text: str) -> Iterable[str]:
    return map(str.strip, text.split("\n"))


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
