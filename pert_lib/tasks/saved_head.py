"""The fine-tuning head that a checkpoint holds: which it is, and if it can be used."""

import dataclasses

from pert_lib.checkpoints import weights
from pert_lib.checkpoints.sources import Source
from pert_lib.messages import listing
from pert_lib.tasks import heads
from pert_lib.tasks.heads import HEADS


def name_in(source: Source) -> str | None:
    found = heads.among(source.arrays, source.run.get("problem_type"))
    return found.name if found else None


def task_of(source: Source) -> str | None:
    """The checkpoint's task, as a key of `catalog.TASKS`, or None if it has no fine-tuned head.

    Entities and word order share the tagging head, so the saved job name tells them apart.
    """
    if not (head := name_in(source)):
        return None
    return "word_order" if source.run.get("job") == "word_order" else HEADS[head].task


def size_in(source: Source, head: str) -> int:
    """How many outputs that head has."""
    return len(source.arrays[HEADS[head].sizing_weight])


def without(source: Source, head: str) -> Source:
    arrays = {name: x for name, x in source.arrays.items() if not HEADS[head].owns(name)}
    return dataclasses.replace(source, arrays=arrays)


def with_inherited(source: Source, head: str) -> Source:
    """Adds that head's weights, where the checkpoint has them from pre-training."""
    inherited = HEADS[head].inherited(source.arrays)
    return dataclasses.replace(source, arrays={**inherited, **source.arrays})


def foreign_weights(source: Source) -> list[str]:
    """The names of the weights that belong to layers which PERT does not have, such as a CRF."""
    others = weights.beyond_bert(source.arrays)
    return [name for name in others if not any(head.owns(name) for head in HEADS.values())]


def why_unusable(source: Source, head: str | None) -> str | None:
    """Says why the head would predict differently here than where it was trained, or gives None."""
    if not head:
        return None
    described, size = HEADS[head], size_in(source, head)
    problem = source.run.get("problem_type", described.problem_type)
    if foreign := foreign_weights(source):
        reason = f"has layers that PERT does not: {listing(foreign, 3)}"
    elif described.reads_pooler and "bert/pooler/dense/kernel" not in source.arrays:
        reason = "has no pooler, which its classifier needs"
    elif described.problem_type not in (None, problem) and size > 1:
        reason = f"has the problem_type {problem}, but this head is for {described.problem_type}"
    else:
        return None
    return f"{source.name} {reason}. Its answers would be wrong: fine-tune it here with `do_train`."
