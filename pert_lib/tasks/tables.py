"""Reads named columns from TSV, CSV or JSON. One row in is one row out."""

import collections
import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pert_lib.messages import UserError, listing, log
from pert_lib.tasks import table_layout
from pert_lib.tasks.table_layout import Columns, Layout
from pert_lib.text import formats, json_records, parquet, summary
from pert_lib.text.delimited import Record
from pert_lib.text.lines import Line, numbered, peek

Cells = dict[str, Any]  # By role. Each is a text, but in JSON a label may be a list of them.
Row = tuple[int, Cells]  # With its line's number.
WholeRow = tuple[int, Cells, list[str] | dict[str, Any]]  # Also with all its cells, as they are.
_KEY_SETS_KEPT = 100


class Shape(NamedTuple):
    """How a table was saved."""

    path: str
    separator: str = ""  # JSON has none.
    header: Sequence[str] = ()
    width: int = 0
    is_array: bool = False


def read(path: str, columns: Columns) -> list[Row]:
    return list(stream(path, numbered(path), columns))


def stream(path: str, lines: Iterable[Line], columns: Columns) -> Iterator[Row]:
    return ((number, cells) for number, cells, _ in Table(path, columns).rows(lines))


def preview(path: str, head: Sequence[Line], columns: Columns) -> list[dict[str, str]] | None:
    """The first rows, by header, if that names the required columns. Nothing is logged."""
    if not formats.is_json([text for _, text in head]):
        if not (layout := table_layout.by_name(path, head, columns)):
            return None
        return [dict(zip(layout.header, row.cells, strict=False)) for row in layout.records(head)]
    records: list[dict[str, Any]] = []
    with contextlib.suppress(UserError):  # The look-ahead may end inside a record.
        records.extend(x for _, x in json_records.read(head, path) if isinstance(x, dict))
    if not records or not set(columns.required) <= set(columns.match(list(records[0]))):
        return None
    return [{key: str(value) for key, value in record.items()} for record in records]


