"""What the settings of every task do: they build their task."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar, Self

from pert_lib import fields
from pert_lib.settings.finetuning import FinetuningSettings

if TYPE_CHECKING:
    from pert_lib.tasks.task import Task


@dataclasses.dataclass(frozen=True)
class TaskSettings(FinetuningSettings):
    TASK: ClassVar[str]  # Its name in the Python API.

    def make_task(self) -> "Task":
        """A subclass imports its task only here, so that reading flags stays instant."""
        raise NotImplementedError

    @property
    def named_labels(self) -> list[str]:
        """Those that the user listed, in a task that has a setting for them."""
        return fields.comma_list(getattr(self, "labels", None))

    def with_implied(self) -> Self:
        """Adds what the user's flags imply: a file to predict is predicted."""
        is_scored = self.eval_splits or self.predict_file == self.eval_file
        if self.predict_file and not (is_scored or self.is_berts_command):
            return self.choosing({"do_predict": True})
        return self
