"""An export for transformers and the Hugging Face hub."""

from typing import Any

import safetensors.numpy

from pert_lib import files
from pert_lib.checkpoints import huggingface, tokenizer_files
from pert_lib.jobs.export import model_card
from pert_lib.jobs.export.contents import Contents
from pert_lib.tasks import heads


def write(contents: Contents, folder: str) -> None:
    config = _config(contents)
    files.write_json(files.join(folder, "config.json"), config)
    files.write(
        files.join(folder, "README.md"), model_card.text(contents, *config["architectures"])
    )
    tokenizer_files.write(contents.vocabulary, contents.config.max_position_embeddings, folder)
    weights = safetensors.numpy.save(huggingface.to_pytorch(contents.arrays), {"format": "pt"})
    files.write(files.join(folder, "model.safetensors"), weights)


def _config(contents: Contents) -> dict[str, Any]:
    config, head = contents.config.to_dict(), contents.head
    if config.pop("gelu_approximate") and config["hidden_act"] == "gelu":
        config["hidden_act"] = "gelu_new"
    architecture = head.architecture if head else "BertModel"
    config |= {"model_type": "bert", "architectures": [architecture], "pert_run": contents.run}
    config["pad_token_id"] = contents.vocabulary.tokenizer.vocab.get("[PAD]", 0)
    if head and not head.fixed_size:
        size = len(contents.arrays[head.sizing_weight])
        labels = contents.labels or [f"LABEL_{i}" for i in range(size)]
        config["id2label"] = dict(enumerate(labels))
        config["label2id"] = {label: index for index, label in enumerate(labels)}
        # A reranker's one score is no choice among labels, and came with no problem_type.
        is_bare_score = size == 1 and head is heads.among(contents.arrays, None)
        if head.problem_type and not is_bare_score:
            config["problem_type"] = head.problem_type
    return config
