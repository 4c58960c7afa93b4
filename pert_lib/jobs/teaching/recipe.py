"""Chooses how long and how fast a student learns. docs/teaching.md gives the reasons."""

import math
from typing import NamedTuple

from pert_config import BertConfig
from pert_lib.tasks.settings import TaskSettings
from pert_lib.tasks.task import TrainingDefaults

_TINY_WIDTH, _USUAL_BATCH = 128, 32
# A narrow model's step is mostly the update of its embeddings, so a larger batch costs little more.
_WIDEST_WITH_LARGE_BATCH, _LARGE_BATCH = 256, 64
_MOST_EPOCHS = 20
_LEAST_LABELLED_SHARE = 0.1


class Diet(NamedTuple):
    """How many examples of each kind a student reads in its whole run, repeats included."""

    labelled: float
    taught: float

    @property
    def labelled_share(self) -> float:
        return self.labelled / sum(self)


def diet(
    labelled: int, taught: int, own: TrainingDefaults, of_teaching: TrainingDefaults, width: int
) -> Diet:
    """`own` are the task's defaults, which the `labelled` rows get at least."""
    fewest = of_teaching.fewest_steps * _USUAL_BATCH * min(_TINY_WIDTH / width, 1) ** 0.5
    from_taught = max(of_teaching.epochs * taught, min(fewest, _MOST_EPOCHS * taught))
    # With little unlabelled text, the labelled rows must still get a run of the usual length.
    usual = own.fewest_steps * _USUAL_BATCH * min(_TINY_WIDTH / width, 1) ** 0.5
    from_labelled = max(own.epochs * labelled, min(usual - from_taught, _MOST_EPOCHS * labelled))
    least = from_taught * _LEAST_LABELLED_SHARE / (1 - _LEAST_LABELLED_SHARE)
    return Diet(max(from_labelled, least), from_taught)


def chosen(
    settings: TaskSettings, config: BertConfig, diet: Diet, epoch_size: int, replicas: int
) -> TaskSettings:
    """Chooses the batch size and the steps. An epoch has the labelled rows and the taught ones."""
    if settings.recipe == "chosen":
        size = _LARGE_BATCH if config.hidden_size <= _WIDEST_WITH_LARGE_BATCH else None
        if size and sum(diet) / size >= 500:
            parts = replicas * settings.gradient_accumulation_steps
            settings = settings.choosing({"train_batch_size": math.ceil(size / parts) * parts})
        if not settings.is_decided("num_train_epochs"):
            steps = math.ceil(sum(diet) / settings.train_batch_size)
            return settings.choosing({"num_train_steps": steps})
    return settings.choosing({"num_train_steps": settings.steps_for(epoch_size)})
