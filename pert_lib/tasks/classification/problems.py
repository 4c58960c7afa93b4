"""Infers the problem type from a training file's labels. In doubt, it is single-label."""

from collections.abc import Sequence

from pert_lib.messages import UserError
from pert_lib.tables.cells import structured
from pert_lib.tables.columns import NUMBER
from pert_lib.tasks import repeated_texts
from pert_lib.tasks.classification import class_labels, label_sets
from pert_lib.tasks.classification.multi_label import MultiLabel
from pert_lib.tasks.classification.problem import Examples, Problem
from pert_lib.tasks.classification.regression import Regression
from pert_lib.tasks.classification.single_label import SingleLabel

PROBLEMS: dict[str, type[Problem]] = {x.name: x for x in (SingleLabel, MultiLabel, Regression)}


def find(examples: Examples, named: Sequence[str]) -> tuple[type[Problem], str]:
    """Returns the problem type, and the evidence for it. `named` is the user's `labels`."""
    for example in examples:
        if isinstance(cell := example.label_cell, dict):
            return MultiLabel, f"{len(cell)} columns hold a label each"
        if isinstance(cell := structured(cell), list) and len(cell) > 1:
            return MultiLabel, "the labels are lists"
    labels = list(dict.fromkeys(example.label for example in examples if example.label))
    known = class_labels.ids_of(named)
    if not all(class_labels.folded(label) in known for label in labels):
        for label in labels if named else ():
            parts = [class_labels.folded(part) for part in label_sets.split(label)]
            if len(parts) > 1 and set(parts) <= set(known):
                return MultiLabel, f"{label!r} is several of `labels`"
        sets = class_labels.sets_among(labels)
        for label in sets:
            # 4,5 may be a score with a decimal comma.
            if len(label_sets.split(label)) > 1 and not NUMBER.fullmatch(label):
                return MultiLabel, f"{label!r} is several labels"
        if not sets and not named and (scores := class_labels.scores_among(labels, len(examples))):
            return Regression, f"labels such as {scores[0]!r} are scores"
    return SingleLabel, "each row has one label"


def require_labels_together(examples: Examples) -> None:
    """Refuses a table with a row for each label of a text, where the rows contradict each other."""
    rows = (((x.text_a, x.text_b), x.label) for x in examples)
    if (count := repeated_texts.spread_over_rows(rows)) and not any(
        len(labels) > 1 for labels in label_sets.read(examples)
    ):
        raise UserError(
            f"{examples[0].guid} and below: {count:,} texts stand in several rows, with different "
            "labels. If a text has all those labels, give it one row, as in `joy,fear`. If the "
            "rows are separate opinions of its one class, pass `problem_type=single_label`."
        )
