"""A model's shape, apart from `modeling.py` so that reading one imports no framework."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

_ACTIVATIONS = ("gelu", "relu", "tanh", "linear")
POOLER_ACTIVATIONS = {"bert": "tanh", "distilbert": "relu", "electra": "gelu"}  # By family.


def activation_name(name: str) -> str:
    if str(name).lower() not in _ACTIVATIONS:
        raise ValueError(f"hidden_act must be one of {', '.join(_ACTIVATIONS)}, not {name!r}")
    return name.lower()


@dataclasses.dataclass
class BertConfig:
    """The contents of a `bert_config.json`, with the original's defaults."""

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
    # "gelu" is the tanh form to Google and the erf form to Hugging Face.
    gelu_approximate: bool = True
    family: str = "bert"
    embedding_size: int | None = None  # ELECTRA's may be narrower than its layers.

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
        """DistilBERT tells the texts of a pair apart by [SEP] alone."""
        return self.family != "distilbert"

    def check_heads(self) -> None:
        """As in BERT, only a model needs this. A config may be made first and changed after."""
        if self.hidden_size % self.num_attention_heads:
            raise ValueError("hidden_size must be a multiple of num_attention_heads")

    @classmethod
    def from_dict(cls, json_object: Mapping[str, Any]) -> "BertConfig":
        """Reads Google's form or Hugging Face's, ignoring keys that do not shape the model."""
        names = {field.name for field in dataclasses.fields(cls)}
        values = {name: value for name, value in json_object.items() if name in names}
        if "vocab_size" not in values:
            raise ValueError("vocab_size is missing")
        if "model_type" in json_object or "architectures" in json_object:
            if values.get("family") != "electra":  # transformers reads it for no other.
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
        for name in ("family", "embedding_size"):  # A BERT's file stays as the original's.
            if values[name] == getattr(BertConfig, name):
                del values[name]
        return values

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2, sort_keys=True) + "\n"
