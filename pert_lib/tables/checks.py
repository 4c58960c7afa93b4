"""Detects CSV and TSV records that are not data rows, or that were split in the wrong places."""

import collections

from pert_lib.messages import UserError, log
from pert_lib.tables import delimited
from pert_lib.tables.columns import Columns, key
from pert_lib.tables.delimited import Record, is_deliberate
from pert_lib.tables.layout import TableLayout


class RowChecks:
    def __init__(self, path: str, columns: Columns, layout: TableLayout) -> None:
        self._path, self._columns, self._layout = path, columns, layout
        self._separator, self._width = layout.dialect.separator, layout.dialect.width
        self._header = [key(name) for name in layout.header]
        self._index = layout.positions[columns.required[0]]
        # A repeated header has one of these names in column `_index`. Testing that one cell first
        # spares most rows the full comparison.
        self._names = {*self._header, *map(key, columns.names[columns.required[0]])}
        self._longest_name = max(map(len, [*layout.header, *self._names])) + 5
        self._advice = (
            f"A text that holds {self._separator!r} or a line break must be in double quotes."
        )
        has_one_label = columns.is_labelled and "label 2" not in layout.positions
        self._doubts_labels = has_one_label and self._separator != "\t"
        # Rows that could be parsed in two ways. The key is the label that the other parse gives,
        # and the value is (the label as parsed, the error message).
        self._doubts: dict[str, tuple[str | None, str]] = {}
        # The first two rows with a non-empty cell after the label, in the same form as `_doubts`.
        self._rows_past_label: list[dict[str, tuple[str, str]]] = []

    def is_row(self, record: Record) -> bool:
        """Returns False for a repeated header or for the fence that ends a Markdown block.

        Raises if the record's cells are not in the columns where they belong.
        """
        if record.lines[0] == "```" and self._layout.start > 1:  # A Markdown code block ends here.
            return False
        cell = record.cells[self._index] if self._index < len(record.cells) else ""
        is_name = len(cell) <= self._longest_name and key(cell) in self._names
        if is_name and self._repeats_header(record):
            log.warning("%s repeats the header, and is skipped.", self._place(record))
            return False
        if len(record.cells) != self._width:
            self._check_width(record)
        if self._doubts_labels:
            self._note_doubts(record)
        elif self._columns.needs_every_row and len(record.lines) > 1:
            self._check_several_lines(record)
        return True

    def check_ambiguous_rows(self, labels: collections.Counter[str]) -> None:
        """Raises for an ambiguous row that was probably misparsed, given the file's label counts.

        A row counts as misparsed if no other row has its label, while the other parse gives a label
        that does occur. For example, an unquoted comma in `good, cheap,pos` makes "cheap" the
        label, although the known label "pos" follows it.
        """
        if len(self._rows_past_label) == 1:  # No other row has anything in that column.
            self._doubts |= self._rows_past_label[0]
        for other_label, (label, doubt) in self._doubts.items():
            if other_label and other_label in labels and labels[label or ""] <= 1:
                raise UserError(doubt)

    def _place(self, record: Record) -> str:
        return f"{self._path}, line {record.number}"

    def _repeats_header(self, record: Record) -> bool:
        """Whether the record repeats the header, as happens when exports are concatenated."""
        header, positions = self._header, self._layout.positions
        if len(header) < 2:  # With one column, only an exact match tells the header from a text.
            return bool(header) and record.cells == self._layout.header
        cells = [key(cell) for cell in record.cells]
        if set(filter(None, cells)) != set(filter(None, header)):
            return len(positions) > 1 and self._columns.named(record.cells) == positions
        if any(cells[i : i + 1] != header[i : i + 1] for i in positions.values()):
            raise UserError(
                f"{self._place(record)}: the header comes again, with its columns in another "
                "order. Give every part of the table the same order."
            )
        return True

    def _check_width(self, record: Record) -> None:
        layout, cells, width = self._layout, record.cells, self._width
        is_right = len(cells) >= layout.dialect.needed and not any(map(str.strip, cells[width:]))
        if is_right and len(cells) > width:
            # The extra cells are empty. Either the row has a trailing separator, which is harmless,
            # or an unquoted separator in the text has shifted the cells to the right.
            is_last_read = width - 1 in layout.positions.values()
            is_right = is_last_read or layout.rows_end_in_separator or self._columns.is_corpus
            is_right = is_right and not delimited.is_spaced(record.lines, self._separator)
        if not is_right:
            raise UserError(
                f"{self._place(record)}: {len(cells)} field(s) where {width} are expected. "
                f"{self._advice}"
            )

    def _check_several_lines(self, record: Record) -> None:
        """Raises if a multi-line record looks like several rows swallowed by a stray quote.

        There are no labels to check against, so only the record's shape can tell that from one long
        text.
        """
        separator, gaps = self._separator, self._width - 1
        counts = {(x.count(separator), x.count(f"{separator} ")) for x in record.lines}
        are_rows = counts in ({(gaps, 0)}, {(gaps, gaps)})
        if are_rows if gaps else not self._layout.has_multiline_cells and not is_deliberate(record):
            doubt = (
                f"{self._place(record)}: a quote opens here, and takes in {len(record.lines)} "
                "lines. If they are one text, put the header in quotes too, or add a column of "
                "ids. If not, save the texts as plain text, with no header."
            )
            raise UserError(self._open_quote(record) if gaps else doubt)

    def _open_quote(self, record: Record) -> str:
        return (
            f"{self._place(record)}: a quote opens here, and takes in {len(record.lines)} lines "
            "that each look like a row. Put the whole text in double quotes, and write each quote "
            'as "".'
        )

    def _note_doubts(self, record: Record) -> None:
        index, cells = self._layout.positions["label"], record.cells
        if len(record.lines) > 1:
            rows = [line.split(self._separator) for line in record.lines]
            if all(len(row) == self._width for row in rows):
                other_label = rows[1 if index == 0 else 0][index]
                self._doubts.setdefault(other_label, (None, self._open_quote(record)))
        elif index + 1 < len(cells) and cells[index + 1]:
            label, following = cells[index : index + 2]
            doubt = (
                f"{self._place(record)}: the label would be {label!r}, though the label "
                f"{following!r} follows it. {self._advice}"
            )
            if self._separator.join(["", f" {label}", following]) in record.lines[0]:
                self._doubts.setdefault(following, (label.strip(), doubt))
            if len(self._rows_past_label) < 2:
                self._rows_past_label.append({following: (label.strip(), doubt)})
