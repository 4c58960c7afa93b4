"""Splits the lines of a CSV or TSV file into records."""

import contextlib
import csv
import dataclasses
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pert_lib import files
from pert_lib.messages import UserError
from pert_lib.tables.lines import Line

_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


class long_cells(contextlib.AbstractContextManager):
    """The limit on a cell's length is the whole process's, so it is raised only for the block."""

    def __enter__(self) -> None:
        self._before = csv.field_size_limit(files.MAX_LINE_CHARACTERS)

    def __exit__(self, *_: object) -> None:
        csv.field_size_limit(self._before)


class Record(NamedTuple):
    number: int
    cells: list[str]
    lines: list[str]  # As they stand in the file.

    @property
    def is_empty(self) -> bool:
        return not any(map(str.strip, self.cells))


@dataclasses.dataclass(frozen=True)
class Dialect:
    """Published TSV files hold stray quotes, which CSV's rules would let swallow whole rows.

    So between tabs, a quote is plain text unless a row can only be read by those rules.
    """

    separator: str
    width: int
    needed: int  # A row may leave out the cells after so many.
    literal_quotes: bool = False  # No cell between tabs holds a tab or a line break.
    quotes_freely: bool = False  # Cells between tabs are quoted even where they need not be.

    def split(self, lines: Iterable[Line], path: str) -> Iterator[Record]:
        if self.separator == "\t":
            yield from self._between_tabs(iter(lines))
            return
        taken: list[Line] = []
        try:
            yield from self._by_csv_rules(lines, taken)
        except csv.Error as error:
            raise UserError(
                f"{path}, line {taken[0][0]}: a quote is left open or misplaced ({error}). Put "
                'the whole text in double quotes, and write each quote inside it as "".'
            ) from None

    def sample(self, head: Iterable[Line]) -> list[Record]:
        """The records that are not empty among a file's first lines, which may end in a quote."""
        records: list[Record] = []
        with contextlib.suppress(UserError):
            records.extend(record for record in self.split(head, "") if not record.is_empty)
        return records

    def fitted(self, first_line: str, sample: Sequence[Record]) -> "Dialect":
        """With `quotes_freely` if the file shows it."""
        is_quoted = all(map(_QUOTED.fullmatch, first_line.split("\t")))
        needs_quotes = any(re.search("[\t\n]", cell) for row in sample for cell in row.cells)
        return dataclasses.replace(self, quotes_freely=is_quoted or needs_quotes)

    def _by_csv_rules(self, lines: Iterable[Line], taken: list[Line]) -> Iterator[Record]:
        """`taken` holds the lines of the record that is being read."""

        def texts() -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield line[1] + "\n"

        reader = csv.reader(texts(), delimiter=self.separator, strict=True, skipinitialspace=True)
        while True:
            with long_cells():
                cells = next(reader, None)
            if cells is None:
                return
            yield Record(taken[0][0], cells, [text for _, text in taken])
            taken.clear()

    def _between_tabs(self, lines: Iterator[Line]) -> Iterator[Record]:
        line = next(lines, None)
        while line:
            taken: list[Line] = []
            record = None
            if '"' in line[1] and not self.literal_quotes:
                with contextlib.suppress(csv.Error):
                    record = next(self._by_csv_rules(itertools.chain([line], lines), taken))
            if record and self._needs_its_quotes(record):
                yield record
            elif len(taken) > 1:
                # The last line has the next quote, which may open a cell in its turn.
                yield from itertools.starmap(self._literally, taken[:-1])
                line = taken[-1]
                continue
            else:
                yield self._literally(*line)
            line = next(lines, None)

    def _needs_its_quotes(self, record: Record) -> bool:
        first, last = (record.lines[index].count("\t") + 1 for index in (0, -1))
        if len(record.cells) < self.needed or any(record.cells[self.width :]):
            return False
        if len(record.lines) == 1:
            return first > max(self.width, len(record.cells))
        holds_rows = any("\t" in cell and "\n" in cell for cell in record.cells)
        return not (holds_rows and all(self.needed <= n <= self.width for n in (first, last)))

    def _literally(self, number: int, text: str) -> Record:
        cells = text.split("\t")
        if self.quotes_freely or (not self.literal_quotes and '""' in text):
            cells = [self._unquote(cell) for cell in cells]
        return Record(number, cells, [text])

    def _unquote(self, cell: str) -> str:
        match = _QUOTED.fullmatch(cell)
        if match and (self.quotes_freely or '""' in cell):
            return match[1].replace('""', '"')
        return cell


def is_deliberate(record: Record) -> bool:
    """Whether the quotes around several lines were surely put there by a writer of CSV."""
    return any('""' in line or not line.strip() for line in record.lines)


def is_spaced(texts: Sequence[str], separator: str) -> bool:
    """A comma with a space after it, outside quotes, is likelier punctuation."""
    return separator != "\t" and f"{separator} " in _QUOTED.sub("_", "\n".join(texts)).rstrip()


def widths(texts: Sequence[str], separator: str) -> list[int]:
    """How many cells each row has, judged leniently."""
    rows = csv.reader(texts, delimiter=separator, quotechar=None if separator == "\t" else '"')
    found: list[int] = []
    # Reading the rows for real will name the line of an error.
    with long_cells(), contextlib.suppress(csv.Error):
        found.extend(len(row) for row in rows if any(map(str.strip, row)))
    return found


def evenness(texts: Sequence[str], separator: str) -> float:
    """The share of rows that have the usual number of cells, or 0 if that is one."""
    found = widths(texts, separator) or [1]
    usual = statistics.mode(found)
    return found.count(usual) / len(found) if usual > 1 else 0
