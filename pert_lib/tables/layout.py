"""Finds a table's separator, header and columns in its first lines."""

import csv
import dataclasses
import functools
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pert_lib.messages import UserError, listing, log
from pert_lib.tables import delimited, formats
from pert_lib.tables.columns import (
    NUMBER,
    Columns,
    are_names,
    is_label_header,
    is_name,
    is_text_header,
    key,
)
from pert_lib.tables.delimited import Dialect, Record
from pert_lib.tables.lines import Line

_HEADER_WITHIN = 20
_TITLE_ROWS = 5


@dataclasses.dataclass(frozen=True)
class TableLayout:
    dialect: Dialect
    positions: Mapping[str, int]
    header: Sequence[str] = ()
    start: int = 0  # Data rows begin after this line number.
    rows_end_in_separator: bool = False
    # Multi-line cells are normal in this file, so they do not suggest a stray quote.
    has_multiline_cells: bool = False

    def records(self, head: Sequence[Line]) -> list[Record]:
        return self.dialect.sample([line for line in head if line[0] > self.start])


class _TopLine(NamedTuple):
    """A line that may be the header, cut at its commonest separator."""

    number: int
    text: str
    separator: str
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def find(
    path: str, head: Sequence[Line], columns: Columns, separator: str | None = None
) -> TableLayout:
    """Infers the table's layout from its first lines, `head`.

    The default separator is `separator`, or else the one that the file name implies. It is used
    unless `head` clearly has another.
    """
    natural = separator or formats.default_separator(path)
    top = _top(head, natural)
    if columns.are_among(columns.numbered):
        layout = _by_position(path, head, natural, columns, columns.numbered)
    elif named := by_name(head, columns, natural):
        layout = named
    elif columns.positions:
        layout = _by_position(path, head, natural, columns, columns.positions)
    else:
        # A line with only one filled cell may be a title, so prefer a wider line for the message.
        line = next((line for line in top if line.filled > 1), top[0])
        raise columns.missing(f"{path}, line {line.number}", line.cells, columns.find(line.cells))
    if layout.start > top[0].number:
        log.warning(
            "%s: the header is on line %d. What is above it is skipped.", path, layout.start
        )

    dialect, rows = layout.dialect, layout.records(head)
    first = next(text for number, text in head if number == (layout.start or top[0].number))
    long_ones = [row for row in rows if len(row.lines) > 1]
    return dataclasses.replace(
        layout,
        has_multiline_cells=bool(layout.header and first.startswith('"'))
        or len(long_ones) > 2
        or any(map(delimited.is_deliberate, long_ones)),
        dialect=dialect.fitted(first, rows),
        rows_end_in_separator=all(len(row.cells) > dialect.width for row in rows),
    )


def by_name(head: Sequence[Line], columns: Columns, natural: str) -> TableLayout | None:
    """Finds the layout from a header that names the required columns, or returns None."""
    if not head or columns.are_among(columns.numbered):
        return None
    top, guessed = _top(head, natural), None
    for index, line in enumerate(top):
        found, named = columns.find(line.cells), columns.named(line.cells)
        is_a_row = index > 0 and any(map(NUMBER.fullmatch, line.cells))
        if is_a_row or not columns.are_among(found):
            continue
        width, needed = len(line.cells), columns.needed(found)
        dialect = Dialect(line.separator, width, needed, columns.literal_quotes)
        layout = TableLayout(dialect, found, line.cells, line.number)
        if columns.guesses_text and "text" not in named:
            is_below_titles = all(upper.filled < line.filled for upper in top[:index])
            # An earlier guess is replaced only if it had a single cell, as a title does.
            is_better = not guessed or (line.filled > 1 and not any(guessed.header[1:]))
            is_header = (named or is_below_titles) and _may_be_header(line, found["text"], columns)
            guessed = layout if is_better and is_header else guessed
            continue
        # A cell that says "text" is data if it is the only match in its line, and a full row of
        # column names stands above it.
        is_value = len(named) == 1 and any(_is_header_of(upper, line) for upper in top[:index])
        if named and not (is_value and (guessed or (columns.is_corpus and columns.guesses_text))):
            return layout
    return guessed


def _top(head: Sequence[Line], natural: str) -> list[_TopLine]:
    top = []
    for number, text in [x for x in head if x[1].strip(' \t,;"')][:_HEADER_WITHIN] or head[:1]:
        separator = min(formats.SEPARATORS, key=lambda mark: (-text.count(mark), mark != natural))
        cells = next(csv.reader([text[:100_000]], delimiter=separator, skipinitialspace=True))
        top.append(_TopLine(number, text, separator, cells))
    return top


def _is_header_of(upper: _TopLine, line: _TopLine) -> bool:
    is_as_wide = len(upper.cells) == len(line.cells) > 1
    return is_as_wide and are_names(upper.cells) and all(upper.cells[1:])


def _may_be_header(line: _TopLine, index: int, columns: Columns) -> bool:
    """Whether `line` could be a header whose cell `index` names the text column.

    A cell of several words, such as "Great article", may be data. Except in a corpus, it counts as
    a name only in a row of several names with no space after the separators.
    """
    name = line.cells[index].strip()
    is_plain = len(line.cells) > 1 and not delimited.is_spaced([line.text], line.separator)
    is_sure = is_plain or " " not in name or columns.is_corpus
    return are_names(line.cells) and is_text_header(name) and is_sure


