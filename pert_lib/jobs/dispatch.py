"""Runs the job that matches the type of its settings. A job is imported only if it is run."""

from pert_lib.settings.base import Settings
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.settings.records import RecordSettings
from pert_lib.tasks.settings import TaskSettings


def run(settings: Settings) -> object:
    match settings:
        case RecordSettings():
            from pert_lib.jobs import make_records

            return make_records.run(settings)
        case PretrainingSettings():
            from pert_lib.jobs.pretraining import driver as pretraining

            return pretraining.run(settings)
        case TaskSettings() if settings.teacher and settings.do_train:
            from pert_lib.jobs.teaching import driver as teaching

            return teaching.run(settings)
        case TaskSettings():
            from pert_lib.jobs.finetuning import driver as finetuning

            return finetuning.run(settings)
    raise TypeError(f"No job takes {type(settings).__name__}.")
