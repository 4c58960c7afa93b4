"""Writes CSV and TSV in which no cell is run as a formula when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

BOM = "\ufeff"
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@－＝＋＠]\s*\S")
_SIGNED_NUMBER = re.compile(r"\s*[-+][.,]?\d[\d.,]*([eE][-+]?\d+)?%?\s*")


def as_text(cell: object) -> str:
    """An apostrophe in front makes a spreadsheet take the rest for text."""
    text = ",".join(cell) if isinstance(cell, list) else "" if cell is None else str(cell)
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def lines(rows: Iterable[Iterable[object]], separator: str = ",", ending: str = "\n") -> str:
    content = io.StringIO()
    writer = csv.writer(content, delimiter=separator, lineterminator=ending)
    writer.writerows(map(as_text, row) for row in rows)
    return content.getvalue()


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """A whole CSV file. Excel reads it as UTF-8 only after a BOM."""
    content = lines([header, *rows], ending="\r\n")
    return content if content.isascii() else BOM + content
