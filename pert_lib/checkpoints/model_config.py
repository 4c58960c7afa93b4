"""Reads a model's config, and refuses or warns about any setting that PERT would not follow."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from pert_config import BertConfig
from pert_lib import configs, files
from pert_lib.checkpoints import families
from pert_lib.messages import UserError, listing, log

# Settings of transformers that change a model's outputs, and the values at which they do not.
_NEUTRAL: Mapping[str, Sequence[object]] = {
    "position_embedding_type": ("absolute",),
    "is_decoder": (False,),
    "is_causal": (False,),
    "add_cross_attention": (False,),
    "pruned_heads": ({},),
    "auto_map": ({},),
    "quantization_config": (),
}
# A model still runs without these. Any other setting that PERT cannot follow describes the weights
# or the vocabulary, so removing it would only lead to another refusal, or to nonsense.
_DISPENSABLE = (
    "is_decoder", "is_causal", "do_basic_tokenize", "never_split", "truncation_side",
    "model_input_names", "split_special_tokens", "single_word",
)  # fmt: skip
_SHAPE = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
_KNOWN = {field.name for field in dataclasses.fields(BertConfig)} | set(_NEUTRAL)
# Prefixes of keys that are ignored without a warning. Google's configs have the first two, although
# Google's code never reads them.
_IGNORED_PREFIXES = ("directionality", "pooler_", "model_type", "architectures", "_")


def require_neutral(
    values: Mapping[str, Any], neutral: Mapping[str, Sequence[object]], path: str
) -> None:
    """Refuses any setting whose value is neither null nor one of those listed in `neutral`."""
    for name, allowed in neutral.items():
        if values.get(name) not in (None, *allowed):
            advice = " or, to accept the difference, remove the setting from a local copy"
            raise UserError(
                f"{path} sets {name} to {str(values[name])[:80]}, which PERT cannot follow: its "
                "outputs would differ from the model's own. Use another model"
                f"{advice if name in _DISPENSABLE else ''}."
            )


def first_position(values: Mapping[str, Any], path: str | None) -> int:
    """The `Family.first_position` of the model that a config of transformers describes."""
    family = families.of(values, path)
    if not family.offsets_positions:
        return 0
    padding_id = family.berts_settings(values)["pad_token_id"]
    if not isinstance(padding_id, int) or padding_id < 0:
        raise UserError(f"{path}: pad_token_id must be a token's id, not {padding_id!r}.")
    return family.first_position(padding_id)


def read(path: str, vocab_size: int | None = None, is_huggingface: bool = False) -> BertConfig:
    """Reads a config file. `vocab_size` is used only if the file does not give one."""
    values = files.read_json_object(configs.model_file(path))
    if vocab_size:
        values.setdefault("vocab_size", vocab_size)
    if is_huggingface and "gelu_approximate" not in values:
        values.setdefault("model_type", "bert")
    family = families.of(values, path)
    require_neutral(values, _NEUTRAL, path)
    if family in families.ROBERTAS:  # Their token head has this activation, whatever the config.
        require_neutral(values, {"hidden_act": ("gelu",)}, path)
    unused_positions = first_position(values, path)
    if is_huggingface := "model_type" in values:
        values = family.berts_settings(values) | {"family": family.model_type}
    unknown = [key for key in values if key not in _KNOWN and not key.startswith(_IGNORED_PREFIXES)]
    absent = [key for key in _SHAPE if key not in values]
    # transformers saves dozens of keys that BERT does not use, but always saves the model's
    # dimensions. So unknown keys in its configs get a warning only if a dimension is missing too.
    if unknown and (absent or not is_huggingface):
        defaults = listing(f"{key} is {getattr(BertConfig, key)}" for key in absent)
        log.warning(
            "%s: ignoring %s, which BERT's config does not have.%s",
            path, listing(map(repr, unknown)), f" By default, {defaults}." * bool(absent),
        )  # fmt: skip
    if not isinstance(values.get("gelu_approximate", True), bool):
        raise UserError(f"{path}: gelu_approximate must be true or false, without quotes.")
    try:
        config = BertConfig.from_dict(values)
        positions = config.max_position_embeddings - unused_positions
        config = dataclasses.replace(config, max_position_embeddings=positions)
        config.check_heads()
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from None
    if values.get("classifier_dropout") not in (None, config.hidden_dropout_prob):
        log.warning("%s: in training, hidden_dropout_prob stands in for classifier_dropout.", path)
    return config
