"""Streams documents from text, JSON and tables, and splits running text into sentences."""

import collections
import dataclasses
import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

from pert_lib.messages import UserError, listing, log
from pert_lib.tables import formats, layout, parquet
from pert_lib.tables.columns import Columns
from pert_lib.tables.lines import Line, numbered, peek
from pert_lib.tables.reader import Row, Table
from pert_lib.tables.report import Report
from tokenization import HAN

_PART_CHARACTERS = 250_000
# The formats that have columns, and their names in the log.
_FORMAT_NAMES = {"jsonl": "JSON", "csv": "CSV", "tsv": "TSV", "parquet": "Parquet"}
# The `Document.layout` of each plain-text format.
_PLAIN_LAYOUTS = {"sentences": "sentences", "paragraphs": "wrapped"}
_NO_TEXT = (
    "no text under {name!r}. Give `text_column` the name, or the number from 1, of one of these: "
    "{headers}. If the file is plain text, pass `input_format=sentences`, paragraphs or lines."
)
_MARKUP = re.compile(r"<(\?xml|!doctype|html|mediawiki|(doc|p|div|body)>)", re.IGNORECASE)
_SENTENCE_END = re.compile(
    r"[。！？]+[”’」』）》\"]*"
    # In text with spaces, a sentence does not end at an initial or a title such as "Dr.", and the
    # next one must start with a capital or a digit.
    r"|[.!?](?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|No|vs)\.)(?<!\bMrs\.)[\"'”’)\]]*"
    r"(?=\s+[\"'“‘(\[]?[A-ZÀ-ÞΑ-ΩА-Я0-9])"
)
_ENDS_A_SENTENCE = re.compile(r"[.!?。！？…]\W*$")
_CONTENT_WORD = re.compile(rf"[{HAN}]{{2}}|[^\W{HAN}]{{4,}}")
_FEWEST_LINES_TO_JUDGE = 50
_FULL_LINE = 0.8  # A hard-wrapped line is at least this share of the width.
_WRAP_IN_CHINESE = re.compile(f"(?<=[{HAN}，、])\n(?=[{HAN}])")


@dataclasses.dataclass(frozen=True)
class Document:
    """A document, or one part of a document that is too long to hold in memory.

    All the parts of a document have the same `number`.
    """

    number: int
    lines: list[str]
    # What each line is: a sentence ("sentences"), a paragraph ("paragraphs"), or a piece of
    # hard-wrapped text whose line breaks may fall anywhere ("wrapped").
    layout: str

    def sentences(self) -> list[str]:
        if self.layout == "sentences":
            return self.lines
        lines = self.lines
        if self.layout == "wrapped":
            lines = [_WRAP_IN_CHINESE.sub("", "\n".join(lines)).replace("\n", " ")]
        return [sentence for line in lines for sentence in split_sentences(line)]


def sentence_cuts(text: str) -> list[int]:
    return [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]


def split_sentences(text: str) -> list[str]:
    spans = itertools.pairwise(sentence_cuts(text))
    return [piece for start, end in spans if (piece := text[start:end].strip())]


