"""Detects the layout of a file of entities, or of texts to tag, and reads the file."""

import dataclasses
from collections.abc import Iterator, Sequence

from pert_lib.messages import UserError, log
from pert_lib.tables import formats, json_records, parquet
from pert_lib.tables.lines import Line, numbered, peek
from pert_lib.tasks import plain_texts
from pert_lib.tasks.entities import brat, from_tables, records
from pert_lib.tasks.entities.tags import parse_tag
from pert_lib.tasks.tagging import tagged_text
from pert_lib.tasks.tagging.sentence import Sentence
from tokenization import has_han

_LONGEST_LONE_SENTENCE = 500


def labelled(path: str, text_column: str | None, tag_names: Sequence[str]) -> list[Sentence]:
    reader = records.Reader(path, text_column, tag_names)
    if brat.is_brat(path):
        return tagged_text.with_types_unified(reader.labelled(brat.records(path)), path)
    head, lines = peek(numbered(path), 200)
    if formats.is_json([text for _, text in head]):
        found = reader.labelled(json_records.read(lines, path))
    elif rows := from_tables.records(path, head, lines, text_column):
        found = reader.labelled(rows)
    else:
        found = tagged_text.read(path, parse_tag, lines=from_tables.word_lines(path, lines, True))
        if len(found) == 1 and len(found[0].words) > _LONGEST_LONE_SENTENCE:
            raise UserError(
                f"{path}: nothing divides its {len(found[0].words):,} words. Put a blank line "
                "after each sentence, or give each an id in a column `sentence_id`."
            )
    return tagged_text.with_types_unified(found, path)


def unlabelled(path: str, text_column: str | None, layout: str) -> Iterator[Sentence]:
    """`layout` is a value of `predict_format`."""
    reader = records.Reader(path, text_column)
    if brat.is_brat(path):
        return reader.unlabelled(brat.records(path))
    is_auto = layout == "auto" or parquet.is_parquet(path)
    head, lines = peek(numbered(path, may_be_json=is_auto), 500)
    if not head:
        return iter(())
    if is_auto and formats.is_json([text for _, text in head]):
        return reader.unlabelled(json_records.read(lines, path))
    if is_auto and from_tables.has_lists_of_words(path, head, text_column):
        return reader.unlabelled(from_tables.records(path, head, lines, text_column) or ())
    may_be_words = (is_auto and not text_column) or layout == "columns"
    if may_be_words and from_tables.has_word_rows(path, head):
        return tagged_text.stream(path, from_tables.word_lines(path, lines, False), None)
    if is_auto:
        layout = "table" if text_column else layout_of(path, head)
    if layout == "columns":
        return tagged_text.stream(path, lines, None)
    if layout == "text":
        return map(Sentence.from_line, plain_texts.from_lines(path, lines))
    column, plain = text_column or "text", "`predict_format=text` or columns"
    rows = plain_texts.from_table(path, lines, column, plain)
    return (dataclasses.replace(Sentence.from_line(text), fields=row) for text, row in rows)


def layout_of(path: str, head: Sequence[Line]) -> str:
    """Whether a file to tag is "columns" with a word on each line, a "table", or plain "text"."""
    if tagged_text.has_tags(head, parse_tag):
        return "columns"
    rows = [tagged_text.fields_of(text) for _, text in head]
    if plain_texts.is_table(path, head):
        counts_words = all(len(row) == 2 and row[0].isdecimal() for row in rows if row)
        starts = sum(row[:1] == rows[0][:1] for row in rows)
        return "columns" if counts_words and starts > 1 else "table"
    single = sum(len(row) == 1 and not (has_han(row[0]) and len(row[0]) > 3) for row in rows)
    if single <= 0.9 * sum(map(bool, rows)) or single < 2:
        return "text"
    # Only blank lines between runs of words show that the words make up sentences.
    runs = "".join("w" if row else " " for row in rows).split()
    layout = "columns" if 1 < len(runs) < single else "text"
    log.warning(
        "%s has one word on each line, and is read as `predict_format=%s`. With text, each line "
        "is a sentence, and with columns, a blank line ends one.", path, layout,
    )  # fmt: skip
    return layout
