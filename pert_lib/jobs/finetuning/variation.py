"""The points at which another job, such as teaching, changes how fine-tuning is prepared."""

from pert_config import BertConfig
from pert_lib.checkpoints.description import Description
from pert_lib.jobs.finetuning.splits import Splits, read_splits
from pert_lib.jobs.finetuning.splits.history import History
from pert_lib.jobs.finetuning.task_data import EncodedData
from pert_lib.tasks.settings import TaskSettings
from pert_lib.tasks.task import Task
from pert_lib.training import backends
from pert_lib.training.interface import Devices


class Variation:
    """`prepare` calls these methods in order. As they stand here, they give plain fine-tuning."""

    owner = ""  # Whose rows they are, in the log, if a job trains several models.

    def connect(self, settings: TaskSettings) -> Devices:
        return backends.connect(settings)

    def read_splits(self, task: Task, settings: TaskSettings, history: History) -> Splits:
        return read_splits(task, settings, history)

    def choose(self, settings: TaskSettings, data: EncodedData, config: BertConfig) -> TaskSettings:
        """Makes choices before the usual recipe, which then keeps them."""
        return settings

    def describe(self, description: Description) -> Description:
        """What a training run saves, and what its resumption is checked against."""
        return description
