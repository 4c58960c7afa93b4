"""The base class of each task's settings, which build the task that they describe."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar, Self

from pert_lib import fields
from pert_lib.settings.finetuning import FinetuningSettings

if TYPE_CHECKING:
    from pert_lib.tasks.task import Task


@dataclasses.dataclass(frozen=True)
class TaskSettings(FinetuningSettings):
    TASK: ClassVar[str]  # The task's name in the Python API.

    def make_task(self) -> "Task":
        """A subclass imports its task only here, so that reading flags stays instant."""
        raise NotImplementedError

    @property
    def named_labels(self) -> list[str]:
        """The user's `labels`. Empty if none are given, or if the task has no such setting."""
        return fields.comma_list(getattr(self, "labels", None))

    def with_implied(self) -> Self:
        """Adds what the user's flags imply.

        `predict_file` turns on `do_predict`, unless the file is there to be scored, or the command
        is for the original BERT. `eval_file` turns on `do_eval` if there is nothing else to do.
        """
        is_scored = self.eval_splits or self.predict_file == self.eval_file
        if self.predict_file and not (is_scored or self.is_berts_command):
            return self.choosing({"do_predict": True})
        if self.eval_file and not (self.do_train or self.do_predict or self.eval_splits):
            return self.choosing({"do_eval": True})
        return self
