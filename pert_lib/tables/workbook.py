"""Reads an Excel workbook as lines of CSV. openpyxl is imported only when a workbook is read."""

import csv
import datetime
import io
import re
import warnings
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from pert_lib import files
from pert_lib.messages import UserError, listing

Rows = dict[int, list[str]]  # The rows that hold data, by number.


def is_workbook(path: str) -> bool:
    return path.lower().endswith((".xlsx", ".xlsm")) and files.begins_with(path, b"PK")


def as_csv(path: str) -> Iterator[tuple[int, str]]:
    """Yields (row number, line of CSV). A formula gives the value that Excel last computed."""
    rows = _read(path)
    # All rows get one width, so that a note beside the table is just a column with no name.
    width = max(map(len, rows.values()), default=0)
    for number in range(1, max(rows, default=0) + 1):
        cells, line = rows.get(number, []), io.StringIO()
        writer = csv.writer(line, quoting=csv.QUOTE_ALL, lineterminator="")
        writer.writerow(cells and cells + [""] * (width - len(cells)))
        yield number, line.getvalue()


def _read(path: str) -> Rows:
    import openpyxl

    with files.reading(path), files.open_binary(path) as file:
        content = io.BytesIO(file.read())
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about cell styles.
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        shown = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
        filled = {sheet.title: rows for sheet in shown if (rows := _rows(sheet, path))}
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Errors from zip, XML and openpyxl have no narrower base class.
        raise UserError(f"{path} is truncated, damaged or no Excel workbook: {error}") from None
    if len(filled) > 1:
        raise UserError(
            f"{path} has several sheets with data: {listing(map(repr, filled))}. Hide all but the "
            "one to read."
        )
    return next(iter(filled.values()), {})


def _rows(sheet: Any, path: str) -> Rows:
    from openpyxl.utils import range_boundaries

    sheet.reset_dimensions()  # Many programs record the sheet's dimensions incorrectly.
    rows: Rows = {}
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = list(map(_as_shown, row))
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            rows[number] = cells
    merged = list(map(range_boundaries, _merged_ranges(sheet, path)))
    _require_one_header_row(rows, merged, path)
    # Only the first cell of a merged range holds its value, which is meant for each of its rows.
    for column, first, _, last in merged:
        value = rows.get(first, [])[column - 1 : column]
        for below in filter(None, map(rows.get, range(first + 1, last + 1))) if value else ():
            below += [""] * (column - len(below))
            below[column - 1] = value[0]
    return rows


def _require_one_header_row(rows: Rows, merged: list[tuple[int, ...]], path: str) -> None:
    """In a header of two rows, a group's name is merged across, and a lone name downwards."""
    header = next((number for number, cells in rows.items() if sum(map(bool, cells)) > 1), None)
    spans = [(right - left, bottom - top) for left, top, right, bottom in merged if top == header]
    if any(across and not down for across, down in spans) and any(down for _, down in spans):
        raise UserError(
            f"{path}, row {header}: the header has several rows, with merged cells. Give each "
            "column one name, in a single row."
        )


def _merged_ranges(sheet: Any, path: str) -> Iterator[str]:
    """Yields ranges such as B2:B5, and refuses a formula with no value.

    openpyxl shows neither unless it holds an object for every cell, so this reads the sheet's XML.
    """
    with sheet._get_source() as source:
        for _, element in ElementTree.iterparse(source):
            name = element.tag.rpartition("}")[2]
            if name == "mergeCell":
                yield element.attrib["ref"]
            elif name == "row":
                element.clear()
            elif name == "c" and _is_uncomputed(element):
                raise UserError(
                    f"{path}, cell {element.get('r')}: the formula has no stored value. Open the "
                    "workbook in a spreadsheet program, and save it again."
                )


def _is_uncomputed(cell: ElementTree.Element) -> bool:
    # The type "str" with no value is a formula that gave an empty text.
    return cell.find("{*}f") is not None and not cell.findtext("{*}v") and cell.get("t") != "str"


def _as_shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, str):
        return value.replace("_x000D_", "")  # This is Excel's escape for a carriage return.
    # A format of zeros, such as 00000 or 000-0000, shows a code whose leading zeros count.
    if type(value) is int and value >= 0:
        pattern = re.sub(r'[\\"]', "", cell.number_format)
        if re.fullmatch(r"0[-0 ]*", pattern) and len(str(value)) <= pattern.count("0"):
            digits = iter(str(value).zfill(pattern.count("0")))
            return re.sub("0", lambda _: next(digits), pattern)
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)
