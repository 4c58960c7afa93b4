"""Rebuilds a trained model, for the scripts, API and exports."""

from typing import Any

import modeling
from pert_lib.checkpoints import loading, mean_pooling
from pert_lib.checkpoints.sources import Source
from pert_lib.tasks import saved_head
from pert_lib.tasks.model import TaskModel


def restore(source: Source, config: modeling.BertConfig, dtype: str = "float32") -> Any:
    """The source's `TaskModel` or, if it has no fine-tuned head, its bare encoder."""
    if head := saved_head.name_in(source):
        size, pools_mean = saved_head.size_in(source, head), mean_pooling.is_in(source.arrays)
        network = TaskModel(config, head, size, dtype=dtype, pools_mean=pools_mean)
    else:
        network = modeling.BertModel(config, dtype=dtype)
    loading.assign(source, network)
    return network
