"""Decides whether a checkpoint's fine-tuned head is kept, and what its labels are."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from pert_lib.checkpoints.sources import Source
from pert_lib.checkpoints.weights import linear_names
from pert_lib.messages import UserError, listing, log
from pert_lib.tasks import saved_head
from pert_lib.tasks.head import Head
from pert_lib.tasks.heads import HEADS
from pert_lib.tasks.task import Task


def choose(
    task: Task, source: Source | None, named: Sequence[str], examples: Sequence[Any], training: bool
) -> tuple[Source | None, Sequence[str]]:
    """Returns the weights to load and the labels. `named` is the user's `labels` setting."""
    if len(set(named)) != len(named):
        raise UserError("`labels` names a label twice.")
    head = HEADS[task.head]
    wanted = named or (task.labels_in(examples) if examples else task.fixed_labels)
    source = source and saved_head.with_inherited(source, task.head)
    if source and named:
        source = _with_borrowed_weights(source, head, len(named))
    if not source or head.sizing_weight not in source.arrays:
        if training or not source:
            return source, wanted
        others = listing(saved_head.foreign_weights(source), 3)
        raise UserError(
            f"{source.name} has no trained {task.head} head: it has not learnt this task, so its "
            "predictions would be random. "
            + f"PERT has no such layers as its {others}. " * bool(others)
            + "Pass `do_train`, or a fine-tuned model as `init_checkpoint`."
        )
    if not training and (reason := saved_head.why_unusable(source, task.head)):
        raise UserError(reason)
    if head.fixed_size:
        return source, ()

    size = saved_head.size_in(source, task.head)
    labels = source.labels(size)
    is_ordered = named or head.sorts_labels
    if labels and (not named or sorted(named) == sorted(labels)):
        if not training or task.can_reuse_head(labels, wanted):
            log.debug("Using the trained head, with its labels.")
            return source, labels
    elif len(wanted) == size and is_ordered and not (training and labels):
        log.info("Using the trained head, under the names of these labels.")
        return source, wanted
    if training:
        log.info("The checkpoint's head has other labels than the data, so a new one is trained.")
        return saved_head.without(source, task.head), wanted
    if head.sorts_labels and not wanted:
        return source, [str(index) for index in range(size)]
    raise UserError(
        f"The head of {source.name} has {size} labels. Name them, in order, with `labels`."
    )


def _with_borrowed_weights(source: Source, head: Head, size: int) -> Source:
    if head.fallback_scope is None or source.run.get("labels") or "job" in source.run:
        return source
    theirs = linear_names(head.fallback_scope)
    if len(source.arrays.get(theirs[0], ())) != size:
        return source
    names = dict(zip(theirs, linear_names(head.scope), strict=True))
    return dataclasses.replace(
        source, arrays={names.get(n, n): x for n, x in source.arrays.items()}
    )
