"""Reads what a model was trained with, by one rule for the scripts, the API and the exports.

A task's own settings are its `TaskState`.
"""

import re
from collections.abc import Sequence
from typing import Any

import modeling
from pert_lib.checkpoints import loading, resolution
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.checkpoints.sentence_embedding import Recipe
from pert_lib.checkpoints.sources import Source
from pert_lib.messages import listing, log
from pert_lib.tasks.head import Head
from pert_lib.tasks.heads import HEADS
from pert_lib.tasks.model import TaskModel


def restore(source: Source, config: modeling.BertConfig) -> Any:
    """The source's `TaskModel` or, if it has no fine-tuned head, its bare encoder."""
    network = (
        TaskModel(config, source.head, source.classes_in(source.head))
        if source.head
        else modeling.BertModel(config)
    )
    loading.assign(source, network)
    return network


def task_of(source: Source) -> str | None:
    """As the API names it. Entities and word order share a head."""
    if not source.head:
        return None
    return "word_order" if source.run.get("job") == "word_order" else HEADS[source.head].task


def head_mismatch(source: Source, head: str | None) -> str | None:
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


def text_length(
    asked: int | None, run: Manifest, head: str | None, config: modeling.BertConfig
) -> int:
    """That which is `asked` for, or else that of its training, or else its head's usual one."""
    usual = run.get("max_seq_length", (HEADS[head] if head else Head).default_length)
    return resolution.usable_length(asked, usual, config)


def embedding_length(asked: int | None, recipe: Recipe, config: modeling.BertConfig) -> int:
    usual = recipe.max_seq_length or config.max_position_embeddings
    return resolution.usable_length(asked, usual, config)
