"""Where release 0.1 had `pert_lib.models.task_model`."""

from pert_lib.models.task_model import TaskModel

__all__ = ["TaskModel"]
