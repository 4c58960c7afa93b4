"""Turns the records of Label Studio, Prodigy and spaCy into rows of a text and its labels."""

import ast
import json
from typing import Any


def structured(cell: Any) -> Any:
    """Parses a CSV cell that holds a list or dict, as JSON or as the Python literal pandas writes.

    Any other cell is returned unchanged.
    """
    for parse in (
        (json.loads, ast.literal_eval) if isinstance(cell, str) and cell[:1] in ("[", "{") else ()
    ):
        try:
            return parse(cell)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
    return cell


def is_refused(record: dict[str, Any]) -> bool:
    """Whether the annotator rejected or skipped this record. Prodigy exports such records too."""
    return str(record.get("answer")).strip().lower() in ("reject", "ignore")


def result_of(annotations: Any) -> list[dict[str, Any]] | None:
    """Returns the result values of one annotation of a Label Studio task, or None if it has none.

    Cancelled annotations are ignored. The one marked as ground truth is used, or else the last.
    """
    if not (done := [x for x in annotations or () if not x.get("was_cancelled")]):
        return None
    best = next((x for x in done if x.get("ground_truth")), done[-1])
    return [x.get("value") or {} for x in best["result"]]


def as_row(record: dict[str, Any]) -> dict[str, Any] | None:
    """Flattens a Label Studio or Prodigy record into a row. Other records are left unchanged.

    Returns None for a record that nobody has annotated, or that was rejected or skipped.
    """
    if isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list):
        try:
            if (values := result_of(record["annotations"])) is None:
                return None
            return record["data"] | {"label": [x for y in values for x in y.get("choices", ())]}
        except (AttributeError, KeyError, TypeError):
            return record
    if "_task_hash" in record or "accept" in record:
        if is_refused(record):
            return None
        return record | {"label": record["accept"]} if "accept" in record else record
    return record
