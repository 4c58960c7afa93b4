"""The model families that `BertModel` can run, and their names in the transformers library."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from pert_lib.messages import UserError, listing

POOLER = "bert/pooler/dense"


@dataclasses.dataclass(frozen=True)
class Family:
    model_type: str
    title: str  # The prefix of its class names in transformers, such as "DistilBert".
    # `weights` and `settings` map BERT's names to this family's. The substitutions in `weights` are
    # applied to a weight's name in the order given.
    weights: Mapping[str, str] = dataclasses.field(default_factory=dict)
    settings: Mapping[str, str] = dataclasses.field(default_factory=dict)
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Under BERT's names.
    # The name of the sequence classification head. The tagging head is `classifier` in every
    # family.
    text_classifier: str = "classifier"
    # The name of the pooler in a sequence classifier, where the head has a copy of its own.
    classifier_pooler: str | None = None
    has_pooler: bool = True  # Whether the bare encoder has one in transformers.
    # Whether positions are numbered from the padding token's id plus 1, and not from 0.
    offsets_positions: bool = False

    @property
    def tokenizer_classes(self) -> tuple[str, str]:
        return f"{self.title}Tokenizer", f"{self.title}TokenizerFast"

    def first_position(self, padding_id: int) -> int:
        """The row of the position embeddings that a text's first token gets in transformers.

        No token gets an earlier row, so PERT drops those on reading, and puts zeros back on export.
        """
        return padding_id + 1 if self.offsets_positions else 0

    def their_class(self, architecture: str) -> str:
        return architecture.replace("Bert", self.title, 1)

    def their_name(self, name: str, reads_pooler: bool = False) -> str:
        if reads_pooler:
            name = _replaced(name, "classifier", self.text_classifier)
            name = _replaced(name, POOLER, self.classifier_pooler or POOLER)
        for ours, theirs in self.weights.items():
            name = _replaced(name, ours, theirs)
        return name

    def berts_name(self, name: str) -> str:
        """The inverse of `their_name`."""
        for ours, theirs in reversed(list(self.weights.items())):
            name = _replaced(name, theirs, ours)
        name = _replaced(name, self.classifier_pooler or POOLER, POOLER)
        return _replaced(name, self.text_classifier, "classifier")

    def berts_settings(self, theirs: Mapping[str, Any]) -> dict[str, Any]:
        names = {name: ours for ours, name in self.settings.items()}
        return {**self.defaults, **{names.get(name, name): x for name, x in theirs.items()}}


def _replaced(name: str, old: str, new: str) -> str:
    return re.sub(rf"(?<![^/]){old}(?![^/])", new, name, count=1)


BERT = Family("bert", "Bert", defaults={"type_vocab_size": 2})
DISTILBERT = Family(
    "distilbert",
    "DistilBert",
    weights={
        POOLER: "pre_classifier",
        "cls/predictions/transform/dense": "vocab_transform",
        "cls/predictions/transform/LayerNorm": "vocab_layer_norm",
        "cls/predictions/decoder/weight": "vocab_projector/weight",
        "cls/predictions/bias": "vocab_projector/bias",
        "attention/self/query": "attention/q_lin",
        "attention/self/key": "attention/k_lin",
        "attention/self/value": "attention/v_lin",
        "attention/output/dense": "attention/out_lin",
        "attention/output/LayerNorm": "sa_layer_norm",
        "intermediate/dense": "ffn/lin1",
        "output/dense": "ffn/lin2",
        "output/LayerNorm": "output_layer_norm",
        "encoder": "transformer",
        "bert": "distilbert",
    },
    settings={
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
    },
    defaults={"type_vocab_size": 2, "num_hidden_layers": 6},
    has_pooler=False,
)
ELECTRA = Family(
    "electra",
    "Electra",
    weights={
        POOLER: "classifier/dense",
        "cls/predictions/transform": "generator_predictions",
        "cls/predictions/decoder/weight": "generator_lm_head/weight",
        "cls/predictions/bias": "generator_lm_head/bias",
        "embeddings/projection": "embeddings_project",
        "bert": "electra",
    },
    defaults={
        "type_vocab_size": 2, "embedding_size": 128, "hidden_size": 256, "num_attention_heads": 4,
        "intermediate_size": 1024,
    },
    text_classifier="classifier/out_proj",
    has_pooler=False,
)  # fmt: skip
ROBERTA = Family(
    "roberta",
    "Roberta",
    weights={
        "cls/predictions/transform/dense": "cls/predictions/dense",
        "cls/predictions/transform/LayerNorm": "cls/predictions/layer_norm",
        "cls/predictions": "lm_head",
        "bert": "roberta",
    },
    defaults={"type_vocab_size": 2, "pad_token_id": 1},
    text_classifier="classifier/out_proj",
    classifier_pooler="classifier/dense",
    offsets_positions=True,
)
ROBERTAS = (  # The other two differ from it only in their tokenizers.
    ROBERTA,
    dataclasses.replace(ROBERTA, model_type="xlm-roberta", title="XLMRoberta"),
    dataclasses.replace(ROBERTA, model_type="camembert", title="Camembert"),
)
FAMILIES = {family.model_type: family for family in (BERT, DISTILBERT, ELECTRA, *ROBERTAS)}


def of(config: Mapping[str, Any], path: str | None) -> Family:
    """Returns a config's family. Early configs on the hub have no model_type, and are BERT."""
    if (name := str(config.get("model_type", BERT.model_type))) not in FAMILIES:
        raise UserError(
            f"{path} has the model_type {name}, which PERT cannot run. Those that work are "
            f"{listing(FAMILIES)}."
        )
    return FAMILIES[name]
