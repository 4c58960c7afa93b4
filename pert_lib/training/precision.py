"""Chooses bfloat16 for the training steps, where the user has not named a precision.

The model is still built, scored and used in float32, so that its answers are those of its exports.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import keras

from pert_config import BertConfig
from pert_lib.settings.common import DeviceSettings, dtype_policy_of

AnySettings = TypeVar("AnySettings", bound=DeviceSettings)

# A narrower model spends too little of its time in matrix products to repay the casts.
_MIN_WIDTH_FOR_BFLOAT16 = 128


def chosen(
    settings: AnySettings,
    is_faster: bool,
    config: BertConfig,
    resumed: Mapping[str, Any] | None = None,
) -> AnySettings:
    """Chooses bfloat16 if it `is_faster` on the devices. A `resumed` run must have begun in it."""
    gains = is_faster and config.hidden_size >= _MIN_WIDTH_FOR_BFLOAT16
    is_allowed = resumed is None or resumed.get("schedule", {}).get("precision") == "bfloat16"
    if gains and is_allowed and not settings.has_preset:
        return settings.choosing({"precision": "bfloat16"})
    return settings


@contextlib.contextmanager
def computing_in(precision: str | None, model: keras.Layer) -> Iterator[None]:
    """Whatever is traced in this block computes in `precision`. None leaves the model as it is."""
    layers = model._flatten_layers() if precision else []
    own_policies = [layer.dtype_policy for layer in layers]
    for layer in layers:
        layer.dtype_policy = dtype_policy_of(precision or "")
    try:
        yield
    finally:
        for layer, policy in zip(layers, own_policies, strict=True):
            layer.dtype_policy = policy
