"""Streams the examples of `unlabelled_file`, in pieces that are like the training texts."""

import itertools
import math
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pert_lib import files, messages
from pert_lib.data.corpus import loader
from pert_lib.data.corpus.loader import Document
from pert_lib.messages import UserError, log
from pert_lib.tables.lines import numbered, peek
from pert_lib.tasks.settings import TaskSettings
from pert_lib.tasks.split import is_one_split
from pert_lib.tasks.teaching import Teaching

_CHARACTERS_TO_JUDGE = 200_000
# A file's rows or lines are kept as they are, unless another unit is this many times as near to the
# training texts in length.
_CLEARLY_NEARER = 2
_WIDEST_WRAP = 120
# The readers' advice about flags that apply to other files.
_OTHER_ADVICE = re.compile(r" [^.]*`(input|predict)_format\b[^.]*\.")


def paths(settings: TaskSettings) -> Sequence[str]:
    named = settings.unlabelled_file or ""
    return [named] if is_one_split(named) else files.expand(named, "unlabelled_file")


def read(teaching: Teaching, training: Sequence[Any]) -> Iterator[Any]:
    usual_length = statistics.median(len(teaching.texts_of(x)[0] or "") for x in training)
    for path in paths(teaching.settings):
        try:
            yield from _read_file(teaching, path, usual_length)
        except UserError as error:
            columns = dict.fromkeys(("text_column", "text_b_column"), "unlabelled_column")
            message = messages.spelled(_OTHER_ADVICE.sub("", str(error)), columns, "`{}`")
            raise type(error)(message) from None


def _read_file(teaching: Teaching, path: str, usual_length: float) -> Iterator[Any]:
    column, rows = teaching.settings.unlabelled_column, None
    if not (column and teaching.has_single_texts):
        can_peek = files.is_file(path) and not files.is_stream(path)
        rows = teaching.read_rows(path, peek(numbered(path), 500)[0] if can_peek else [])
    if rows is None:
        documents = loader.read_documents([path], text_field=column, lone_lines="any")
        head, documents = _peek(documents, lambda document: document.lines)
        units = _units_of(head, are_rows=bool(column))
        unit = _nearest(units, head, usual_length, path)
        return (teaching.example_of(text) for x in documents for text in units[unit](x))
    if not teaching.has_single_texts:
        return iter(rows)

    def as_document(example: Any) -> Document:
        return Document(0, (teaching.texts_of(example)[0] or "").splitlines(), "paragraphs")

    first_rows, rows = _peek(rows, lambda example: as_document(example).lines)
    units = _units_of(head := list(map(as_document, first_rows)), are_rows=True)
    if (unit := _nearest(units, head, usual_length, path)) == "document":
        return rows
    return (teaching.example_of(text) for x in rows for text in units[unit](as_document(x)))


def _peek(
    items: Iterable[Any], lines_of: Callable[[Any], Sequence[str]]
) -> tuple[list[Any], Iterator[Any]]:
    """Returns enough of the first items to judge a file by, and an iterator over all of them."""
    items, head, size = iter(items), [], 0
    for item in items:
        head.append(item)
        if (size := size + 1 + sum(map(len, lines_of(item)))) > _CHARACTERS_TO_JUDGE:
            break
    return head, itertools.chain(head, items)


Units = dict[str, Callable[[Document], Sequence[str]]]


def _units_of(head: Sequence[Document], are_rows: bool) -> Units:
    """The ways to cut a file's documents into texts, with the most natural first."""
    if not are_rows and _is_hard_wrapped(head):
        return {
            "document": lambda x: [" ".join(Document(0, x.lines, "wrapped").sentences())],
            "sentence": lambda x: Document(0, x.lines, "wrapped").sentences(),
        }
    whole: Units = {"document": lambda x: ["\n".join(x.lines)]}
    lines: Units = {"line": lambda x: x.lines}
    sentences: Units = {"sentence": lambda x: Document(0, x.lines, "paragraphs").sentences()}
    if are_rows:
        return whole | lines | sentences
    # Without blank lines between documents, a whole file would count as one.
    has_documents = len({document.number for document in head}) > 1
    return lines | (whole if has_documents else {}) | sentences


def _is_hard_wrapped(head: Sequence[Document]) -> bool:
    """Whether a document's lines, but for its last, are of nearly one length."""
    sizes = sorted(len(line) for document in head for line in document.lines[:-1])
    if len(sizes) < 10 or not any(document.layout == "wrapped" for document in head):
        return False
    short, long = sizes[len(sizes) // 10], sizes[-len(sizes) // 10]
    return long <= _WIDEST_WRAP and short > 0.8 * long


def _nearest(units: Units, head: Sequence[Document], usual_length: float, path: str) -> str:
    def distance(unit: str) -> float:
        sizes = [len(text) for document in head for text in units[unit](document) if text]
        return abs(math.log(statistics.median(sizes or [1]) / max(usual_length, 1)))

    natural, nearest = next(iter(units)), min(units, key=distance)
    if distance(natural) - distance(nearest) < math.log(_CLEARLY_NEARER):
        return natural
    log.info(
        "Each %s of %s is taken as a text, to be as long as the training texts.", nearest, path
    )
    return nearest
