"""What a model's earlier training means for the splits of this job."""

import dataclasses

from pert_lib.checkpoints import trained_texts
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.checkpoints.sources import Source
from pert_lib.tasks.task import Task


@dataclasses.dataclass(frozen=True)
class History:
    """What is known of a model's earlier fine-tuning. The defaults mean that it had none."""

    # The manifest of the run that this job resumes or evaluates, whose dev set must be rebuilt.
    run: Manifest = dataclasses.field(default_factory=Manifest)
    trained_texts: frozenset[int] = frozenset()  # The key of each text that the model has seen.
    checkpoint: str = ""

    @classmethod
    def of(cls, task: Task, source: Source | None, is_continued: bool) -> "History":
        """The history of the checkpoint `source`.

        If it only initialises a new run (`is_continued` is False), its manifest is ignored, but the
        texts that it was trained on still count as seen.
        """
        if not source:
            return cls()
        is_of_task = source.run.get("job") == task.job
        texts = trained_texts.read(source.name, source.run) if is_of_task else frozenset[int]()
        return cls(source.run if is_continued else Manifest(), texts, source.name)

    @property
    def lists_no_texts(self) -> bool:
        """Whether the run is from release 0.2 or earlier, which saved no list of trained texts.

        Those releases also chose the dev set by other rules, which released.py reproduces.
        """
        return bool(self.run) and "trained_texts" not in self.run
