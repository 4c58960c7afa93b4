"""Turns the records of Label Studio, Prodigy and fastText into rows of a text and its labels."""

import collections
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pert_lib.messages import UserError, listing
from pert_lib.tables.lines import Line

Record = dict[str, Any]
UNLABELLED = "rejected or unlabelled record(s) left out"
DISAGREEMENTS = "text(s) on which annotators disagree"
FASTTEXT_LABEL = re.compile(r"__label__([^\s,]+)(?:\s+|$)")


def is_refused(record: Record) -> bool:
    """Whether the annotator rejected or skipped this record. Prodigy exports such records too."""
    return _answer(record) in ("reject", "ignore")


def _answer(record: Record) -> str:
    return str(record.get("answer")).strip().lower()


def is_task(record: Record) -> bool:
    """Whether the record is a task in Label Studio's full JSON export."""
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def agreed(
    annotations: Any, values_of: Callable[[Any], list[Any]], amounts: collections.Counter[str]
) -> list[Any] | None:
    """What a Label Studio task's annotators chose, or None if nobody has annotated it.

    `values_of` takes what matters from one annotation's result. The annotation that is marked as
    ground truth wins, then the majority, and then the last. `amounts` counts the disagreements.
    """
    if not (done := [x for x in annotations or () if not x.get("was_cancelled")]):
        return None
    values = [values_of(x["result"]) for x in done]
    votes = [sorted(json.dumps(item, sort_keys=True) for item in x) for x in values]
    amounts[DISAGREEMENTS] += votes.count(votes[0]) < len(votes)
    ranks = [(bool(x.get("ground_truth")), votes.count(votes[i]), i) for i, x in enumerate(done)]
    return values[max(ranks)[-1]]


def labelled_rows(
    records: Sequence[tuple[int, Any]], path: str, wanted: str, amounts: collections.Counter[str]
) -> Iterator[tuple[int, Any]]:
    """Flattens the records of Label Studio and Prodigy into rows, and passes any other on.

    `wanted` is the name of the label's column. `amounts` counts the records that are left out,
    because nobody has annotated them or they were rejected or skipped.
    """
    objects = [x for _, x in records if isinstance(x, dict)]
    control = _control(list(filter(is_task, objects)), path, wanted)
    # Label Studio's JSON-MIN export gives an `annotation_id` only to the tasks that are annotated.
    has_annotation_ids = any("annotation_id" in x for x in objects)
    # Prodigy asks whether one label applies. Of several, a "no" does not tell the right one.
    asked = (str(x.get("label")).strip().casefold() for x in objects if "_task_hash" in x)
    is_binary = len(set(asked)) == 1
    for number, record in records:
        row = record
        if not isinstance(record, dict):
            pass
        elif is_task(record):
            row = _from_label_studio(record, control, wanted, amounts)
        elif has_annotation_ids and not record.get("annotation_id"):
            row = None
        elif "_task_hash" in record or "accept" in record:
            row = _from_prodigy(record, is_binary)
        if row is None and record is not None:
            amounts[UNLABELLED] += 1
        else:
            yield number, row


def _control(tasks: Sequence[Record], path: str, wanted: str) -> str | None:
    """The `from_name` of the Choices control that holds the labels."""
    try:
        results = [x for task in tasks for done in task["annotations"] for x in done["result"]]
        names = {x.get("from_name"): None for x in results if "choices" in (x.get("value") or ())}
    except (AttributeError, KeyError, TypeError):
        raise UserError(f"{path}: the annotations are not as Label Studio exports them.") from None
    if len(names) > 1 and wanted not in names:
        raise UserError(
            f"{path}: the choices {listing(map(repr, names))} could each be the label. Say which, "
            f"as in `label_column={next(iter(names))}`."
        )
    return wanted if wanted in names else next(iter(names), None)


def _from_label_studio(
    task: Record, control: str | None, wanted: str, amounts: collections.Counter[str]
) -> Record | None:
    def choices_in(result: Any) -> list[Any]:
        values = (x.get("value") or {} for x in result if x.get("from_name") == control)
        return [choice for value in values for choice in value.get("choices", ())]

    if (choices := agreed(task["annotations"], choices_in, amounts)) is None:
        return None
    return task["data"] | {wanted if wanted == control else "label": choices}


def _from_prodigy(record: Record, is_binary: bool) -> Record | None:
    if "accept" in record:
        return None if is_refused(record) else record | {"label": record["accept"]}
    if is_binary and _answer(record) == "reject" and isinstance(record.get("label"), str):
        return record | {"label": f"not {record['label']}"}
    return None if is_refused(record) else record


def is_fasttext(head: Sequence[Line]) -> bool:
    """Whether the lines read `__label__tea some text`."""
    texts = [text.lstrip() for _, text in head if text.strip()]
    rows = sum(bool(FASTTEXT_LABEL.match(text)) and text.count("\t") < 2 for text in texts)
    return 2 * rows > len(texts) and not re.fullmatch(r"(?i)labels?\t\w+", texts[0])


def from_fasttext(lines: Iterable[Line]) -> Iterator[Line]:
    """Rewrites fastText's lines as JSON."""
    for number, line in lines:
        text, labels = FASTTEXT_LABEL.sub("", line).strip(), FASTTEXT_LABEL.findall(line)
        if line.strip():
            yield number, json.dumps({"text": text, "label": labels})
