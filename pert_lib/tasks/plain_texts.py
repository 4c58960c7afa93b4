"""Reads texts with no labels: one on each line, or the text column of a table or of JSON."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pert_lib.tables import formats
from pert_lib.tables.columns import NO_COLUMN, Columns, is_position
from pert_lib.tables.lines import Line
from pert_lib.tables.reader import Table
from pert_lib.tables.report import Report
from pert_lib.tables.writer import Shape

TEXT_NAMES = (
    "text",
    "sentence",
    "text_a",
    "sentence1",
    "premise",
    "#1 String",
    "question1",
    "review",
    "content",
)


def is_table(path: str, head: Sequence[Line]) -> bool:
    texts = [text for _, text in head]
    return bool(texts) and (formats.is_json(texts) or bool(formats.table_separator(path, texts)))


def from_table(
    path: str, lines: Iterable[Line], field: str, plain_flag: str
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each text with its whole row. `field` is a column's name, or its number from 1."""
    advice = f"Name it with `text_column`. If the file is plain text, pass {plain_flag}."
    names = {"text": [field] if is_position(field) else [field, *TEXT_NAMES]}
    columns = Columns(
        names,
        ["text"],
        guesses_text=field == "text",
        needs_every_row=True,
        refusal=f"{NO_COLUMN} {advice}",
    )
    table = Table(path, columns)
    for _, cells, row in table.rows(lines):
        yield cells["text"], by_header(row, table.shape)


def by_header(cells: list[str] | dict[str, Any], shape: Shape) -> dict[str, Any]:
    """Maps column names to cells. A column whose name is empty or repeated becomes "column N"."""
    if isinstance(cells, dict):
        return cells
    row: dict[str, str] = {}
    pairs = itertools.zip_longest(shape.header, cells[: shape.width], fillvalue="")
    for number, (name, cell) in enumerate(pairs, 1):
        row[name if name and name not in row else f"column {number}"] = cell
    return row


def from_lines(path: str, lines: Iterable[Line]) -> Iterator[str]:
    """A blank line is a text too, so that the results line up with the file."""
    amounts = {"line(s)": 0, "of them blank": 0}
    for _, text in lines:
        amounts["line(s)"] += 1
        amounts["of them blank"] += not text.strip()
        yield text
    Report(path, "plain text, a text on each line", amounts).log()