def read_documents(
    paths: Sequence[str],
    input_format: str = "auto",
    text_field: str | None = "text",
    on_read: Callable[[int], object] | None = None,
    *,
    counts: collections.Counter[str] | None = None,
    lone_lines: str = "running",
) -> Iterator[Document]:
    """Yields the documents in `paths`, reading each file only once.

    `text_field` is a JSON key or a table column, given by name or by its number from 1. `counts` is
    updated with the number of "documents" read and of "empty_documents" skipped.

    `lone_lines` decides how format detection treats a plain-text file without blank lines. With
    "running", the file is one document. With "paragraphs", each line is a document if most lines
    hold several sentences. With "any", each line is also a document if neighbouring lines appear to
    be unrelated.
    """
    wanted = text_field or "text"
    columns = Columns(
        {"text": [wanted]},
        ["text"],
        guesses_text=wanted == "text",
        is_corpus=True,
        refusal=_NO_TEXT,
    )
    counts = collections.Counter() if counts is None else counts
    numbers = itertools.count()
    reports: dict[str, list[Report]] = {}  # By format.
    for path in paths:
        table = Table(path, columns)
        if not (source := _open(table, input_format, on_read, lone_lines)):
            log.warning("%s is empty.", path)
            continue
        kind, texts = source
        if kind not in reports:
            log.debug("Reading %s as %s.", path, kind)
        line_layout = _PLAIN_LAYOUTS.get(kind, "paragraphs")
        documents = lines = empty = 0
        for text in texts:
            number, size = next(numbers), 0
            for part in _parts(text):
                size += len(part)
                yield Document(number, part, line_layout)
            documents, lines, empty = documents + (size > 0), lines + size, empty + (size == 0)
            counts["documents" if size else "empty_documents"] += 1
        amounts = {"document(s)": documents, "line(s) of text": lines, **table.report().amounts}
        amounts |= {"empty document(s) left out": empty} if empty else {}
        reports.setdefault(kind, []).append(dataclasses.replace(table.report(), amounts=amounts))
    for kind, of_kind in reports.items():
        _log_together(of_kind, kind)
    if wanted != "text" and reports and reports.keys().isdisjoint(_FORMAT_NAMES):
        raise UserError(
            f"{listing(paths, 3)}: this is plain text, where `text_column` would be ignored. "
            "Leave it out or, for a table, pass `input_format=csv` or tsv."
        )


def divided(documents: Iterable[Document], limit: int) -> Iterator[Document]:
    """Splits documents over `limit` characters at sentence boundaries, and renumbers them all.

    Only whole documents are held out, so a corpus of a few long ones could not otherwise be divided
    between training and evaluation.
    """
    numbers = itertools.count()
    for document in documents:
        if sum(map(len, document.lines)) <= limit:
            yield dataclasses.replace(document, number=next(numbers))
        else:
            parts = _parts(document.sentences(), limit)
            yield from (Document(next(numbers), part, "sentences") for part in parts)


def unjoined(documents: Sequence[Document]) -> Sequence[Document]:
    """Makes each line break end a sentence, unless the text is wrapped at a fixed width.

    Comments and reviews often lack a final full stop, so joining lines would fuse two of them.
    """
    lengths = [len(line) for x in documents if x.layout == "wrapped" for line in x.lines[:-1]]
    if len(lengths) < 2:
        return documents
    width = statistics.quantiles(lengths, n=20, method="inclusive")[-1]  # A few may overrun it.
    if statistics.median(lengths) >= _FULL_LINE * width:
        return documents
    return [dataclasses.replace(x, layout="paragraphs") for x in documents]


def _log_together(reports: Sequence[Report], kind: str) -> None:
    """Logs one line for all the files of a format, since there may be thousands of them."""
    paths, amounts = listing((report.source for report in reports), 3), collections.Counter[str]()
    for report in reports:
        amounts.update(report.amounts)
    names = dict.fromkeys(name for report in reports for name in report.chosen.values())
    ignored = dict.fromkeys(name for report in reports for name in report.ignored)
    chosen = {"text": listing(names, 3)} if names else {}
    Report(paths, _FORMAT_NAMES.get(kind, kind), amounts, chosen, ignored).log()


def _open(
    table: Table, input_format: str, on_read: Callable[[int], object] | None, lone_lines: str
) -> tuple[str, Iterator[Iterable[str]]] | None:
    """Returns a file's format and the lines of each document, or None if the file is empty."""
    if parquet.is_parquet(table.path):
        return "parquet", _texts_of(table.from_parquet(on_read))
    head, lines = peek(numbered(table.path, on_read, input_format in ("auto", "jsonl")), 200)
    if not head:
        return None
    kind, separator = _choose_format(table, head, input_format)
    if kind == "jsonl":
        return kind, _texts_of(table.from_json(lines))
    if separator:
        return kind, _texts_of(table.from_delimited(head, lines, separator))
    if kind == "wikiextractor":
        return kind, _wiki_documents(((number, text.strip()) for number, text in lines), table.path)
    head, lines = peek(lines)
    stripped = (text.strip() for _, text in lines)
    if kind == "lines" or (input_format == "auto" and _are_documents(head, lone_lines)):
        return "lines", ([text] for text in stripped if text)
    return kind, (group for has_text, group in itertools.groupby(stripped, bool) if has_text)


