"""Decides whether a checkpoint's fine-tuned head is kept, and what its labels are."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import modeling
from pert_lib.checkpoints import loading
from pert_lib.checkpoints.sources import Source
from pert_lib.messages import UserError, listing, log
from pert_lib.models.heads import HEADS, Head, weight_names
from pert_lib.models.task_model import TaskModel
from pert_lib.tasks.task import Task


def restore(source: Source, config: modeling.BertConfig) -> Any:
    """The source's `TaskModel` or, if it has no fine-tuned head, its bare encoder."""
    network = (
        TaskModel(config, source.head, source.classes_in(source.head))
        if source.head
        else modeling.BertModel(config)
    )
    loading.assign(source, network)
    return network


def objection(source: Source, head: str | None) -> str | None:
    """Why a head's answers here would not be those that it gave where it was trained, if so."""
    if not head:
        return None
    described, size = HEADS[head], source.classes_in(head)
    problem = source.run.get("problem_type", described.problem_type)
    if foreign := source.foreign_weights:
        reason = f"has layers that PERT does not: {listing(foreign, 3)}"
    elif described.reads_pooler and "bert/pooler/dense/kernel" not in source.arrays:
        reason = "has no pooler, which its classifier needs"
    elif described.problem_type not in (None, problem) and size > 1:
        reason = f"has the problem_type {problem}, but this head is for {described.problem_type}"
    else:
        return None
    return f"{source.name} {reason}. Its answers would be wrong: fine-tune it here with `do_train`."


def saved_labels(source: Source, head: str) -> Sequence[str] | None:
    """The names that came with a head, unless they are Hugging Face's placeholders."""
    labels = source.run.get("labels") or ()
    is_named = not all(re.fullmatch(r"LABEL_\d+", label) for label in labels)
    size = source.classes_in(head)
    if is_named and not len(set(labels)) == len(labels) == size:
        log.warning(
            "The labels %s do not name the head's %d outputs, so they are not used.",
            list(labels),
            size,
        )
        return None
    return labels if is_named else None


def choose_weights_and_labels(
    task: Task, source: Source | None, named: Sequence[str], in_data: Sequence[str], training: bool
) -> tuple[Source | None, Sequence[str]]:
    """Returns the weights to load and the labels. `named` are those of `labels`."""
    if len(set(named)) != len(named):
        raise UserError("`labels` names a label twice.")
    head, wanted = HEADS[task.head], named or in_data
    if source and named:
        source = _with_borrowed_weights(source, head, len(named))
    if not source or head.kernel not in source.arrays:
        if training or not source:
            return source, wanted
        others = listing(source.foreign_weights, 3)
        raise UserError(
            f"{source.name} has no trained {task.head} head, so its predictions would be random. "
            + f"PERT has no such layers as its {others}. " * bool(others)
            + "Pass `do_train`, or a fine-tuned model as `init_checkpoint`."
        )
    if not training and (reason := objection(source, task.head)):
        raise UserError(reason)
    if head.fixed_size:
        return source, ()

    size, labels = source.classes_in(task.head), saved_labels(source, task.head)
    is_ordered = named or head.sorts_labels
    if labels and (not named or sorted(named) == sorted(labels)):
        if not training or task.can_keep(labels, wanted):
            log.info("Using the trained head, with its labels.")
            return source, labels
    elif len(wanted) == size and is_ordered and not (training and labels):
        log.info("Using the trained head, under the names of these labels.")
        return source, wanted
    if training:
        log.info("The checkpoint's head has other labels than the data, so a new one is trained.")
        return source.without(task.head), wanted
    if head.sorts_labels and not wanted:
        return source, [str(index) for index in range(size)]
    raise UserError(
        f"The head of {source.name} has {size} labels. Name them, in order, with `labels`."
    )


def _with_borrowed_weights(source: Source, head: Head, size: int) -> Source:
    if head.borrowed_scope is None or source.run.get("labels") or "job" in source.run:
        return source
    theirs = weight_names(head.borrowed_scope)
    if len(source.arrays.get(theirs[0], ())) != size:
        return source
    names = dict(zip(theirs, weight_names(head.scope), strict=True))
    return dataclasses.replace(
        source, arrays={names.get(n, n): x for n, x in source.arrays.items()}
    )
