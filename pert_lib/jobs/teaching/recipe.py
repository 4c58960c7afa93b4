"""Chooses how long a student trains, and on how much of each kind of example."""

import math
from typing import NamedTuple

from pert_config import BertConfig
from pert_lib.tasks.settings import TaskSettings
from pert_lib.tasks.task import TrainingDefaults

_TINY_WIDTH, _USUAL_BATCH, _MOST_EPOCHS = 128, 32, 20
# A narrow model's step is mostly the update of its embeddings, so a larger batch costs little more.
# A short run needs the updates more than the time.
_LARGE_BATCH, _WIDEST_WITH_LARGE_BATCH, _FEWEST_LARGE_BATCHES = 64, 256, 500
_LEAST_LABELLED_SHARE = 0.1


class ExamplesRead(NamedTuple):
    """How many examples of each kind a student reads in its whole run, repeats included."""

    labelled: float
    taught: float

    @property
    def labelled_share(self) -> float:
        return self.labelled / sum(self)


def examples_to_read(
    labelled: int, taught: int, own: TrainingDefaults, of_teaching: TrainingDefaults, width: int
) -> ExamplesRead:
    """`own` are the task's defaults without a teacher, and `width` is the student's."""
    per_step = _USUAL_BATCH * min(_TINY_WIDTH / width, 1) ** 0.5  # A wider model learns sooner.
    from_taught = min(of_teaching.fewest_steps * per_step, _MOST_EPOCHS * taught)
    from_taught = max(from_taught, of_teaching.epochs * taught)
    # With little unlabelled text, the labelled rows fill the run up to its usual length.
    from_labelled = min(own.fewest_steps * per_step - from_taught, _MOST_EPOCHS * labelled)
    least = from_taught * _LEAST_LABELLED_SHARE / (1 - _LEAST_LABELLED_SHARE)
    return ExamplesRead(max(from_labelled, own.epochs * labelled, least), from_taught)


def chosen(
    settings: TaskSettings, config: BertConfig, read: ExamplesRead, epoch_size: int, replicas: int
) -> TaskSettings:
    """Chooses the batch size and the steps. An epoch has the labelled rows and the taught ones."""
    if settings.recipe == "chosen":
        is_narrow = config.hidden_size <= _WIDEST_WITH_LARGE_BATCH
        if is_narrow and sum(read) >= _FEWEST_LARGE_BATCHES * _LARGE_BATCH:
            parts = replicas * settings.gradient_accumulation_steps
            size = math.ceil(_LARGE_BATCH / parts) * parts
            settings = settings.choosing({"train_batch_size": size})
        if not settings.is_decided("num_train_epochs"):
            steps = math.ceil(sum(read) / settings.train_batch_size)
            return settings.choosing({"num_train_steps": steps})
    return settings.choosing({"num_train_steps": settings.steps_for(epoch_size)})
