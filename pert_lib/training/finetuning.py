"""Where release 0.1 had `pert_lib.jobs.finetuning`."""

from pert_lib.jobs.finetuning import Data, Finetuning, run

__all__ = ["Data", "Finetuning", "run"]
