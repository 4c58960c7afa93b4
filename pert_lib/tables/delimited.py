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
    """Increases the `csv` module's field size limit, which is process-wide, for the block only."""

    def __enter__(self) -> None:
        self._before = csv.field_size_limit(files.MAX_LINE_CHARACTERS)

    def __exit__(self, *_: object) -> None:
        csv.field_size_limit(self._before)


class Record(NamedTuple):
    number: int
    cells: list[str]
    lines: list[str]  # The record's raw lines, as in the file.

    @property
    def is_empty(self) -> bool:
        return not any(map(str.strip, self.cells))


@dataclasses.dataclass(frozen=True)
class Dialect:
    """The rules for splitting one file's lines into cells.

    Published TSV files contain stray quotes, which under CSV's quoting rules would swallow whole
    rows. So in TSV, a quote is an ordinary character unless the row makes sense only with quoting.
    """

    separator: str
    width: int
    needed: int  # The fewest cells that a row may have. Later cells are optional.
    literal_quotes: bool = False  # In TSV, quotes never protect a tab or a line break.
    quotes_freely: bool = False  # In TSV, cells are quoted even when they need no quotes.

    def split(self, lines: Iterable[Line], path: str) -> Iterator[Record]:
        if self.separator == "\t":
            yield from self._split_tsv(iter(lines))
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
        """Returns the non-empty records in a file's first lines.

        Parse errors are ignored, because `head` may end in the middle of a quoted cell.
        """
        records: list[Record] = []
        with contextlib.suppress(UserError):
            records.extend(record for record in self.split(head, "") if not record.is_empty)
        return records

    def fitted(self, first_line: str, sample: Sequence[Record]) -> "Dialect":
        """Returns a copy with `quotes_freely` set if the file appears to quote its cells.

        The signs are a fully quoted first line, or a cell that contains a tab or a line break.
        """
        is_quoted = all(map(_QUOTED.fullmatch, first_line.split("\t")))
        needs_quotes = any(re.search("[\t\n]", cell) for row in sample for cell in row.cells)
        return dataclasses.replace(self, quotes_freely=is_quoted or needs_quotes)

    def _by_csv_rules(self, lines: Iterable[Line], taken: list[Line]) -> Iterator[Record]:
        """Parses with CSV quoting, and keeps the current record's lines in the caller's `taken`."""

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

    def _split_tsv(self, lines: Iterator[Line]) -> Iterator[Record]:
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
                # The quote was a stray one, so these lines are separate rows. Parse the last one
                # again, because it holds the next quote, which may really open a cell.
                yield from itertools.starmap(self._split_literally, taken[:-1])
                line = taken[-1]
                continue
            else:
                yield self._split_literally(*line)
            line = next(lines, None)

    def _needs_its_quotes(self, record: Record) -> bool:
        first, last = (record.lines[index].count("\t") + 1 for index in (0, -1))
        if len(record.cells) < self.needed or any(record.cells[self.width :]):
            return False
        if len(record.lines) == 1:
            return first > max(self.width, len(record.cells))
        holds_rows = any("\t" in cell and "\n" in cell for cell in record.cells)
        return not (holds_rows and all(self.needed <= n <= self.width for n in (first, last)))

    def _split_literally(self, number: int, text: str) -> Record:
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
    """Whether a multi-line record was surely quoted on purpose: it has "" or a blank line."""
    return any('""' in line or not line.strip() for line in record.lines)


def is_spaced(texts: Sequence[str], separator: str) -> bool:
    """Whether a separator is followed by a space outside quotes, which suggests punctuation."""
    return separator != "\t" and f"{separator} " in _QUOTED.sub("_", "\n".join(texts)).rstrip()


def widths(texts: Sequence[str], separator: str) -> list[int]:
    """Returns the number of cells in each non-empty row, parsing leniently."""
    rows = csv.reader(texts, delimiter=separator, quotechar=None if separator == "\t" else '"')
    found: list[int] = []
    # Errors are ignored here, because the real parse reports them with a line number.
    with long_cells(), contextlib.suppress(csv.Error):
        found.extend(len(row) for row in rows if any(map(str.strip, row)))
    return found


def evenness(texts: Sequence[str], separator: str) -> float:
    """The share of rows that have the most common number of cells, or 0 if that number is 1."""
    found = widths(texts, separator) or [1]
    usual = statistics.mode(found)
    return found.count(usual) / len(found) if usual > 1 else 0
