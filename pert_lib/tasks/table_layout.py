"""Finds a table's separator, header and columns in its first lines."""

import csv
import dataclasses
import functools
import re
import statistics
from collections.abc import Mapping, Sequence

from pert_lib.messages import UserError, listing, log
from pert_lib.text import delimited, formats
from pert_lib.text.delimited import Dialect, Record
from pert_lib.text.lines import Line

_HEADER_WITHIN = 20
_TITLE_ROWS = 5
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Columns:
    """The shape that a table must have."""

    names: Mapping[str, Sequence[str]]  # For each role, the headers that it may go by.
    required: Sequence[str]
    positions: Mapping[str, int] | None = None  # Where the roles are in a file with no header.
    literal_quotes: bool = False
    advice: str = "Add a header, or give the column's name or number with `{role}_column`."

    def match(self, headers: Sequence[str]) -> dict[str, int]:
        keys = [key(header) for header in headers]
        found = {
            role: next((keys.index(key(name)) for name in names if key(name) in keys), None)
            for role, names in self.names.items()
        }
        return {role: index for role, index in found.items() if index is not None}

    def complain(self, place: str, headers: Sequence[str]) -> UserError:
        role = next(role for role in self.required if role not in self.match(headers))
        names = " or ".join(self.names[role][:3]) or "by name, since keys have no numbers"
        role = role.split()[0]  # Where each label has a column, they are "label 2" and so on.
        return UserError(
            f"{place}: no {role} column ({names}) among "
            f"{listing(repr(header[:30]) for header in headers)}. {self.advice.format(role=role)}"
        )

    def needed(self, positions: Mapping[str, int]) -> int:
        """The fewest cells that a row may have."""
        return 1 + max(i for role, i in positions.items() if role in (*self.required, "text_b"))


@dataclasses.dataclass(frozen=True)
class Layout:
    dialect: Dialect
    positions: Mapping[str, int]
    header: Sequence[str] = ()
    start: int = 0  # Rows begin below this line.
    rows_end_in_separator: bool = False

    def records(self, head: Sequence[Line]) -> list[Record]:
        return self.dialect.sample([line for line in head if line[0] > self.start])


def key(header: str) -> str:
    return re.sub(r"[\s_-]", "", header).casefold()


def _natural_separator(path: str) -> str:
    return "," if formats.has_suffix(path, "csv") else "\t"


def _top(head: Sequence[Line]) -> Sequence[Line]:
    return [line for line in head if line[1].strip(' \t,;"')][:_HEADER_WITHIN] or head[:1]


def find(path: str, head: Sequence[Line], columns: Columns) -> Layout:
    natural, top = _natural_separator(path), _top(head)
    if not (layout := by_name(path, head, columns)):
        if columns.positions is None:
            number, first = top[0]
            separator = next((m for m in natural + formats.SEPARATORS if m in first), natural)
            raise columns.complain(f"{path}, line {number}", first.split(separator))
        layout = _by_position(path, head, natural, columns, columns.positions)
    if layout.start > top[0][0]:
        log.warning(
            "%s: the header is on line %d. What is above it is skipped.", path, layout.start
        )

    dialect, rows = layout.dialect, layout.records(head)
    first = next(text for number, text in head if number == (layout.start or top[0][0]))
    return dataclasses.replace(
        layout,
        dialect=dialect.fitted(first, rows),
        rows_end_in_separator=all(len(row.cells) > dialect.width for row in rows),
    )


def by_name(path: str, head: Sequence[Line], columns: Columns) -> Layout | None:
    """None if no header names the required columns."""
    natural, top = _natural_separator(path), _top(head)
    # One column may be given by number, and another by name.
    numbered = {
        role: int(names[0]) - 1 for role, names in columns.names.items() if is_position(*names[:1])
    }
    for number, text in top:
        separator = min(formats.SEPARATORS, key=lambda mark: (-text.count(mark), mark != natural))
        header = next(csv.reader([text[:100_000]], delimiter=separator, skipinitialspace=True))
        named = columns.match(header)
        found = {role: index for role, index in numbered.items() if index < len(header)} | named
        is_a_row = number > top[0][0] and any(map(NUMBER.fullmatch, header))
        if named and set(columns.required) <= set(found) and not is_a_row:
            dialect = Dialect(separator, len(header), columns.needed(found), columns.literal_quotes)
            return Layout(dialect, found, header, number)
    return None


