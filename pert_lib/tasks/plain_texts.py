"""Reads the texts to tag: one on each line, or the text column of a table or of JSON."""

from collections.abc import Iterable, Iterator, Sequence

from pert_lib.tasks import datasets, tables
from pert_lib.text import formats, summary
from pert_lib.text.lines import Line


def is_table(path: str, head: Sequence[Line]) -> bool:
    texts = [text for _, text in head]
    return bool(texts) and (formats.is_json(texts) or bool(formats.table_separator(path, texts)))


def from_table(path: str, lines: Iterable[Line], field: str, plain_flag: str) -> Iterator[str]:
    advice = f"Name the column {field!r}. If the file is plain text, pass {plain_flag}."
    names = {"text": list(dict.fromkeys((field, *datasets.TEXT_NAMES)))}
    columns = tables.Columns(names, ["text"], advice=advice)
    return (row["text"] for _, row in tables.stream(path, lines, columns))


def rows_of_table(
    path: str, lines: Iterable[Line], field: str, plain_flag: str
) -> Iterator[tuple[str, dict[str, str] | None]]:
    return ((text, None) for text in from_table(path, lines, field, plain_flag))


def from_lines(path: str, lines: Iterable[Line]) -> Iterator[str]:
    """A blank line is a text too, so that the results line up with the file."""
    amounts = {"line(s)": 0, "of them blank": 0}
    for _, text in lines:
        amounts["line(s)"] += 1
        amounts["of them blank"] += not text.strip()
        yield text
    summary.log_reading(path, "plain text, a sentence on each line", amounts)
