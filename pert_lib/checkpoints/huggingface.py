"""Translates weights between Hugging Face's names and layout and BERT's."""

import io
import re
from collections.abc import Mapping

import h5py
import ml_dtypes  # noqa: F401  (It teaches NumPy bfloat16, which some weights are stored in.)
import numpy as np
import safetensors

from pert_lib import files
from pert_lib.checkpoints.bundle import Arrays
from pert_lib.messages import UserError

WEIGHT_FILES = ("model.safetensors", "tf_model.h5")
ARCHITECTURES = {
    "classification": "BertForSequenceClassification",
    "tagging": "BertForTokenClassification",
    "span": "BertForQuestionAnswering",
}
_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_ENCODER_PARTS = ("embeddings", "encoder", "pooler")


def _linear_heads(is_tagger: bool) -> dict[str, str]:
    """BERT's scope for each of Hugging Face's. Both store these weights as [classes, hidden]."""
    return {
        "cls/seq_relationship": "cls/seq_relationship/",
        "qa_outputs": "cls/squad/",
        "classifier": "cls/tagging/" if is_tagger else "",
    }


def read(path: str, is_tagger: bool) -> Arrays:
    with files.reading(path), files.gfile.GFile(path, "rb") as file:
        content = file.read()
    try:
        stored = _read_h5(content) if path.endswith(".h5") else _read_safetensors(content)
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is truncated or damaged: {error}") from None

    heads = _linear_heads(is_tagger)
    arrays = {}
    for name, array in stored.items():
        name = name.replace("layer/", "layer_")
        name = f"bert/{name}" if name.startswith(_ENCODER_PARTS) else name
        scope, _, leaf = name.rpartition("/")
        if scope in heads:
            name = heads[scope] + ("output_bias" if leaf == "bias" else "output_weights")
        elif scope in ("cls/predictions", "cls/perlm"):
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
        f"{ours}output_{our_leaf}": f"{theirs}/{their_leaf}"
        for is_tagger in (False, True)
        for theirs, ours in _linear_heads(is_tagger).items()
        for our_leaf, their_leaf in (("weights", "weight"), ("bias", "bias"))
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
