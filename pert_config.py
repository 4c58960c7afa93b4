"""The model config, kept out of `modeling.py` so that reading one imports no ML framework."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

_ACTIVATIONS = ("gelu", "relu", "tanh", "linear")
# The keys are the values of `BertConfig.family`.
POOLER_ACTIVATIONS = {
    "bert": "tanh",
    "distilbert": "relu",
    "electra": "gelu",
    "roberta": "tanh",
    "xlm-roberta": "tanh",
    "camembert": "tanh",
}


def activation_name(name: str) -> str:
    if str(name).lower() not in _ACTIVATIONS:
        raise ValueError(f"hidden_act must be one of {', '.join(_ACTIVATIONS)}, not {name!r}")
    return name.lower()


@dataclasses.dataclass
class BertConfig:
    """The contents of a `bert_config.json`, with the defaults of Google's BERT code."""

    vocab_size: int
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 16
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    # "gelu" means the tanh approximation in Google's configs, and the erf form in Hugging Face's.
    gelu_approximate: bool = True
    family: str = "bert"
    embedding_size: int | None = None  # ELECTRA's embeddings may be narrower than `hidden_size`.

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.type is int and not (isinstance(value, int) and value > 0):
                raise ValueError(f"{field.name} must be a positive integer, not {value!r}")
            if field.type is float and not (isinstance(value, int | float) and 0 <= value < 1):
                raise ValueError(f"{field.name} must be at least 0 and below 1, not {value!r}")
        activation_name(self.hidden_act)
        if self.family not in POOLER_ACTIVATIONS:
            raise ValueError(f"family must be one of {', '.join(POOLER_ACTIVATIONS)}")
        if not (isinstance(self.embedding_width, int) and self.embedding_width > 0):
            raise ValueError(f"embedding_size cannot be {self.embedding_size!r}")

    @property
    def embedding_width(self) -> int:
        return self.embedding_size or self.hidden_size

    @property
    def has_segments(self) -> bool:
        """Whether the model has segment embeddings. DistilBERT separates a pair by [SEP] alone."""
        return self.family != "distilbert"

    def check_heads(self) -> None:
        """Checks that the attention heads divide `hidden_size` evenly.

        As in Google's BERT, this is checked when a model is built and not when the config is
        created, because a caller may create a config first and change its fields afterwards.
        """
        if self.hidden_size % self.num_attention_heads:
            raise ValueError("hidden_size must be a multiple of num_attention_heads")

    @classmethod
    def from_dict(cls, json_object: Mapping[str, Any]) -> "BertConfig":
        """Reads a Google or Hugging Face config, ignoring keys that are not fields here."""
        names = {field.name for field in dataclasses.fields(cls)}
        values = {name: value for name, value in json_object.items() if name in names}
        if "vocab_size" not in values:
            raise ValueError("vocab_size is missing")
        if "model_type" in json_object or "architectures" in json_object:
            # transformers reads `embedding_size` for ELECTRA, but not for the other families.
            if values.get("family") != "electra":
                values.pop("embedding_size", None)
            activation = values.get("hidden_act", "gelu")
            values["gelu_approximate"] = activation != "gelu"
            if activation in ("gelu_new", "gelu_fast", "gelu_pytorch_tanh"):
                values["hidden_act"] = "gelu"
        return cls(**values)

    @classmethod
    def from_json_file(cls, json_file: str) -> "BertConfig":
        opener = open
        if "://" in str(json_file):
            import tensorflow as tf

            opener = tf.io.gfile.GFile
        with opener(json_file, "rb") as file:
            return cls.from_dict(json.loads(file.read()))

    def to_dict(self) -> dict[str, Any]:
        values = dataclasses.asdict(self)
        # Omit these keys at their defaults, because Google's BERT configs do not have them.
        for name in ("family", "embedding_size"):
            if values[name] == getattr(BertConfig, name):
                del values[name]
        return values

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2, sort_keys=True) + "\n"


class LinearScope:
    """The prefix of each linear head's weight names. All but tagging's are BERT's own."""

    NEXT_SENTENCE = "cls/seq_relationship"
    CLASSIFICATION = ""
    SPAN = "cls/squad"
    TAGGING = "cls/tagging"