def _by_position(
    path: str, head: Sequence[Line], natural: str, columns: Columns, positions: Mapping[str, int]
) -> TableLayout:
    texts, needed = [text for _, text in head], columns.needed(positions)
    separator = _separator(texts, natural, needed, max(positions.values()) > 0)
    width = max(statistics.mode(delimited.widths(texts, separator) or [1]), needed)
    dialect = Dialect(separator, width, needed, columns.literal_quotes)
    records = dataclasses.replace(dialect, quotes_freely=True).sample(head)
    widest = max((len(record.cells) for record in records), default=needed)
    if widest < needed and columns.numbered:
        flag = f"{max(columns.required, key=positions.__getitem__).split()[0]}_column={needed}"
        raise UserError(f"{path} has {widest} column(s), so `{flag}` is none.")
    if columns.is_corpus:
        header = _header_of_corpus(records, positions["text"])
    else:
        header = _header_among(records, positions, columns.is_labelled)
    if header:
        log.warning(
            "%s, line %d is taken for a header: %s. If it is an example, put a header above it.",
            path, header.number, listing(map(repr, header.cells)), extra={"quotes_text": True},
        )  # fmt: skip
        log.debug("%s, line %d is taken for a header.", path, header.number)
        if not columns.is_corpus:
            dialect = dataclasses.replace(dialect, width=max(len(header.cells), needed))
        return TableLayout(dialect, positions, header.cells, header.number + len(header.lines) - 1)
    # With one needed column, only a row's width can show that its text was split at a separator, so
    # every row must have the full width.
    if needed == 1 and not columns.is_corpus:
        is_lines = width == 1 and separator == "\t" and not formats.has_suffix(path, "tsv")
        dialect = Dialect(separator, width, width, columns.literal_quotes or is_lines)
    return TableLayout(dialect, positions)


def _separator(texts: Sequence[str], natural: str, needed: int, has_columns: bool) -> str:
    """Returns the separator that splits the most rows into the same number of cells."""
    evenness = functools.partial(delimited.evenness, texts)
    is_spaced = functools.partial(delimited.is_spaced, texts)
    if natural == "\t" and evenness("\t"):
        return "\t"
    marks = list(dict.fromkeys("\t" + natural + formats.SEPARATORS))
    if needed == 1 and natural == "\t":  # This may be running text, with commas of its own.
        marks = [mark for mark in marks if evenness(mark) == 1 and not is_spaced(mark)]
        marks = [x for x in marks if has_columns or formats.table_separator("", texts) == x]
    best = max(marks, key=lambda mark: (evenness(mark), not is_spaced(mark)), default=natural)
    return best if evenness(best) else natural


def _header_of_corpus(records: Sequence[Record], index: int) -> Record | None:
    """Returns the header of a corpus whose text is in column `index`, if it has one.

    A short first text may be mistaken for a header. That matters little in a corpus, whose rows get
    no predictions.
    """
    rows = [record for record in records if any(record.cells[index : index + 1])]
    if not rows or not are_names(rows[0].cells):
        return None
    stands_out = not any(are_names(row.cells) for row in rows[1:])
    return rows[0] if stands_out or is_text_header(rows[0].cells[index]) else None


def _header_among(
    records: Sequence[Record], positions: Mapping[str, int], is_labelled: bool
) -> Record | None:
    """The header of a table whose columns were given by number, if it has one."""
    texts = [index for role, index in positions.items() if not role.startswith("label")]
    wanted = max(positions.values() if is_labelled else texts)
    if not (rows := [record for record in records if len(record.cells) > wanted]):
        return None
    # The header may be below a title, but is recognised there only if it has typical names for both
    # a text and a label. Otherwise only the first row is considered.
    row = next((row for row in rows[:_TITLE_ROWS] if _has_usual_names(row.cells)), rows[0])
    cells, others = row.cells, [other.cells for other in rows if other.cells != row.cells]
    if len(cells) > 1 and cells == [str(index) for index in range(len(cells))]:
        return row  # pandas writes 0, 1, 2, ... as the header of unnamed columns.
    if not all(is_name(cells[index]) for index in texts):
        return None
    # A cell of several words, such as "Great article", is more likely data than a column name.
    words = [cells[index] for index in texts if " " not in cells[index].strip()]
    is_header = _has_usual_names(cells) or any(map(is_text_header, words))
    if not is_labelled:
        return row if is_header or _has_name_above_numbers(cells, others) else None

    label, labels = cells[positions["label"]], [other[positions["label"]] for other in others]
    if not is_name(label) or key(label) in map(key, labels):
        return None
    stands_out = bool(words) and 2 <= len(set(labels)) <= len(labels) / 2
    stands_out = stands_out or _has_name_above_numbers([label], [[other] for other in labels])
    return row if is_header or stands_out or is_label_header(label) else None


def _has_usual_names(cells: Sequence[str]) -> bool:
    return any(map(is_text_header, cells)) and any(map(is_label_header, cells))


def _has_name_above_numbers(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    return any(
        is_name(name) and all(NUMBER.fullmatch(cell.strip()) for cell in column)
        for name, column in zip(cells, zip(*below, strict=False), strict=False)
    )
