"""Translates weights between Hugging Face's names and layout and BERT's."""

import io
import re
from collections.abc import Mapping

import h5py
import ml_dtypes  # noqa: F401  (It teaches NumPy bfloat16, which some weights are stored in.)
import numpy as np
import safetensors

from modeling import LinearHead
from pert_lib import files
from pert_lib.checkpoints.bundle import Arrays
from pert_lib.checkpoints.model_files import WEIGHT_FILES as WEIGHT_FILES
from pert_lib.messages import UserError
from pert_lib.models import objectives
from pert_lib.models.heads import HEADS, Tagger, weight_names

ARCHITECTURES = {name: head.architecture for name, head in HEADS.items()}
_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_NEXT_SENTENCE = LinearHead.NEXT_SENTENCE
_ENCODER_PARTS = ("embeddings", "encoder", "pooler")


def _linear_layers(preferred: str | None) -> list[tuple[str, str]]:
    """Hugging Face's scope and BERT's. Both store these weights as [classes, hidden].

    Several heads have one name there. The first is that of the `preferred` architecture.
    """
    heads = sorted(HEADS.values(), key=lambda head: head.architecture != preferred)
    return [*((x.huggingface_scope, x.scope) for x in heads), (_NEXT_SENTENCE, _NEXT_SENTENCE)]


def architecture_among(names: object) -> str | None:
    """That of one of our heads, where a config names it or its like for another model."""
    ours = ARCHITECTURES.values()
    return next((name for name in ours if name.removeprefix("BertFor") in str(names)), None)


def read(path: str, is_tagger: bool = False, architecture: str | None = None) -> Arrays:
    """`architecture` says which head a `classifier` is. Release 0.1 said it with `is_tagger`."""
    with files.reading(path), files.open_binary(path) as file:
        content = file.read()
    try:
        stored = _read_h5(content) if path.endswith(".h5") else _read_safetensors(content)
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is truncated or damaged: {error}") from None

    heads = dict(reversed(_linear_layers(Tagger.architecture if is_tagger else architecture)))
    arrays = {}
    for name, array in stored.items():
        name = name.replace("layer/", "layer_")
        name = f"bert/{name}" if name.startswith(_ENCODER_PARTS) else name
        scope, _, leaf = name.rpartition("/")
        if scope in heads:
            name = weight_names(heads[scope])[leaf == "bias"]
        elif scope in objectives.SCOPES:
            name = f"{scope}/output_bias"
        elif scope.endswith("LayerNorm"):
            name = f"{scope}/{'gamma' if leaf in ('weight', 'gamma') else 'beta'}"
        elif scope.endswith("_embeddings"):
            name = scope
        elif leaf == "weight":
            name, array = f"{scope}/kernel", array.T
        arrays[name] = array
    if (
        "cls/predictions/decoder/bias" in arrays
    ):  # One weight under two names, of which one is saved.
        arrays.setdefault("cls/predictions/output_bias", arrays["cls/predictions/decoder/bias"])
    return arrays


def to_pytorch(arrays: Mapping[str, np.ndarray]) -> Arrays:
    """The inverse of `read`."""
    heads = {
        name: f"{theirs}/{leaf}"
        for theirs, ours in _linear_layers(None)
        for name, leaf in zip(weight_names(ours), ("weight", "bias"), strict=True)
    }
    leaves = {"kernel": "weight", "gamma": "weight", "beta": "bias", "output_bias": "bias"}
    converted = {}
    for name, array in arrays.items():
        scope, _, leaf = name.rpartition("/")
        theirs = (
            f"{name}/weight"
            if leaf.endswith("_embeddings")
            else f"{scope}/{leaves.get(leaf, leaf)}"
        )
        key = heads.get(name, theirs).replace("layer_", "layer/").replace("/", ".")
        converted[key] = np.ascontiguousarray(array.T if leaf == "kernel" else array)
    return converted


def _read_safetensors(content: bytes) -> Arrays:
    entries = safetensors.deserialize(content)
    for name, entry in entries:
        if name.endswith(".weight") and entry["dtype"] not in _DTYPES:
            raise UserError(
                f"{name} is quantized ({entry['dtype']}). Use the model's float weights."
            )
    return {
        name.replace(".", "/"): np.frombuffer(entry["data"], _DTYPES[entry["dtype"]])
        .reshape(entry["shape"])
        .astype(np.float32, copy=False)
        for name, entry in entries
        if entry["dtype"] in _DTYPES
    }


def _read_h5(content: bytes) -> Arrays:
    """Reads what transformers 4 saved from TensorFlow, under the names of its PyTorch models."""
    arrays = {}

    def visit(path: str, node: h5py.Dataset | h5py.Group) -> None:
        if not isinstance(node, h5py.Dataset):
            return
        # As in bert/tf_bert_model/bert/encoder/layer_._0/output/dense/kernel:0.
        name = re.sub(r"^.*/tf_bert\w*/|:0$", "", path).replace("_._", "/")
        name = re.sub(r"^(mlm|nsp)___cls/", "cls/", name)
        scope, _, leaf = name.rpartition("/")
        array = np.asarray(node, np.float32)
        arrays[f"{scope}/weight" if leaf == "kernel" else name] = (
            array.T if leaf == "kernel" else array
        )

    with h5py.File(io.BytesIO(content)) as file:
        file.visititems(visit)
    return arrays
