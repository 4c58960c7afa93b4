"""Reads an Excel workbook as lines of CSV. openpyxl is imported only when a workbook is read."""

import csv
import datetime
import io
import warnings
from collections.abc import Iterator
from typing import Any

from pert_lib import files
from pert_lib.messages import UserError, listing


def is_workbook(path: str) -> bool:
    return path.lower().endswith((".xlsx", ".xlsm")) and files.begins_with(path, b"PK")


def as_csv(path: str) -> Iterator[tuple[int, str]]:
    """Yields (row number, line of CSV). A formula gives the value that Excel last computed."""
    import openpyxl

    with files.reading(path), files.open_binary(path) as file:
        content = io.BytesIO(file.read())
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about cell styles.
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        shown = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
        filled = [sheet for sheet in shown if any(_rows(sheet))]
        if len(filled) > 1:
            raise UserError(
                f"{path} has several sheets with data: {listing(repr(x.title) for x in filled)}. "
                "Hide all but the one to read."
            )
        width = 0
        for number, cells in enumerate((row for x in filled for row in _rows(x)), 1):
            width, line = max(width, len(cells)), io.StringIO()
            writer = csv.writer(line, quoting=csv.QUOTE_ALL, lineterminator="")
            writer.writerow(cells and cells + [""] * (width - len(cells)))
            yield number, line.getvalue()
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Errors from zip, XML and openpyxl have no narrower base class.
        raise UserError(f"{path} is truncated, damaged or no Excel workbook: {error}") from None


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Many programs record the sheet's dimensions incorrectly.
    for row in sheet.iter_rows(values_only=True):
        cells = list(map(_as_text, row))
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def _as_text(value: object) -> str:
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, str):
        return value.replace("_x000D_", "")  # This is Excel's escape for a carriage return.
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)
