"""Writes CSV and TSV in which no cell is run as a formula when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

BOM = "\ufeff"
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@－＝＋＠]\s*\S")
_SIGNED_NUMBER = re.compile(r"\s*[-+][.,]?\d[\d.,]*([eE][-+]?\d+)?%?\s*")


def as_text(cell: object) -> str:
    """Formats a cell. A leading apostrophe is added to text that would be run as a formula."""
    text = ",".join(cell) if isinstance(cell, list) else "" if cell is None else str(cell)
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def lines(rows: Iterable[Iterable[object]], separator: str = ",", ending: str = "\n") -> str:
    content = io.StringIO()
    writer = csv.writer(content, delimiter=separator, lineterminator=ending)
    writer.writerows(map(as_text, row) for row in rows)
    return content.getvalue()


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Returns a whole CSV file, with a BOM unless it is ASCII: Excel needs one to read UTF-8."""
    content = lines([header, *rows], ending="\r\n")
    return content if content.isascii() else BOM + content
