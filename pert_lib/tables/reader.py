"""Streams the rows of CSV, TSV, JSON or Parquet, yielding one row for each row of the file."""

import collections
import contextlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pert_lib.messages import UserError, listing
from pert_lib.tables import annotation_tools, formats, json_records, layout, parquet
from pert_lib.tables.annotation_tools import UNLABELLED
from pert_lib.tables.cells import structured
from pert_lib.tables.checks import RowChecks
from pert_lib.tables.columns import Columns
from pert_lib.tables.lines import Line, peek
from pert_lib.tables.report import Report
from pert_lib.tables.writer import Shape

# Cells by role. Each is a string, except that a label may be a list of strings.
Cells = dict[str, Any]
# A row is (line number, cells by role, all the original cells).
Row = tuple[int, Cells, list[str] | dict[str, Any]]
_KEY_SETS_KEPT = 100
_BLANK = "blank row(s) skipped"


def preview(path: str, head: Sequence[Line], columns: Columns) -> list[dict[str, str]] | None:
    """Returns the first rows as dicts keyed by header, or None if a required column is not named.

    Nothing is logged.
    """
    if not formats.is_json([text for _, text in head]):
        if not (found := layout.by_name(head, columns, formats.default_separator(path))):
            return None
        return [dict(zip(found.header, row.cells, strict=False)) for row in found.records(head)]
    numbered: list[tuple[int, Any]] = []
    records: list[dict[str, Any]] = []
    with contextlib.suppress(UserError):  # The look-ahead may end inside a record.
        numbered.extend(x for x in json_records.read(head, path) if isinstance(x[1], dict))
    with contextlib.suppress(UserError):  # Reading the table reports this.
        wanted = columns.names.get("label", ["label"])[0]
        rows = annotation_tools.labelled_rows(numbered, path, wanted, collections.Counter())
        records.extend(row for _, row in rows)
    if not records or not columns.are_among(columns.find(list(records[0]))):
        return None
    return [{key: str(value) for key, value in record.items()} for record in records]


