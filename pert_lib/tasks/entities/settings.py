"""The settings of `run_ner.py`, and the task that they describe."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar

from pert_lib.fields import setting
from pert_lib.tasks.settings import TaskSettings

if TYPE_CHECKING:
    from pert_lib.tasks.entities.task import Entities


@dataclasses.dataclass(frozen=True)
class EntitySettings(TaskSettings):
    SCRIPT: ClassVar = "run_ner"
    TASK: ClassVar = "entities"

    labels: str | None = setting(
        None, "The tags in order, with commas; they name a file's numbers. Default: the data's."
    )
    predict_format: str = setting(
        "auto",
        "A word per line, or a sentence per line. auto also reads JSON and tables.",
        choices=("auto", "columns", "text"),
    )
    text_column: str | None = setting(None, "The text's key in JSON, or its column in a table.")

    def make_task(self) -> "Entities":
        from pert_lib.tasks.entities.task import Entities

        return Entities(self.predict_format, self.named_labels, self.text_column)
