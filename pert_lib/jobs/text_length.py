"""The length at which a trained model reads raw text, in the API and in an export."""

import modeling
from pert_lib.checkpoints import resolution, sources
from pert_lib.checkpoints.sentence_embedding import Recipe
from pert_lib.tasks.span import ReadingComprehension
from pert_lib.tasks.task import Task


def of(source: sources.Source, config: modeling.BertConfig, asked: int | None) -> int:
    """That which is `asked` for, or else that of its training, or else its task's usual one."""
    task = ReadingComprehension if source.head == ReadingComprehension.head else Task
    usual = source.run.get("max_seq_length", task.default_length)
    return resolution.usable_length(asked, usual, config)


def of_recipe(recipe: Recipe, config: modeling.BertConfig, asked: int | None) -> int:
    usual = recipe.max_seq_length or config.max_position_embeddings
    return resolution.usable_length(asked, usual, config)
