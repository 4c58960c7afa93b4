"""Writes a table's rows again, in its format, with each row's results added."""

import abc
import contextlib
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from pert_lib import files
from pert_lib.tables import parquet, spreadsheet, workbook

FILE_NAMES = {
    kind: f"test_predictions.{kind}" for kind in ("csv", "tsv", "jsonl", "json", "parquet")
}
Rows = Sequence[tuple[int, Any]]  # Each row is (its number, all its cells).
Added = Sequence[Mapping[str, Any]]
_Write = Callable[[str | bytes], None]


class Shape(NamedTuple):
    """The format of an input table, which the output copies."""

    path: str
    separator: str = ""  # JSON has none.
    header: Sequence[str] = ()
    width: int = 0
    is_array: bool = False


@contextlib.contextmanager
def writing(
    shape: Shape, open_file: Callable[[str], contextlib.AbstractContextManager[_Write]]
) -> Iterator[Callable[[Rows, Added], None]]:
    """Yields a function that writes a block of rows with their results.

    `open_file` is called with the name in `FILE_NAMES` that matches the table's format.
    """
    writer: type[_Writer]
    if shape.separator:
        writer, kind = _Delimited, "tsv" if shape.separator == "\t" else "csv"
    elif parquet.is_parquet(shape.path):
        writer, kind = _Parquet, "parquet"
    else:
        writer, kind = _Json, "json" if shape.is_array else "jsonl"
    with open_file(FILE_NAMES[kind]) as write, writer(shape, write) as opened:
        yield opened.add


def _renamed(added: Mapping[str, Any], taken: Collection[str]) -> dict[str, Any]:
    """Renames added columns that clash with `taken`, for example "label" to "label_2".

    The input's columns always keep their names, even if an earlier prediction run added them.
    """
    renamed = {}
    for name, value in added.items():
        free, number = name, 1
        while free in taken or free in renamed:
            free = f"{name}_{(number := number + 1)}"
        renamed[free] = value
    return renamed


class _Writer(contextlib.ExitStack):
    def __init__(self, shape: Shape, write: _Write) -> None:
        super().__init__()
        self._shape, self._write, self._is_begun = shape, write, False

    def add(self, rows: Rows, added: Added) -> None:
        self._add(rows, added)
        self._is_begun = True

    @abc.abstractmethod
    def _add(self, rows: Rows, added: Added) -> None: ...


class _Delimited(_Writer):
    def _add(self, rows: Rows, added: Added) -> None:
        path, separator, header, width, _ = self._shape
        if not self._is_begun and _is_from_excel(path):
            self._write(spreadsheet.BOM)
        if not self._is_begun and header:
            self._write(spreadsheet.lines([[*header, *_renamed(added[0], header)]], separator))
        joined = (
            [*cells[:width], *[""] * (width - len(cells)), *more.values()]
            for (_, cells), more in zip(rows, added, strict=True)
        )
        self._write(spreadsheet.lines(joined, separator))


def _is_from_excel(path: str) -> bool:
    """Whether the input seems to come from Excel, which needs a BOM to read the output as UTF-8."""
    is_recoded = not files.DATA_ENCODING.get().lower().endswith("8")
    has_bom = files.begins_with(path, spreadsheet.BOM.encode())
    return is_recoded or has_bom or workbook.is_workbook(path)


class _Json(_Writer):
    def _add(self, rows: Rows, added: Added) -> None:
        records = [
            json.dumps(record | _renamed(more, record), ensure_ascii=False)
            for (_, record), more in zip(rows, added, strict=True)
        ]
        if not self._shape.is_array:
            self._write("\n".join(records) + "\n")
            return
        if not self._is_begun:
            self.callback(self._write, "\n]\n")
        self._write((",\n" if self._is_begun else "[\n") + ",\n".join(records))


class _Parquet(_Writer):
    """Reads the input file a second time, so that its columns keep their Arrow types."""

    def _add(self, rows: Rows, added: Added) -> None:
        import pyarrow.parquet

        if not self._is_begun:
            file = self.enter_context(parquet.opened(self._shape.path))
            self._batches = parquet.batches(file, None, None, self._shape.path)
            self._held, self._passed = file.schema_arrow.empty_table(), 0
        table = self._take([number for number, _ in rows])
        types = {
            str: pyarrow.string(),
            float: pyarrow.float64(),
            list: pyarrow.list_(pyarrow.string()),
        }
        for name, key in _renamed({key: key for key in added[0]}, table.column_names).items():
            column = pyarrow.array([more[key] for more in added], types[type(added[0][key])])
            table = table.append_column(name, column)
        if not self._is_begun:
            sink = SimpleNamespace(write=lambda data: self._write(bytes(data)), closed=False)
            self._writer = self.enter_context(pyarrow.parquet.ParquetWriter(sink, table.schema))
        self._writer.write_table(table)

    def _take(self, numbers: Sequence[int]) -> Any:
        """Returns the input rows with these numbers, which are 1-based and increasing."""
        import pyarrow

        batches, end = self._held.to_batches(), numbers[-1] - self._passed
        while sum(map(len, batches)) < end:
            batches.append(next(self._batches))
        held = pyarrow.Table.from_batches(batches, self._held.schema)
        taken = held.slice(0, end)
        if len(numbers) < end:  # The dataset's reader may have skipped some rows.
            taken = taken.take([number - 1 - self._passed for number in numbers])
        self._held, self._passed = held.slice(end), numbers[-1]
        return taken
