"""Loads a checkpoint's weights into a model, and refuses any that would give wrong outputs."""

import collections
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import keras
import numpy as np

import modeling
from objectives import Objective
from pert_lib.checkpoints import weights
from pert_lib.checkpoints.bundle import Arrays
from pert_lib.checkpoints.sources import Source
from pert_lib.messages import UserError, listing, log
from pert_lib.objective_kinds import EXTRA_SCOPE

START_OVER = "Choose a new `output_dir`. To go on from these weights, pass it as `init_checkpoint`."
_LAYER = re.compile(r"bert/encoder/layer_\d+/")


def assign(source: Source, layer: keras.Layer, is_resumed: bool = False) -> list[str]:
    """Loads the weights of `source` into `layer`, and returns the names of those that it lacks.

    Only whole heads may be missing, and they keep their random initialisation. If `is_resumed`, the
    checkpoint must hold the whole model. The result leaves out the pooler: a model that has only a
    token head, such as roberta-base, comes without one, and does not read it.
    """
    variables = modeling.named_variables(layer)
    fresh = [name for name in variables if name not in source.arrays]
    _check_missing(source, fresh, variables, is_resumed)
    _check_unused(source, variables)
    if "cls/predictions/output_bias" in variables:
        weights.require_tied_decoder(source.arrays, source.name)
    for name, variable in variables.items():
        if name in fresh:
            continue
        if source.arrays[name].shape != tuple(variable.shape):
            raise UserError(
                f"{name} has shape {source.arrays[name].shape} in {source.name}, but "
                f"{tuple(variable.shape)} is needed. Check `bert_config_file`."
            )
        if not np.isfinite(source.arrays[name]).all():
            raise UserError(
                f"{name} is not finite in {source.name}: its training diverged. Use an earlier "
                "checkpoint, or train in a new `output_dir` with a lower `learning_rate`."
            )
        unit = layer.unit_of(name) if isinstance(layer, Objective) else 1
        variable.assign(source.arrays[name] if unit == 1 else source.arrays[name] / unit)
    if fresh:
        log.debug("Starting fresh: %s.", listing(sorted(set(map(_head_of, fresh)))))
    return [name for name in fresh if not name.startswith("bert/pooler/")]


def held_by(layer: keras.Layer, arrays: Arrays) -> Arrays:
    """Returns a view of `arrays` backed by `layer`'s variables, so no weight is in memory twice."""
    variables = modeling.named_variables(layer)
    return cast(Arrays, _AsArrays({name: variables.get(name, x) for name, x in arrays.items()}))


class _AsArrays(collections.UserDict):
    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.data[name])


def _check_missing(
    source: Source, fresh: Sequence[str], wanted: Iterable[str], is_resumed: bool
) -> None:
    if missing := [name for name in fresh if _is_encoder(name)]:
        raise UserError(
            f"{source.name} lacks encoder weights: {listing(missing, 3)}. Is it a BERT, and does "
            "`bert_config_file` belong to it?"
        )
    if fresh and is_resumed:
        raise UserError(
            f"{source.name} is from another kind of run: it has no trained "
            f"{_head_of(fresh[-1])} head for this one to resume. {START_OVER}"
        )
    loaded = {_head_of(name) for name in wanted if name in source.arrays}
    if halves := [name for name in fresh if _head_of(name) in loaded]:
        raise UserError(f"{source.name} holds only part of a head: it lacks {listing(halves, 3)}.")


def _check_unused(source: Source, wanted: Mapping[str, object]) -> None:
    unused = sorted(
        x for x in weights.names_in(source.arrays) if _is_encoder(x) and x not in wanted
    )
    # Extra layers get only a warning, because a config may ask for just the first few layers.
    if strange := [x for x in unused if _LAYER.sub("bert/encoder/layer_0/", x) not in wanted]:
        raise UserError(
            f"{source.name} has encoder weights that BERT does not: {listing(strange, 3)}. "
            "Without them its outputs would be wrong. Use a plain BERT."
        )
    if unused:
        log.warning("The config leaves out encoder weights: %s.", listing(unused, 3))
    # A checkpoint whose manifest names a job was written by PERT, so its heads need no warning.
    foreign = [x for x in weights.beyond_bert(source.arrays) if x not in wanted]
    if foreign and "job" not in source.run:
        log.warning("Leaving out layers that are no part of BERT: %s.", listing(foreign, 3))


def _is_encoder(name: str) -> bool:
    return name.startswith(("bert/embeddings/", "bert/encoder/"))


def _head_of(name: str) -> str:
    if name.startswith(f"{EXTRA_SCOPE}/"):
        return "/".join(name.split("/")[:3])
    return (
        re.sub(r"/?(cls/mean_pooling|transform|dense|output_|query|key|distance_).*", "", name)
        or "classifier"
    )
