"""Splits the lines of a CSV or TSV file into records."""

import collections
import contextlib
import csv
import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pert_lib import files
from pert_lib.messages import UserError
from pert_lib.text.lines import Line

QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
csv.field_size_limit(max(csv.field_size_limit(), files.MAX_LINE_CHARACTERS))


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
        source, put_back = iter(lines), collections.deque[Line]()

        def pull() -> Line | None:
            return put_back.popleft() if put_back else next(source, None)

        def record_lines(taken: list[Line]) -> Iterator[str]:
            yield taken[0][1] + "\n"
            for line in iter(pull, None):
                taken.append(line)
                yield line[1] + "\n"

        for number, text in iter(pull, None):
            is_tsv, taken = self.separator == "\t", [(number, text)]
            if is_tsv and (self.literal_quotes or '"' not in text):
                yield self._literally(number, text)
                continue
            reader = csv.reader(
                record_lines(taken), delimiter=self.separator, strict=True, skipinitialspace=True
            )
            try:
                record = Record(number, next(reader), [line for _, line in taken])
            except csv.Error as error:
                if not is_tsv:
                    raise UserError(
                        f"{path}, line {number}: a quote is left open or misplaced ({error}). Put "
                        'the whole text in double quotes, and write each quote inside it as "".'
                    ) from None
                record = None
            if not record or (is_tsv and not self._needs_its_quotes(record)):
                put_back.extendleft(reversed(taken[1:]))
                record = self._literally(number, text)
            yield record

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
        match = QUOTED.fullmatch(cell)
        if match and (self.quotes_freely or '""' in cell):
            return match[1].replace('""', '"')
        return cell

    def has_spaced_separator(self, record: Record) -> bool:
        """A comma with a space after it, outside quotes, is likelier punctuation."""
        unquoted = QUOTED.sub("_", "\n".join(record.lines)).rstrip()
        return self.separator != "\t" and f"{self.separator} " in unquoted


def widths(texts: Sequence[str], separator: str) -> list[int]:
    """How many cells each row has, judged leniently."""
    rows = csv.reader(texts, delimiter=separator, quotechar=None if separator == "\t" else '"')
    found: list[int] = []
    with contextlib.suppress(csv.Error):  # Reading the rows for real will name the line.
        found.extend(len(row) for row in rows if any(map(str.strip, row)))
    return found
