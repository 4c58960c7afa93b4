"""The Python API: train a model or load one, then give it raw strings.

model = api.finetune("classification", "reviews.csv", init_checkpoint=MODEL, output_dir="out")
model = api.load("out")
model.classify(["a fine film", "a waste of two hours"])
"""

import sys

from pert_lib.api.model import Model, load
from pert_lib.api.training import compare, finetune, pretrain
from pert_lib.messages import UserError

if sys.modules.get("keras"):  # Register our layers, so that Keras can load a model that holds them.
    import modeling  # noqa: F401
    from pert_lib.jobs import preprocessor  # noqa: F401

__all__ = ["Model", "UserError", "compare", "finetune", "load", "pretrain"]