def _are_documents(head: Sequence[Line], lone_lines: str) -> bool:
    """Guesses from a file's first lines whether each line is a document of its own."""
    texts = "\n".join(text[:2000] for _, text in head).strip().split("\n")
    texts = texts[2:] if len(texts) > _FEWEST_LINES_TO_JUDGE else texts  # Skip any title.
    if lone_lines == "running" or len(texts) < 2 or not all(map(str.strip, texts)):
        return False
    whole = [text for text in texts if _ENDS_A_SENTENCE.search(text)]
    if sum(len(split_sentences(text)) > 1 for text in whole) > len(texts) / 2:
        return True
    return (
        lone_lines == "any" and len(texts) >= _FEWEST_LINES_TO_JUDGE and not _is_continuous(texts)
    )


def _is_continuous(lines: Sequence[str]) -> bool:
    """Returns whether the lines read as continuous text, rather than as unrelated documents.

    In continuous text, a line shares more words with the next line than with distant lines.
    """
    words = [set(_CONTENT_WORD.findall(line.lower())) for line in lines]

    def shared(gap: int) -> int:
        return sum(len(a & b) for a, b in zip(words, words[gap:] + words[:gap], strict=True))

    distant = [shared(len(words) * part // 21) for part in range(6, 11)]
    usual = sum(distant) / len(distant)
    return shared(1) > 1.3 * usual + 3 * usual**0.5  # The last term allows for chance.


def _choose_format(table: Table, head: Sequence[Line], input_format: str) -> tuple[str, str | None]:
    """Returns the format of a non-Parquet file and, for a table, its likeliest separator."""
    path, texts = table.path, [text.strip() for _, text in head]
    if input_format == "parquet":
        raise UserError(f"{path} is no Parquet file. Leave out `input_format`.")
    if input_format == "wikiextractor" and texts[0][0] == "{":
        return "jsonl", None
    if input_format != "auto":
        return input_format, {"csv": ",", "tsv": "\t"}.get(input_format)
    kind = _detect_format(texts)
    if kind not in _PLAIN_LAYOUTS:
        return kind, None
    separator = formats.table_separator(path, texts)
    named = None if table.columns.guesses_text else layout.by_name(head[:1], table.columns, ",")
    if named and named.dialect.width > 1:
        separator = named.dialect.separator
    if separator:
        return "tsv" if separator == "\t" else "csv", separator
    if _MARKUP.match(texts[0]):
        raise UserError(
            f"{path} is HTML or XML, which is not read as a corpus. Save its text alone, as plain "
            f"text or JSON Lines. If it is plain text already, pass `input_format={kind}`."
        )
    return kind, None


def _detect_format(head: Sequence[str]) -> str:
    if head[0].startswith("<doc "):
        return "wikiextractor"
    if formats.is_json(head):
        return "jsonl"
    lines = [line for line in head if line]
    several_sentences = sum(len(split_sentences(line[:2000])) > 1 for line in lines)
    return "paragraphs" if several_sentences > len(lines) / 4 else "sentences"


def _parts(lines: Iterable[str], limit: int | None = None) -> Iterator[list[str]]:
    part, size = [], 0
    for line in filter(None, lines):
        part.append(line)
        size += len(line)
        if size >= (limit or _PART_CHARACTERS):
            yield part
            part, size = [], 0
    if part:
        yield part


def _texts_of(rows: Iterable[Row]) -> Iterator[Iterable[str]]:
    return (map(str.strip, cells["text"].split("\n")) for _, cells, _ in rows)


def _wiki_documents(lines: Iterable[Line], path: str) -> Iterator[Iterable[str]]:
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