class Table:
    """One pass over a table, and what it has understood so far."""

    def __init__(self, path: str, columns: Columns) -> None:
        self.path, self.columns = path, columns
        self.shape = Shape(path)
        self.names: dict[str, str] = {}  # Each role's header or, if it has none, its number.
        self.is_labelled = "label" in columns.required
        self.amounts = collections.Counter({"row(s)": 0})
        self.labels = collections.Counter[str]()
        self._format = "JSON"
        self._chosen: dict[str, str] = {}
        self._ignored: dict[str, str] = {}  # The headers, by how the log names them.
        # A row that could be read in two ways, under the label that the other way gives it.
        self._doubts: dict[str, tuple[str | None, str]] = {}
        self._rows_past_label: list[dict[str, tuple[str, str]]] = []  # The first two, as doubts.

    def rows(self, lines: Iterable[Line]) -> Iterator[WholeRow]:
        head, lines = peek(lines)
        if not head:
            raise UserError(f"{self.path} is empty.")
        if formats.is_json([text for _, text in head]):
            self.shape = Shape(self.path, is_array=head[0][1].lstrip().startswith("["))
            self._format = "Parquet" if parquet.is_parquet(self.path) else "JSON"
            rows = self._json_rows(lines)
        else:
            rows = self._delimited_rows(lines, table_layout.find(self.path, head, self.columns))
        for number, cells, whole in rows:
            self.amounts["row(s)"] += 1
            if self.is_labelled and "label 2" not in cells:
                label = cells["label"]
                self.labels.update([label.strip()] if isinstance(label, str) else label)
            yield number, cells, whole
        self._finish()

    def _json_rows(self, lines: Iterable[Line]) -> Iterator[WholeRow]:
        matches: dict[tuple[str, ...], dict[str, int]] = {}
        for number, record in json_records.read(lines, self.path):
            place = f"{self.path}, line {number}"
            if not isinstance(record, dict):
                raise UserError(f'{place}: expected a JSON object, such as {{"text": "…"}}.')
            keys = tuple(record)
            if not (found := matches.get(keys)):
                found = self.columns.match(keys)
                if not set(self.columns.required) <= set(found):
                    raise self.columns.complain(place, keys)
                if len(matches) < _KEY_SETS_KEPT:
                    matches[keys] = found
                    self._note_columns(found, keys)
            cells = {
                role: _cell(record[keys[index]], role, place)
                for role, index in found.items()
                if self.is_labelled or role != "label"
            }
            yield number, cells, record

    def _delimited_rows(self, lines: Iterable[Line], layout: Layout) -> Iterator[WholeRow]:
        dialect, positions = layout.dialect, layout.positions
        self.shape = Shape(self.path, dialect.separator, layout.header, dialect.width)
        self._format = formats.table_format(dialect.separator) if dialect.width > 1 else "a column"
        self._format += "" if layout.header else " with no header"
        self._note_columns(positions, layout.header or [""] * dialect.width)
        empty_rows: list[int] = []  # They count only once a later row shows that they are inside.
        for record in dialect.split((line for line in lines if line[0] > layout.start), self.path):
            if record.is_empty and (self.is_labelled or '"' not in record.lines[0]):
                if not self.is_labelled and (dialect.width == 1 or len(record.cells) > 1):
                    empty_rows.append(record.number)
                self.amounts["blank row(s) skipped"] += 1
            elif self._repeats_header(record, layout):
                log.warning(
                    "%s, line %d repeats the header, and is skipped.", self.path, record.number
                )
            else:
                self.amounts["blank row(s) skipped"] -= len(empty_rows)
                yield from ((number, dict.fromkeys(positions, ""), []) for number in empty_rows)
                empty_rows.clear()
                self._check_width(record, layout)
                self.amounts["row(s) of several lines"] += len(record.lines) > 1
                if self.is_labelled and dialect.separator != "\t" and "label 2" not in positions:
                    self._note_doubts(record, layout)
                elif not self.is_labelled and len(record.lines) > 1:
                    self._check_lines_to_predict(record, layout)
                cells = record.cells
                by_role = {role: cells[i] for role, i in positions.items() if i < len(cells)}
                yield record.number, by_role, cells

    def _note_columns(self, positions: Mapping[str, int], header: Sequence[str]) -> None:
        if len(set(positions.values())) < len(positions):
            raise UserError(f"{self.path}: {listing(positions)} must be different columns.")
        names = [repr(name[:40]) if name else f"column {i}" for i, name in enumerate(header, 1)]
        used = {
            role: index
            for role, index in positions.items()
            if index < len(names) and (self.is_labelled or role != "label")
        }
        self._chosen = {role: names[index] for role, index in used.items()} | self._chosen
        for role, index in used.items():
            name = header[index].strip()
            is_name = name and (not name.isdecimal() or name in self.columns.names.get(role, ()))
            self.names.setdefault(role, name if is_name else str(index + 1))
        self._ignored |= {names[i]: name for i, name in enumerate(header) if i not in used.values()}

    def _repeats_header(self, record: Record, layout: Layout) -> bool:
        """Exports that were joined each bring a header."""
        if not layout.header or len(record.lines[0]) > 2 * sum(map(len, layout.header)) + 30:
            return False
        if len(layout.header) == 1:  # Only its exact spelling sets it apart from a text.
            return record.cells == layout.header
        cells, header = (
            [table_layout.key(cell) for cell in row] for row in (record.cells, layout.header)
        )
        if set(filter(None, cells)) != set(filter(None, header)):
            return (
                len(layout.positions) > 1 and self.columns.match(record.cells) == layout.positions
            )
        if any(cells[i : i + 1] != header[i : i + 1] for i in layout.positions.values()):
            raise UserError(
                f"{self.path}, line {record.number}: the header comes again, with its columns in "
                "another order. Give every part of the table the same order."
            )
        return True

    def _check_width(self, record: Record, layout: Layout) -> None:
        dialect, cells = layout.dialect, record.cells
        is_right = len(cells) >= dialect.needed and not any(map(str.strip, cells[dialect.width :]))
        if is_right and len(cells) > dialect.width:
            # Either a spare separator ends the row, or one in the text has pushed the cells on.
            last_is_read = dialect.width - 1 in layout.positions.values()
            is_right = last_is_read or layout.rows_end_in_separator
            is_right = is_right and not dialect.has_spaced_separator(record)
        if not is_right:
            raise UserError(
                f"{self.path}, line {record.number}: {len(cells)} field(s) where {dialect.width} "
                f"are expected. {_quoting_advice(dialect.separator)}"
            )

    def _check_lines_to_predict(self, record: Record, layout: Layout) -> None:
        """With no labels to go by, only its shape tells a long text from rows behind a quote."""
        separator, width = layout.dialect.separator, layout.dialect.width
        are_rows = all(
            line.count(separator) == width - 1 > 0 and f"{separator} " not in line
            for line in record.lines
        )
        if are_rows:
            raise UserError(self._open_quote(record))
        if self.amounts["row(s) of several lines"] == 1:
            log.warning(
                "%s, line %d: the %d lines between two quotes are one text, with one result.",
                self.path, record.number, len(record.lines),
            )  # fmt: skip

    def _open_quote(self, record: Record) -> str:
        return (
            f"{self.path}, line {record.number}: a quote opens here, and takes in "
            f"{len(record.lines)} lines that each look like a row. Put the whole text in double "
            'quotes, and write each quote as "".'
        )

    def _note_doubts(self, record: Record, layout: Layout) -> None:
        dialect, index = layout.dialect, layout.positions["label"]
        place, cells = f"{self.path}, line {record.number}", record.cells
        if len(record.lines) > 1:
            rows = [line.split(dialect.separator) for line in record.lines]
            if all(len(row) == dialect.width for row in rows):
                other_label = rows[1 if index == 0 else 0][index]
                self._doubts.setdefault(other_label, (None, self._open_quote(record)))
        elif index + 1 < len(cells) and cells[index + 1]:
            label, following = cells[index : index + 2]
            doubt = (
                f"{place}: the label would be {label!r}, though the label {following!r} "
                f"follows it. {_quoting_advice(dialect.separator)}"
            )
            if dialect.separator.join(["", f" {label}", following]) in record.lines[0]:
                self._doubts.setdefault(following, (label.strip(), doubt))
            if len(self._rows_past_label) < 2:
                self._rows_past_label.append({following: (label.strip(), doubt)})

    def _finish(self) -> None:
        if not self.amounts["row(s)"]:
            raise UserError(f"{self.path} has no rows below its header.")
        if len(self._rows_past_label) == 1:  # No other row has anything in that column.
            self._doubts |= self._rows_past_label[0]
        for other_label, (label, doubt) in self._doubts.items():
            if other_label and other_label in self.labels and self.labels[label or ""] <= 1:
                raise UserError(doubt)
        summary.log_reading(
            self.path, self._format, +self.amounts, self._chosen, self._ignored, self.labels
        )
        texts = [name for name, header in self._ignored.items() if formats.names_text(header)]
        if texts and "text_b" not in self._chosen and "label" in self.columns.names:
            log.warning(
                "%s: the column %s is ignored. For pairs of texts, name it with `text_b_column`.",
                self.path, texts[0],
            )  # fmt: skip


def _quoting_advice(separator: str) -> str:
    return f"A text that holds {separator!r} or a line break must be in double quotes."


def _cell(value: object, role: str, place: str) -> Any:
    if role == "label" and isinstance(value, list):
        return [_cell(item, "label's item", place) for item in value]
    if isinstance(value, list | dict):
        raise UserError(
            f"{place}: the {role} must be a single value{', or a list' * (role == 'label')}."
        )
    if isinstance(value, str):
        return json_records.without_surrogates(value)
    return "" if value is None else json.dumps(value)
