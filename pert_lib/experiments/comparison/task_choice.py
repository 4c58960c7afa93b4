"""Tells which task a training file is for."""

import contextlib
import itertools
import re
from collections.abc import Collection, Sequence

from pert_lib import fields
from pert_lib.messages import UserError, listing
from pert_lib.tasks.catalog import BY_SCRIPT, TASKS
from pert_lib.tasks.settings import TaskSettings

_QUESTION_KEYS = r'"(context|context_text)"\s*:', r'"(question|query_text)"\s*:', r'"answers"\s*:'
_SPAN_KEYS = re.compile(
    r'"(ner_tags|entities|spans)"\s*:\s*\[|"labels?"\s*:\s*(\[\s*[\[{]|\{)|"[BI]-[^"]+"[\s,\]]'
    r'|"start(_offset)?"\s*:\s*\d+,\s*"end(_offset)?"'
)
_ENDS_IN_A_TAG = re.compile(r"[ \t\x02](O|[BIESMLU][-_](?P<type>\S.*))\s*$")


def choose(path: str, given: Collection[str]) -> type[TaskSettings]:
    """Picks the task from a `given` setting that only one task has, or from the file's start."""
    for kind in TASKS.values():
        others = (_names_of(other) for other in TASKS.values() if other is not kind)
        if _names_of(kind).difference(*others).intersection(given):
            return kind
    if found := _by_layout(path):
        return TASKS[found]
    raise UserError(
        f"{path} is no table, tagged text or set of questions, so its task is not clear. Pass "
        f"`script`, with one of {listing(BY_SCRIPT)}. Word order is learnt from plain text."
    )


def _names_of(kind: type[TaskSettings]) -> set[str]:
    return {field.name for field in fields.flags_of(kind)}


def _by_layout(path: str) -> str | None:
    from pert_lib.tables import annotation_tools, formats, lines
    from pert_lib.tasks.entities import brat, from_tables
    from pert_lib.tasks.questions import read as questions

    if brat.is_brat(path):
        return "entities"
    with contextlib.closing(x for x in lines.numbered_pieces(path) if x[1].strip()) as filled:
        numbered = list(itertools.islice(filled, 200))
    if not (head := [text for _, text in numbered]):
        raise UserError(f"{path} is empty.")
    text = "".join(head)
    if formats.is_json(head):
        if all(re.search(key, text) for key in _QUESTION_KEYS):
            return "questions"
        return "entities" if _SPAN_KEYS.search(text) else "classification"
    if annotation_tools.is_fasttext(numbered):
        return "classification"
    if questions.is_answered_table(path, numbered):
        return "questions"
    # In a table's cell, JSON has its quotes doubled and a Python literal has single ones.
    if from_tables.has_word_rows(path, numbered) or _SPAN_KEYS.search(re.sub('""|\'', '"', text)):
        return "entities"
    tags = [tag for tag in map(_ENDS_IN_A_TAG.search, head) if tag]
    if len(tags) > 0.8 * len(head) and any(tag["type"] for tag in tags):
        return "entities"
    if len(tags) > 0.5 * len(head) or _are_reorderings(head):
        # Untyped tags and sentence pairs look like tables but may be word order data, so do not
        # guess.
        return None
    return "classification" if formats.table_separator(path, head) else None


def _are_reorderings(head: Sequence[str]) -> bool:
    pairs = (line.split("\t")[-2:] for line in head if "\t" in line)
    return sum(sorted(a) == sorted(b) for a, b in pairs) > 0.5 * len(head)
