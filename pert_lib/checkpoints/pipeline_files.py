"""Reads and writes transformers' files for a tokenizer that is not WordPiece."""

from collections.abc import Mapping
from typing import Any

import tokenizers

from pert_lib.checkpoints import families
from pert_lib.checkpoints.model_config import require_neutral
from pert_lib.messages import UserError
from pert_lib.text.pipeline_vocabulary import PipelineVocabulary, build_pipeline

_Json = dict[str, Any]
GENERAL_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")  # They run tokenizer.json.
_ROBERTA_CLASSES = tuple(x for family in families.ROBERTAS for x in family.tokenizer_classes)
NEUTRAL_CONFIG = {
    "tokenizer_class": GENERAL_CLASSES + _ROBERTA_CLASSES,
    "truncation_side": ("right",),
    "split_special_tokens": (False,),
    "auto_map": ({},),
}
_PLAIN_TOKEN = dict.fromkeys(("single_word", "lstrip", "rstrip", "special"), False)


def is_word_piece(stages: Mapping[str, Any]) -> bool:
    """Whether a `tokenizer.json` is for WordPiece. An old one does not name its model's type."""
    model = stages.get("model", {})
    is_other = "merges" in model or isinstance(model.get("vocab"), list)
    return model.get("type", "WordPiece") == "WordPiece" and not is_other


def vocabulary_of(
    stages: _Json, config: _Json, added: _Json, model: _Json, origin: str
) -> PipelineVocabulary:
    """Applies what transformers' other files say to the `stages` of a `tokenizer.json`.

    Those are the tokenizer's `config`, the ids in `added_tokens.json`, and the `model`'s config.
    """
    usual_class = families.of(model, origin).tokenizer_classes[0]
    if (config.get("tokenizer_class") or usual_class) in _ROBERTA_CLASSES:
        stages = _as_robertas_class(stages, config)
    entries = _added_tokens(stages, config, added, model.get("vocab_size"))
    pipeline = build_pipeline(stages | {"added_tokens": entries}, origin)
    for entry in entries:
        if pipeline.id_to_token(entry["id"]) != entry["content"]:
            raise UserError(
                f"The added token {entry['content']!r} has the id {entry['id']}, which does not "
                f"fit {origin}. Do the tokenizer's files belong together?"
            )
    vocabulary = PipelineVocabulary(pipeline, origin, config)
    # As in transformers, a special token is found in a text even if the file does not list it.
    listed = {entry["content"] for entry in entries}
    pipeline.add_special_tokens([x for x in vocabulary.roles.values() if x not in listed])
    names = config.get("model_input_names", ["token_type_ids"])
    if "token_type_ids" not in names and vocabulary.special.marks_segments:
        require_neutral(config, {"model_input_names": ()}, f"The tokenizer's config for {origin}")
    return vocabulary


def _as_robertas_class(stages: _Json, config: _Json) -> _Json:
    """RoBERTa's classes in transformers override the file's frame and its leading space."""
    before, after = stages.get("pre_tokenizer") or {}, stages.get("post_processor") or {}
    if before.get("type") != "ByteLevel":
        return stages
    space = {"add_prefix_space": config.get("add_prefix_space", before["add_prefix_space"])}
    if after.get("type") in ("BertProcessing", "RobertaProcessing"):
        after = {"trim_offsets": True} | after | {"type": "RobertaProcessing"} | space
    return stages | {"pre_tokenizer": before | space, "post_processor": after or None}


def _added_tokens(stages: _Json, config: _Json, added: _Json, rows: int | None) -> list[_Json]:
    """Gathers the added tokens. Entries in transformers' newer layouts override older ones."""
    entries = [
        *({"content": token, "id": token_id} for token, token_id in added.items()),
        *stages.get("added_tokens", ()),
        *({**x, "id": int(index)} for index, x in config.get("added_tokens_decoder", {}).items()),
    ]
    by_id = {x["id"]: _PLAIN_TOKEN | {"normalized": not x.get("special")} | x for x in entries}
    # transformers gives CamemBERT a special token for which the model has no embedding.
    return [x for i, x in sorted(by_id.items()) if not (rows and i >= rows and x["special"])]


def config_for(vocabulary: PipelineVocabulary) -> _Json:
    """The entries of a `tokenizer_config.json` under which transformers gives our ids."""
    special, pipeline = vocabulary.special, vocabulary.pipeline
    cls, sep = vocabulary.tokens[special.cls], vocabulary.tokens[special.sep]
    config: _Json = {
        "tokenizer_class": GENERAL_CLASSES[0],
        **{"bos_token": cls, "cls_token": cls, "eos_token": sep, "sep_token": sep},
        **vocabulary.roles,
    }
    # RoBERTa's own class lets a user ask for `add_prefix_space`, as tagging words needs. But it
    # builds its stages anew, so it serves only if they are the usual ones.
    if (
        isinstance(pipeline.model, tokenizers.models.BPE)
        and pipeline.normalizer is None
        and isinstance(pipeline.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel)
        and isinstance(pipeline.post_processor, tokenizers.processors.RobertaProcessing)
    ):
        config["tokenizer_class"] = families.ROBERTA.tokenizer_classes[0]
        config["add_prefix_space"] = pipeline.pre_tokenizer.add_prefix_space
    return config
