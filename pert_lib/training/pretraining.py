"""Where release 0.1 had `pert_lib.jobs.pretraining`."""

from pert_lib.jobs.pretraining import Pretraining, StallWatch, build_objective

__all__ = ["Pretraining", "StallWatch", "build_objective"]
