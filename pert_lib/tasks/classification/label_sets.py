"""Reads the labels of a row that may have several: a list, `a,b`, or a 0 or 1 for each label."""

import re
from collections.abc import Mapping, Sequence

from pert_lib.messages import UserError
from pert_lib.tables.columns import NUMBER
from pert_lib.tasks.classification.class_labels import plain
from pert_lib.tasks.classification.processors import InputExample

MARKS = {"0": False, "1": True, "false": False, "true": True, "no": False, "yes": True}
_BRACKETED = re.compile(r"\[(.*)\]|\{(.*)\}|\((['\"\d].*)\)", re.DOTALL)
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")


def split(cell: str) -> list[str]:
    """Splits a cell into labels. Data frames save ['a', 'b'], or for arrays ['a' 'b'] or [1 2]."""
    cell = cell.strip()
    if bracketed := _BRACKETED.fullmatch(cell):
        cell = bracketed[bracketed.lastindex or 0]
        if quoted := _QUOTED.findall(cell):
            return ["".join(either) for either in quoted]
    if re.fullmatch(r"[\d.\s]+", cell):
        return cell.split()
    return [part.strip() for part in re.split("[,;|，；、]", cell) if part.strip()]


def mark(cell: str) -> bool | None:
    return MARKS.get(plain(cell).removesuffix(".").casefold())


def read(examples: Sequence[InputExample]) -> list[list[str]]:
    """The labels that each example has."""
    return [
        _marked(cell, example.guid) if isinstance(cell, Mapping) else list(map(plain, cell))
        for example, cell in zip(examples, _cells(examples), strict=True)
    ]


def columns_of(examples: Sequence[InputExample]) -> list[str]:
    """Returns all label names if the rows have a 0 or 1 for each label, and otherwise []."""
    first = _cells(examples)[0]
    return list(first) if isinstance(first, Mapping) else []


def _cells(examples: Sequence[InputExample]) -> Sequence[Sequence[str] | Mapping[str, str]]:
    whole = (x.label if x.label_cell is None else x.label_cell for x in examples)
    cells = [split(cell) if isinstance(cell, str) else cell for cell in whole]
    if isinstance(cells[0], Mapping) or len(set(map(len, cells))) > 1 or len(cells[0]) < 2:
        return cells
    if all(mark(item) is not None for cell in cells for item in cell):  # As in [0, 1, 1, 0].
        return [{str(place): item for place, item in enumerate(cell)} for cell in cells]
    items = [plain(item) for cell in cells for item in cell]
    if all(map(NUMBER.fullmatch, items)) and any("." in item for item in items):
        raise UserError(
            f"{examples[0].guid}: the label is a list of scores, such as probabilities, which are "
            "not learnt. Give the likeliest class, 0 or 1 for each label, or one score."
        )
    return cells


def _marked(cells: Mapping[str, str], place: str) -> list[str]:
    marks = {label: mark(cell) for label, cell in cells.items()}
    for label, found in marks.items():
        if found is None:
            advice = "Correct the row, or name the labels' columns with `label_column`."
            raise UserError(
                f"{place}: the column {label!r} holds {cells[label]!r}, where 0 or 1 is expected. "
                + (advice if cells[label].strip() else "If a blank means no, fill it with 0.")
            )
    return [label for label, found in marks.items() if found]
