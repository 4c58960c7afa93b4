"""An export for transformers and the Hugging Face hub."""

import dataclasses
from typing import Any

import safetensors.numpy

from modeling import BertConfig
from pert_config import LinearScope
from pert_lib import files
from pert_lib.checkpoints import (
    families,
    huggingface,
    mean_pooling,
    sentence_embedding,
    tokenizer_files,
)
from pert_lib.checkpoints.weights import linear_names
from pert_lib.jobs.export import model_card
from pert_lib.jobs.export.contents import Contents
from pert_lib.messages import log
from pert_lib.tasks import heads, sizes

_NEXT_SENTENCE = linear_names(LinearScope.NEXT_SENTENCE)[1]


def write(contents: Contents, folder: str) -> None:
    family = families.FAMILIES[contents.config.family]
    arrays, shape = mean_pooling.as_extra_layer(contents.arrays, contents.config)
    files.write_json(files.join(folder, "config.json"), _config(contents, shape, family))
    files.write(files.join(folder, "README.md"), model_card.text(contents, family))
    fills_masks = "cls/predictions/output_bias" in arrays
    # An encoder without a task head may later be fine-tuned on longer texts, so its tokenizer gets
    # the model's full length.
    length = contents.max_seq_length if contents.head else contents.config.max_position_embeddings
    tokenizer_files.write(
        contents.vocabulary, contents.config, length, folder, fills_masks, contents.truncation_side
    )
    if contents.head and contents.head.reads_pooler and _reads_an_excerpt(contents):
        log.warning(
            "This model reads only %d tokens of a text. In transformers, pass truncation=True to "
            "its tokenizer or pipeline, or its answers for longer texts will be wrong.",
            length,
        )
    if contents.pooling and not contents.head:
        pooling = dataclasses.replace(contents.pooling, max_seq_length=contents.max_seq_length)
        splits = tokenizer_files.splits_special_tokens(contents.vocabulary)
        sentence_embedding.write(pooling, contents.config.hidden_size, folder, splits)
    is_pooled = contents.head.reads_pooler if contents.head else _NEXT_SENTENCE in arrays
    if not (family.has_pooler or is_pooled):
        arrays = {name: x for name, x in arrays.items() if not name.startswith("bert/pooler/")}
    first_position = family.first_position(contents.vocabulary.special.padding)
    arrays = huggingface.with_positions_from(arrays, 0, first_position)
    weights = safetensors.numpy.save(huggingface.to_pytorch(arrays, family), {"format": "pt"})
    files.write(files.join(folder, "model.safetensors"), weights)


def _reads_an_excerpt(contents: Contents) -> bool:
    """Whether a classifier reads so little of a text that its users would not expect it."""
    if contents.long_texts != "head":
        return contents.long_texts == "tail"
    # BERT's recipe always keeps the head, and ours only where that end was picked.
    return "chosen" in contents.source.run or contents.max_seq_length < sizes.USUAL_LENGTH


def _config(contents: Contents, shape: BertConfig, family: families.Family) -> dict[str, Any]:
    config, head = shape.to_dict(), contents.head
    if config.pop("gelu_approximate") and config["hidden_act"] == "gelu":
        config["hidden_act"] = "gelu_new"
    config.pop("family", None)
    padding = contents.vocabulary.special.padding
    config["max_position_embeddings"] += family.first_position(padding)
    if "embedding_size" in family.defaults:
        config["embedding_size"] = contents.config.embedding_width
    config = {family.settings.get(name, name): x for name, x in config.items()}
    config |= {"model_type": family.model_type, "pert_run": contents.run}
    config["architectures"] = [family.their_class(contents.architecture)]
    config["pad_token_id"] = padding
    if head and not head.fixed_size:
        size = len(contents.arrays[head.sizing_weight])
        labels = contents.labels or [f"LABEL_{i}" for i in range(size)]
        config["id2label"] = dict(enumerate(labels))
        config["label2id"] = {label: index for index, label in enumerate(labels)}
        # A reranker is loaded as a classifier with one output and no problem_type. That output is a
        # score and not a choice among labels, so export it with no problem_type too.
        is_bare_score = size == 1 and head is heads.among(contents.arrays, None)
        if size == 1:  # Otherwise sentence-transformers' CrossEncoder applies a sigmoid.
            config["sbert_ce_default_activation_function"] = "torch.nn.modules.linear.Identity"
        if head.problem_type and not is_bare_score:
            config["problem_type"] = head.problem_type
    return config
