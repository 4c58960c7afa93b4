"""Stores a classifier that pools by the mean as a plain BERT, and reads it back.

Such a classifier gives its pooler the normalised mean of a text's states, in place of the state of
[CLS]. Neither transformers nor the original BERT has that option, but one more encoder layer
computes the same: with queries of zero it attends to every token alike, its values are the states
themselves, and its feed-forward network adds nothing.
"""

import dataclasses
from collections.abc import Container, Mapping

import numpy as np

from pert_config import BertConfig
from pert_lib.checkpoints.bundle import Arrays

NORM = "cls/mean_pooling/LayerNorm"
_PARTS = ("gamma", "beta")
NAMES = tuple(f"{NORM}/{part}" for part in _PARTS)
# The extra layer's residual connection adds the state of [CLS] to the mean. To drown it, the states
# are made smaller, and two matrices make their mean 32,768 times as large. These are powers of two,
# which can be undone exactly, and no value leaves the range of float16.
_STATE_SCALE, _VALUE_SCALE, _OUTPUT_SCALE = 2.0**-4, 2.0**7, 2.0**8


def is_in(arrays: Container[str]) -> bool:
    return NAMES[0] in arrays


def as_extra_layer(
    arrays: Mapping[str, np.ndarray], config: BertConfig
) -> tuple[Arrays, BertConfig]:
    """A plain BERT with the same logits. Any other kind of model stays as it is."""
    if not is_in(arrays):
        return dict(arrays), config
    count = config.num_hidden_layers
    last, extra = _layer(count - 1), _layer(count)
    plain = {name: x for name, x in arrays.items() if name not in NAMES}
    for name, x in arrays.items():
        if name.startswith(last):
            plain[name.replace(last, extra)] = np.zeros_like(x)
    plain |= {extra + name: x for name, x in _averaging_weights(config.hidden_size).items()}
    for part, name in zip(_PARTS, NAMES, strict=True):
        plain[f"{last}output/LayerNorm/{part}"] = (
            arrays[f"{last}output/LayerNorm/{part}"] * _STATE_SCALE
        )
        plain[f"{extra}output/LayerNorm/{part}"] = arrays[name]
    return plain, dataclasses.replace(config, num_hidden_layers=count + 1)


def without_extra_layer(
    arrays: Arrays, config: BertConfig | None
) -> tuple[Arrays, BertConfig | None]:
    """The inverse of `as_extra_layer`, so that the encoder has a state for each token again.

    A model whose extra layer has been trained elsewhere stays the plain BERT that it has become.
    """
    if not config or config.num_hidden_layers < 2:
        return arrays, config
    count = config.num_hidden_layers - 1
    last, extra = _layer(count - 1), _layer(count)
    wanted = _averaging_weights(config.hidden_size)
    if not all(np.array_equal(arrays.get(extra + name, ()), x) for name, x in wanted.items()):
        return arrays, config
    own = {name: x for name, x in arrays.items() if not name.startswith(extra)}
    for part, name in zip(_PARTS, NAMES, strict=True):
        own[f"{last}output/LayerNorm/{part}"] = (
            arrays[f"{last}output/LayerNorm/{part}"] / _STATE_SCALE
        )
        own[name] = arrays[f"{extra}output/LayerNorm/{part}"]
    return own, dataclasses.replace(config, num_hidden_layers=count)


def _layer(index: int) -> str:
    return f"bert/encoder/layer_{index}/"


def _averaging_weights(width: int) -> Arrays:
    """The extra layer's weights that are the same in every model, but for those that are zero."""
    identity = np.eye(width, dtype=np.float32)
    return {
        "attention/self/value/kernel": identity * _VALUE_SCALE,
        "attention/output/dense/kernel": identity * _OUTPUT_SCALE,
        "attention/output/LayerNorm/gamma": np.ones(width, np.float32),
    }