class Table:
    """Reads a table in one pass, and records its format, columns and counts for the report."""

    def __init__(self, path: str, columns: Columns) -> None:
        self.path, self.columns = path, columns
        self.shape = Shape(path)
        self.names: dict[str, str] = {}  # Each role's header or, if it has none, its number.
        self.ignored: dict[str, str] = {}  # The unused headers, keyed by their form in the log.
        self._format = "JSON"
        self._chosen: dict[str, str] = {}
        self._amounts = collections.Counter({"row(s)": 0})
        self._labels = collections.Counter[str]()

    def report(self) -> Report:
        amounts = +self._amounts
        return Report(self.path, self._format, amounts, self._chosen, self.ignored, self._labels)

    def rows(self, lines: Iterable[Line]) -> Iterator[Row]:
        """Detects the format of `lines`, yields the rows, and then logs the report."""
        head, lines = peek(lines)
        if not head:
            raise UserError(f"{self.path} is empty.")
        if parquet.is_parquet(self.path):
            rows = self.from_parquet()
        elif formats.is_json([text for _, text in head]):
            self.shape = Shape(self.path, is_array=head[0][1].lstrip().startswith("["))
            rows = self.from_json(lines)
        else:
            rows = self.from_delimited(head, lines)
        for number, cells, whole in rows:
            if self.columns.is_labelled and self._is_unannotated(whole):
                self._amounts[UNLABELLED] += 1
                continue
            self._amounts["row(s)"] += 1
            if "label" in self._chosen and "label 2" not in cells:
                parsed = structured(cells["label"], f"{self.path}, line {number}")
                if isinstance(parsed, dict):
                    cells["label"] = self._labels_in(parsed, number)
                label = cells["label"]
                for name in [label.strip()] if isinstance(label, str) else label:
                    self._labels[name] += 1
            yield number, cells, whole
        if not self._amounts["row(s)"]:
            raise UserError(f"{self.path} has no rows below its header.")
        self.report().log()

    def _is_unannotated(self, row: list[str] | dict[str, Any]) -> bool:
        """Whether this is a row of a Label Studio CSV whose `annotation_id` is empty."""
        if "annotation_id" not in self.shape.header:
            return False
        return not dict(zip(self.shape.header, row, strict=False)).get("annotation_id")

    def from_parquet(self, on_read: Callable[[int], object] | None = None) -> Iterator[Row]:
        self._format, names = "Parquet", parquet.column_names(self.path)
        keys = self._note_keys(self.columns.find(names), names, self.path)
        wanted = None if self.columns.needs_every_row else list(keys.values())
        for number, record in enumerate(parquet.records(self.path, wanted, on_read), 1):
            yield number, {x: self._cell(record[key], x, number) for x, key in keys.items()}, record

    def from_json(self, lines: Iterable[Line]) -> Iterator[Row]:
        # Caches the key for each role, for each tuple of keys that a record has had.
        known: dict[tuple[str, ...], dict[str, str]] = {}
        records = json_records.read(lines, self.path)
        if self.columns.is_labelled:
            wanted = self.columns.names["label"][0]
            records = annotation_tools.labelled_rows(
                list(records), self.path, wanted, self._amounts
            )
        for number, record in records:
            if isinstance(record, str) and list(self.columns.required) == ["text"]:
                record = {self.columns.names["text"][0]: record}
            if not isinstance(record, dict):
                raise UserError(
                    f"{self.path}, line {number}: the record is {repr(record)[:40]}, which is no "
                    'text with a name. Write each as an object, such as {"text": "…"}.'
                )
            row = record | record["data"] if annotation_tools.is_task(record) else record
            if not (keys := known.get(names := tuple(row))):
                found = self.columns.named(names) if known else self.columns.find(names)
                keys = self._note_keys(found, names, f"{self.path}, line {number}")
                # The first record fixes the keys of roles that were given by number or guessed.
                # Otherwise a later record's title could be mistaken for its text.
                if not known:
                    self.columns = self.columns.preferring(keys)
                if len(known) < _KEY_SETS_KEPT:
                    known[names] = keys
            yield number, {x: self._cell(row[key], x, number) for x, key in keys.items()}, record

    def from_delimited(
        self, head: Sequence[Line], lines: Iterable[Line], separator: str | None = None
    ) -> Iterator[Row]:
        """Yields the rows of CSV or TSV.

        `head` holds the first few of `lines`. `separator` is used unless they clearly have another.
        """
        found = layout.find(self.path, head, self.columns, separator)
        dialect, positions = found.dialect, found.positions
        self.shape = Shape(self.path, dialect.separator, found.header, dialect.width)
        self._format = formats.table_format(dialect.separator) if dialect.width > 1 else "a column"
        self._format += "" if found.header else " with no header"
        self._note_columns(positions, found.header or [""] * dialect.width)
        checks = RowChecks(self.path, self.columns, found)
        below_header = itertools.dropwhile(lambda line: line[0] <= found.start, lines)
        # Empty rows are held back until a later row shows that they are not just trailing blanks.
        empty_rows: list[int] = []
        for record in dialect.split(below_header, self.path):
            number, cells, texts = record
            if record.is_empty and not (self.columns.needs_every_row and '"' in texts[0]):
                if self.columns.needs_every_row and (dialect.width == 1 or len(cells) > 1):
                    empty_rows.append(number)
                self._amounts[_BLANK] += 1
            elif checks.is_row(record):
                if empty_rows:
                    self._amounts[_BLANK] -= len(empty_rows)
                    yield from ((x, dict.fromkeys(positions, ""), []) for x in empty_rows)
                    empty_rows.clear()
                if len(texts) > 1:
                    self._amounts["row(s) of several lines"] += 1
                yield number, {x: cells[i] for x, i in positions.items() if i < len(cells)}, cells
        checks.check_ambiguous_rows(self._labels)

    def _note_keys(self, found: dict[str, int], names: Sequence[str], place: str) -> dict[str, str]:
        if not self.columns.are_among(found):
            raise self.columns.missing(place, names, found)
        return {role: names[index] for role, index in self._note_columns(found, names).items()}

    def _note_columns(self, positions: Mapping[str, int], header: Sequence[str]) -> dict[str, int]:
        """Returns the positions of the roles that are read."""
        if len(set(positions.values())) < len(positions):
            raise UserError(f"{self.path}: {listing(positions)} must be different columns.")
        shown = [repr(name[:40]) if name else f"column {i}" for i, name in enumerate(header, 1)]
        used = {
            role: positions[role]
            for role in self.columns.names
            if positions.get(role, len(header)) < len(header)
            if self.columns.is_labelled or role != "label"
        }
        for role, index in used.items():
            name = header[index].strip()
            is_name = name and (not name.isdecimal() or name in self.columns.names[role])
            self.names.setdefault(role, name if is_name else str(index + 1))
            self._chosen.setdefault(role, shown[index])
        if len(self.ignored) < _KEY_SETS_KEPT:
            self.ignored |= {shown[i]: x for i, x in enumerate(header) if i not in used.values()}
        return used

    def _labels_in(self, value: dict[str, Any], number: int) -> list[str]:
        """Returns the labels in Label Studio's {"choices": [...]} or spaCy's {"a": 1, "b": 0}."""
        if list(value) == ["choices"] and isinstance(value["choices"], list):
            return self._cell(value["choices"], "label", number)
        if not all(x in (0, 1) for x in value.values()):
            raise UserError(
                f"{self.path}, line {number}: the label is {repr(value)[:60]}. Give a name, a list "
                "of names, or 0 or 1 under each name."
            )
        return [str(name) for name, mark in value.items() if mark]

    def _cell(self, value: object, role: str, number: int) -> Any:
        if isinstance(value, str):
            return json_records.without_surrogates(value) if self._format == "JSON" else value
        if value is None:
            return ""
        place = f"line {number}" if self._format == "JSON" else f"row {number}"
        if self.columns.is_corpus:
            raise UserError(
                f"{self.path}, {place}: {self._chosen[role]} is {repr(value)[:40]}, which is no "
                f"UTF-8 text. Name another column with `{role}_column`."
            )
        if role == "label" and isinstance(value, dict):
            return self._labels_in(value, number)
        if role == "label" and isinstance(value, list):
            return [self._cell(item, "label's item", number) for item in value]
        if isinstance(value, list | dict):
            or_a_list = ", or a list" if role == "label" else ""
            is_column = isinstance(value, dict) and all(map(str.isdecimal, map(str, value)))
            advice = ' With pandas, pass orient="records" to to_json.' if is_column else ""
            raise UserError(
                f"{self.path}, {place}: the {role} must be a single value{or_a_list}.{advice}"
            )
        return json.dumps(value)
