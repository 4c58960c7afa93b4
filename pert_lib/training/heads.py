"""Where release 0.1 had `pert_lib.jobs.head_choice`."""

from pert_lib.jobs.head_choice import choose_weights_and_labels as settle
from pert_lib.jobs.head_choice import restore, saved_labels

__all__ = ["restore", "saved_labels", "settle"]
