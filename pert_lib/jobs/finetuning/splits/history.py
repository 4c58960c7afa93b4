"""What a model's earlier training means for the splits of this job."""

import dataclasses

from pert_lib.checkpoints import trained_texts
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.checkpoints.sources import Source
from pert_lib.tasks import saved_head
from pert_lib.tasks.heads import HEADS
from pert_lib.tasks.task import Task


@dataclasses.dataclass(frozen=True)
class History:
    """What is known of a model's earlier fine-tuning. The defaults mean that it had none."""

    # The manifest of the run that this job resumes or evaluates, whose dev set must be rebuilt.
    run: Manifest = dataclasses.field(default_factory=Manifest)
    trained_texts: frozenset[int] = frozenset()  # The key of each text that the model has seen.
    checkpoint: str = ""
    # The keys of the texts of `run` that were neither set aside nor, under `max_train_examples`,
    # trained on.
    unsampled_texts: frozenset[int] = frozenset()
    # Whether the model was fine-tuned for this task on texts that `trained_texts` lacks.
    has_unlisted_texts: bool = False

    @classmethod
    def of(cls, task: Task, source: Source | None, is_continued: bool) -> "History":
        """The history of the checkpoint `source`.

        If it only initialises a new run (`is_continued` is False), its manifest is ignored, but the
        texts that it was trained on still count as seen.
        """
        if not source:
            return cls()
        run = source.run if is_continued else Manifest()
        if not _is_fine_tuned_for(task, source):
            return cls(run, checkpoint=source.name)
        keys = trained_texts.read(source.name, source.run)
        seen = len(keys) - source.run.get("unsampled_texts", 0)
        return cls(
            run,
            frozenset(keys[:seen]),
            source.name,
            frozenset(keys[seen:] if is_continued else ()),
            source.run.get("has_unlisted_texts", not keys),
        )

    @property
    def lists_no_texts(self) -> bool:
        """Whether the run is from release 0.2 or earlier, which saved no list of trained texts.

        Those releases also chose the dev set by other rules, which released.py reproduces.
        """
        return bool(self.run) and "trained_texts" not in self.run


def _is_fine_tuned_for(task: Task, source: Source) -> bool:
    if "job" in source.run:
        return source.run["job"] == task.job
    return saved_head.task_of(source) == HEADS[task.head].task
