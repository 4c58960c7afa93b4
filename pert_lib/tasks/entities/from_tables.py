"""Finds entities in tables: a word in each row, as in CoNLL-U, or a text and its spans."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pert_lib.messages import UserError
from pert_lib.tables import formats, layout
from pert_lib.tables.cells import structured
from pert_lib.tables.columns import Columns
from pert_lib.tables.lines import Line, peek
from pert_lib.tables.reader import Table, preview
from pert_lib.tasks import plain_texts
from pert_lib.tasks.tagging.sentence import Sentence

_WORD_ROWS = Columns(
    {
        "word": ("word", "words", "token", "tokens", "form", "char", "字", "词"),
        "tag": ("ner_tag", "ner_tags", "ner", "tag", "tags", "label", "labels", "标签"),
        "sentence": ("sentence_id", "sent_id", "sentence #", "sentence_idx", "sentence", "sent"),
    },
    required=("word",),
)
_NUMBERED_WORD = re.compile(r"\d+([-.]\d+)?\t[^\t]+\t")
_COMMENT = re.compile(r"#\s*([\w.]+( id)?\s*=|id\s|new(doc|par)\b)")
_TAG = re.compile(r"O|[BIESLU]-\S+")
_IN_MISC = re.compile(r"(?:^|\|)(?:NER?|name)=([^|]+)", re.IGNORECASE)


def records(
    path: str, head: Sequence[Line], lines: Iterable[Line], text_column: str | None
) -> Iterator[tuple[int, dict[str, Any]]] | None:
    """Returns the records of a table with lists in its cells, such as Label Studio's CSV.

    Returns None for any other file.
    """
    columns = _text_columns(text_column)
    cells = (cell for row in preview(path, head, columns) or () for cell in row.values())
    if not any(isinstance(structured(cell), list) for cell in cells):
        return None
    table, has_words = Table(path, columns), has_lists_of_words(path, head, text_column)

    def record(number: int, row: Iterable[str]) -> dict[str, Any]:
        named = dict(zip(map(str.strip, table.shape.header), row, strict=False))
        texts = () if has_words else (table.names["text"],)
        parsed = {
            name: cell if name in texts else structured(cell, f"{path}, line {number}")
            for name, cell in named.items()
        }
        if has_words and not isinstance(words := parsed[table.names["text"]], list):
            raise UserError(
                f"{path}, line {number}: {str(words)[:40]!r} is no list of words, as other rows "
                "have. Write it as ['Ann', 'ran']."
            )
        is_unmarked = not any(isinstance(x, list) for x in parsed.values())
        return parsed | {"entities": []} if is_unmarked and "annotation_id" not in named else parsed

    return ((number, record(number, row)) for number, _, row in table.rows(lines))


def has_lists_of_words(path: str, head: Sequence[Line], text_column: str | None) -> bool:
    """Whether the file is a table whose texts are lists, such as ['Ann', 'ran']."""
    rows = preview(path, head, columns := _text_columns(text_column)) or []
    texts = [row.get(list(rows[0])[columns.find(list(rows[0]))["text"]]) for row in rows]
    return 2 * sum(isinstance(structured(text), list) for text in texts) > len(texts)


def _text_columns(text_column: str | None) -> Columns:
    names = [text_column] if text_column else [*plain_texts.TEXT_NAMES, "tokens", "words"]
    return Columns({"text": names}, ["text"])


def has_word_rows(path: str, head: Sequence[Line]) -> bool:
    return _is_numbered(head) or _is_named(path, head)


def word_lines(path: str, lines: Iterable[Line], is_labelled: bool) -> Iterator[Line]:
    """Converts any layout to a word and its tag per line, with blank lines between sentences."""
    head, lines = peek(lines)
    if _is_named(path, head):
        return _by_names(path, head, lines)
    if _is_numbered(head):
        return _by_numbers(path, head, lines, is_labelled)
    return (line for line in lines if not _COMMENT.match(line[1]))


def _is_named(path: str, head: Sequence[Line]) -> bool:
    """Whether the file has a word in each row, under a header that names the columns.

    A tab-separated file with no sentence column does not count: `tagged_text` reads it as it is.
    """
    found = layout.by_name(head, _WORD_ROWS, formats.default_separator(path))
    if not found or len(found.positions) < 2:
        return False
    words = ("".join(x.cells[found.positions["word"] :][:1]) for x in found.records(head))
    are_words = sum(len(word.split()) > 1 or "\x02" in word for word in words) < len(head) / 4
    return are_words and (found.dialect.separator != "\t" or "sentence" in found.positions)


def _by_names(path: str, head: Sequence[Line], lines: Iterable[Line]) -> Iterator[Line]:
    """Yields the lines of a table whose columns have names.

    A sentence ends at a blank row, or where its id changes. Kaggle's NER data gives the id only in
    a sentence's first row.
    """
    columns = Columns(_WORD_ROWS.names, ("word",), literal_quotes=True)
    rows = preview(path, head, columns) or [{}]
    named = columns.find(list(rows[0]))
    ids = {i for i, name in enumerate(rows[0]) if _is_an_id([row.get(name, "") for row in rows])}
    ids = (ids | {named.get("sentence", -1)}) - {-1, named.get("word"), named.get("tag")}
    sentence, before = "", 0
    for number, cells, row in Table(path, columns).rows(lines):
        own = "\t".join(x for index, x in enumerate(row) if index in ids).strip() or sentence
        if own != sentence or (number > before + 1 and not own):
            yield number, ""
        sentence, before = own, number
        yield number, f"{cells['word']}\t{cells.get('tag', 'O')}"


def _is_an_id(cells: Sequence[str]) -> bool:
    """Whether a column looks like sentence ids: one run per value, averaging two rows or more."""
    return 1 < len(list(itertools.groupby(cells))) == len(set(cells)) <= len(cells) / 2


def _is_numbered(head: Sequence[Line]) -> bool:
    """Whether the file is CoNLL-U or UniversalNER, whose tags are not in the last column."""
    rows = [text for _, text in head if text.strip() and not text.startswith("#")]
    is_tag_last = any(re.search(r"\t(O|[BIbi][-_][^\t]+|o)$", text.rstrip()) for text in rows)
    is_even = all(map(_NUMBERED_WORD.match, rows)) and all(x.count("\t") > 3 for x in rows)
    return bool(rows) and is_even and not is_tag_last


def _by_numbers(
    path: str, head: Sequence[Line], lines: Iterable[Line], is_labelled: bool
) -> Iterator[Line]:
    rows = [x.split("\t") for _, x in head if x.partition("\t")[0].isdecimal()]
    columns = enumerate(zip(*rows, strict=False))
    column = next((i for i, cells in columns if i > 1 and all(map(_TAG.fullmatch, cells))), None)
    if is_labelled and column is None and not any(_IN_MISC.search(row[-1]) for row in rows):
        raise UserError(
            f"{path} looks like CoNLL-U, but has no entities: no column of tags such as B-PER, "
            "and no NER=B-PER in its last column."
        )

    def tag_in(cells: Sequence[str]) -> str:
        in_misc = _IN_MISC.search(cells[-1])
        return cells[column] if column else in_misc[1] if in_misc else "O"

    rest = (x for x in lines if not re.match(r"#|\d+\.\d+\t", x[1]))  # 1.1 is an empty node.
    for number, text in rest:
        cells = text.split("\t")
        if cells[0].isdecimal() and len(cells) > (column or 1):
            yield number, f"{cells[1]}\t{tag_in(cells)}"
        elif span := re.match(r"(\d{1,4})-(\d{1,4})\t", text):
            # A range gives the surface word, such as "del", of the words below it: "de" and "el".
            below = itertools.islice(rest, max(int(span[2]) - int(span[1]) + 1, 0))
            parts = [line.split("\t") for _, line in below]
            if not parts or any(len(x) <= (column or 1) for x in parts):
                raise UserError(f"{path}, line {number}: the words of {cells[0]} do not follow.")
            words, tags = [x[1] for x in parts], list(map(tag_in, parts))
            # Keep the parts only if raw text is split into them too, as "Ann's" is.
            if Sentence.from_text(cells[1]).words != words:
                words, tags = [cells[1]], [next((tag for tag in tags if tag != "O"), "O")]
            yield from ((number, f"{x}\t{tag}") for x, tag in zip(words, tags, strict=True))
        else:
            yield number, text
