"""Where release 0.1 had the objectives of `pert_lib.models`."""

from pert_lib.models.masked_lm import MaskedLM
from pert_lib.models.objective import Batch, Objective, loss_and_accuracy
from pert_lib.models.perlm import PerLM

__all__ = ["Batch", "MaskedLM", "Objective", "PerLM", "loss_and_accuracy"]