def is_position(column: str = "") -> bool:
    return bool(re.fullmatch(r"0*[1-9][0-9]{0,8}", column))


def _by_position(
    path: str, head: Sequence[Line], natural: str, columns: Columns, positions: Mapping[str, int]
) -> Layout:
    texts, needed = [text for _, text in head], columns.needed(positions)
    separator = _separator(texts, natural, needed, max(positions.values()) > 0)
    width = max(statistics.mode(delimited.widths(texts, separator) or [1]), needed)
    dialect = Dialect(separator, width, needed, columns.literal_quotes)
    records = dataclasses.replace(dialect, quotes_freely=True).sample(head)
    if header := _header_among(records, positions, "label" in columns.required):
        log.warning(
            "%s, line %d is taken for a header: %s. If it is an example, put a header above it.",
            path, header.number, listing(map(repr, header.cells)),
        )  # fmt: skip
        dialect = dataclasses.replace(dialect, width=max(len(header.cells), needed))
        return Layout(dialect, positions, header.cells, header.number + len(header.lines) - 1)
    if needed == 1:  # Nothing but its width shows that a row was not cut at a comma.
        is_lines = width == 1 and separator == "\t" and not formats.has_suffix(path, "tsv")
        dialect = Dialect(separator, width, width, columns.literal_quotes or is_lines)
    return Layout(dialect, positions)


def _separator(texts: Sequence[str], natural: str, needed: int, has_columns: bool) -> str:
    """The one that cuts most rows into equally many cells."""
    evenness = functools.partial(delimited.evenness, texts)

    def is_spaced(mark: str) -> bool:
        return mark != "\t" and f"{mark} " in delimited.QUOTED.sub("_", "\n".join(texts))

    marks = list(dict.fromkeys("\t" + natural + formats.SEPARATORS))
    if needed == 1 and natural == "\t":  # This may be running text, with commas of its own.
        marks = [
            mark
            for mark in marks
            if (has_columns or formats.table_separator("", texts) == mark)
            and evenness(mark) == 1
            and not is_spaced(mark)
        ]
    if natural == "\t" and evenness("\t"):
        return "\t"
    best = max(marks, key=lambda mark: (evenness(mark), not is_spaced(mark)), default=natural)
    return best if evenness(best) else natural


def _header_among(
    records: Sequence[Record], positions: Mapping[str, int], labelled: bool
) -> Record | None:
    """The header of a table whose columns were given by number, if it has one."""
    wanted = max(i for role, i in positions.items() if labelled or not role.startswith("label"))
    if not (rows := [record for record in records if len(record.cells) > wanted]):
        return None
    texts = [index for role, index in positions.items() if not role.startswith("label")]
    # Only with the usual names of both a text and a label can it be told from a title above it.
    row = next((row for row in rows[:_TITLE_ROWS] if _has_usual_names(row.cells)), rows[0])
    cells, others = row.cells, [other.cells for other in rows if other.cells != row.cells]
    if len(cells) > 1 and cells == [str(index) for index in range(len(cells))]:
        return row  # A data frame's columns without names.
    if not all(formats.is_name(cells[index]) for index in texts):
        return None
    # Several words, such as "Great article", are likelier a text than a name.
    words = [cells[index] for index in texts if " " not in cells[index].strip()]
    is_header = _has_usual_names(cells) or any(map(formats.names_text, words))
    if not labelled:
        return row if is_header or _heads_numbers(cells, others) else None

    label, labels = cells[positions["label"]], [other[positions["label"]] for other in others]
    if not formats.is_name(label) or key(label) in map(key, labels):
        return None
    stands_out = bool(words) and 2 <= len(set(labels)) <= len(labels) / 2
    stands_out = stands_out or _heads_numbers([label], [[other] for other in labels])
    return row if is_header or stands_out or formats.names_label(label) else None


def _has_usual_names(cells: Sequence[str]) -> bool:
    return any(map(formats.names_text, cells)) and any(map(formats.names_label, cells))


def _heads_numbers(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    return any(
        formats.is_name(name) and all(NUMBER.fullmatch(cell.strip()) for cell in column)
        for name, column in zip(cells, zip(*below, strict=False), strict=False)
    )
