"""Rebuilds a trained model and finds its sequence length, for the scripts, API and exports."""

from typing import Any

import modeling
from pert_lib.checkpoints import loading, mean_pooling, resolution
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.checkpoints.sources import Source
from pert_lib.pooling import Pooling
from pert_lib.tasks import saved_head
from pert_lib.tasks.head import Head
from pert_lib.tasks.heads import HEADS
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


def text_length(
    asked: int | None, run: Manifest, head: str | None, config: modeling.BertConfig
) -> int:
    """The sequence length: `asked`, or else the length used in training, or the head's default."""
    usual = run.get("max_seq_length", (HEADS[head] if head else Head).default_length)
    return resolution.usable_length(asked, usual, config)


def embedding_length(asked: int | None, pooling: Pooling, config: modeling.BertConfig) -> int:
    usual = pooling.max_seq_length or config.max_position_embeddings
    return resolution.usable_length(asked, usual, config)
