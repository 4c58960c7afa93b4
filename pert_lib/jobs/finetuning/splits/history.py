"""What a model's earlier training means for the splits of this job."""

import dataclasses

from pert_lib.checkpoints import trained_texts
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.checkpoints.sources import Source
from pert_lib.tasks.task import Task


@dataclasses.dataclass(frozen=True)
class History:
    """The default is that of a model which was never fine-tuned."""

    # That of the run which this job uses or resumes, whose dev set must be found again.
    run: Manifest = dataclasses.field(default_factory=Manifest)
    trained_texts: frozenset[int] = frozenset()  # The key of each text that the model has seen.
    checkpoint: str = ""

    @classmethod
    def of(cls, task: Task, source: Source | None, is_continued: bool) -> "History":
        """A `source` that is not continued only gives a new run its first weights."""
        if not source:
            return cls()
        is_of_task = source.run.get("job") == task.job
        texts = trained_texts.read(source.name, source.run) if is_of_task else frozenset[int]()
        return cls(source.run if is_continued else Manifest(), texts, source.name)

    @property
    def lists_no_texts(self) -> bool:
        """Releases up to 0.2 listed none, and set other rows aside. See `released`."""
        return bool(self.run) and "trained_texts" not in self.run
