"""Classifies the arrays of a checkpoint by their names."""

from collections.abc import Mapping

import numpy as np

from pert_config import LinearScope
from pert_lib import objective_kinds
from pert_lib.messages import UserError

_PRETRAINED_SCOPES = (
    "bert/embeddings", "bert/encoder", "bert/pooler/dense", *objective_kinds.SCOPES,
    objective_kinds.EXTRA_SCOPE,
)  # fmt: skip


def linear_names(scope: str) -> tuple[str, str]:
    """The names of a linear head's kernel and bias."""
    return f"{scope}/output_weights".lstrip("/"), f"{scope}/output_bias".lstrip("/")


# The fine-tuning heads that other programs write too.
_LINEAR_HEADS = [
    linear_names(scope)
    for scope in (LinearScope.CLASSIFICATION, LinearScope.TAGGING, LinearScope.SPAN)
]


def has_linear_head(arrays: Mapping[str, np.ndarray]) -> bool:
    return any(kernel in arrays for kernel, _ in _LINEAR_HEADS)


def names_in(arrays: Mapping[str, np.ndarray]) -> list[str]:
    """Returns the names of the model's weights.

    Scalars such as global_step, index tables such as position_ids, and optimizer slots such as
    kernel/adam_m are left out.
    """
    return [
        name
        for name, array in arrays.items()
        if array.ndim and not name.endswith("_ids") and name.rpartition("/")[0] not in arrays
    ]


def beyond_bert(arrays: Mapping[str, np.ndarray]) -> list[str]:
    """Returns the weights that are outside the encoder, pre-training heads and linear heads."""
    pretrained = tuple(f"{scope}/" for scope in _PRETRAINED_SCOPES)
    linear = {name for names in _LINEAR_HEADS for name in names}
    return sorted(x for x in names_in(arrays) if not x.startswith(pretrained) and x not in linear)


def require_tied_decoder(arrays: Mapping[str, np.ndarray], origin: str) -> None:
    decoder = arrays.get("cls/predictions/decoder/kernel")
    words = arrays.get("bert/embeddings/word_embeddings")
    if decoder is not None and not np.array_equal(decoder.T, words):  # type: ignore[arg-type]
        raise UserError(
            f"{origin} has a cls/predictions/decoder of its own (tie_word_embeddings is false), "
            "but PERT's MLM head uses the word embeddings. It can only be fine-tuned."
        )
