"""Translates weights between Hugging Face's names and layout and BERT's."""

import io
import posixpath
import re
from collections.abc import Mapping, Sequence

import numpy as np
import safetensors

from pert_config import LinearScope
from pert_lib import files, objective_kinds
from pert_lib.checkpoints import families
from pert_lib.checkpoints.bundle import Arrays
from pert_lib.checkpoints.tokenizer_files import Locate
from pert_lib.checkpoints.weights import linear_names
from pert_lib.messages import UserError

_PYTORCH, _INDEX = (".bin", ".pt", ".pth"), ".index.json"
SUFFIXES = (".safetensors", ".h5", *_PYTORCH, _INDEX)
_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_NEXT_SENTENCE = LinearScope.NEXT_SENTENCE
_POSITIONS = "bert/embeddings/position_embeddings"
_WRAPPERS = re.compile("^(module/|_orig_mod/)+")  # DataParallel and torch.compile add these.
_ENCODER_PARTS = ("embeddings", "encoder", "pooler", "transformer/layer/")
_DISCRIMINATOR = "discriminator_predictions/"  # ELECTRA's head for an objective that PERT lacks.
# Maps a transformers class to the scope of its linear head there, and the scope in BERT's names.
# Any other head keeps its own names when it is exported to transformers.
_LINEAR_HEADS = {
    "BertForSequenceClassification": ("classifier", LinearScope.CLASSIFICATION),
    "BertForTokenClassification": ("classifier", LinearScope.TAGGING),
    "BertForQuestionAnswering": ("qa_outputs", LinearScope.SPAN),
}


def _linear_layers(preferred: str | None) -> list[tuple[str, str]]:
    """Returns (Hugging Face's scope, BERT's scope) for each linear head.

    Both store these weights as [classes, hidden]. Hugging Face calls several heads `classifier`, so
    the head of the `preferred` architecture is listed first.
    """
    architectures = sorted(_LINEAR_HEADS, key=lambda name: name != preferred)
    return [*(_LINEAR_HEADS[name] for name in architectures), (_NEXT_SENTENCE, _NEXT_SENTENCE)]


def architecture_among(names: object) -> str | None:
    """Returns the key of `_LINEAR_HEADS` that matches a config's `architectures`, if any does.

    The family is ignored: "ElectraForTokenClassification" gives "BertForTokenClassification".
    """
    return next(
        (name for name in _LINEAR_HEADS if name.removeprefix("BertFor") in str(names)), None
    )


def shards_of(path: str, locate: Locate) -> list[str]:
    """Returns the shard files that an index lists, or `[path]` if `path` is not an index."""
    if not path.endswith(_INDEX):
        return [path]
    places = files.read_json_object(path).get("weight_map")
    if not places or not isinstance(places, dict):
        raise UserError(f"{path} has no weight_map, so it is no index of a model's shards.")
    shards = []
    for name in sorted(set(map(str, places.values()))):
        if posixpath.basename(name) != name or not (shard := locate(name)):
            raise UserError(f"{path} names the shard {name}, which does not lie beside it.")
        shards.append(shard)
    return shards


def read(
    paths: Sequence[str], architecture: str | None = None, family: families.Family = families.BERT
) -> Arrays:
    """Reads weights under BERT's names. `architecture` says which head `classifier` stands for."""
    stored = {name: array for path in paths for name, array in _read_file(path).items()}
    heads = dict(reversed(_linear_layers(architecture)))
    arrays = {}
    # A classifier's own pooler comes last, to replace the encoder's, which it never read.
    for name, array in sorted(stored.items(), key=lambda item: "classifier/" in item[0]):
        if (name := _WRAPPERS.sub("", name)).startswith(_DISCRIMINATOR):
            continue
        name = f"{family.their_name('bert')}/{name}" if name.startswith(_ENCODER_PARTS) else name
        name = family.berts_name(name).replace("encoder/layer/", "encoder/layer_")
        scope, _, leaf = name.rpartition("/")
        if scope in heads:
            name = linear_names(heads[scope])[leaf == "bias"]
        elif scope in objective_kinds.SCOPES or _is_output_bias(name, stored):
            name = f"{scope}/output_bias"
        elif scope.endswith("LayerNorm"):
            name = f"{scope}/{'gamma' if leaf in ('weight', 'gamma') else 'beta'}"
        elif scope.endswith("_embeddings"):
            name = scope
        elif leaf == "weight":
            name, array = f"{scope}/kernel", array.T
        arrays[name] = array
    # transformers ties these two biases, and may save only one of them.
    if "cls/predictions/decoder/bias" in arrays:
        arrays.setdefault("cls/predictions/output_bias", arrays["cls/predictions/decoder/bias"])
    return arrays


def with_positions_from(arrays: Mapping[str, np.ndarray], first: int, wanted: int) -> Arrays:
    """Moves the embedding of a text's first position from the row `first` to the row `wanted`."""
    if first == wanted or _POSITIONS not in arrays:
        return dict(arrays)
    return {**arrays, _POSITIONS: np.pad(arrays[_POSITIONS][first:], [(wanted, 0), (0, 0)])}


def _is_output_bias(name: str, stored: Mapping[str, np.ndarray]) -> bool:
    """A bias directly under a head is its output_bias, unless it has a dense layer's weight."""
    is_under_a_head = re.fullmatch(r"cls/\w+/bias", name)
    return bool(is_under_a_head) and f"{name.removesuffix('bias')}weight" not in stored


def to_pytorch(arrays: Mapping[str, np.ndarray], family: families.Family = families.BERT) -> Arrays:
    """The inverse of `read`."""
    heads = {
        name: f"{theirs}/{leaf}"
        for theirs, ours in _linear_layers(None)
        for name, leaf in zip(linear_names(ours), ("weight", "bias"), strict=True)
    }
    leaves = {"kernel": "weight", "gamma": "weight", "beta": "bias", "output_bias": "bias"}
    is_classifier, converted = linear_names(LinearScope.CLASSIFICATION)[0] in arrays, {}
    for name, array in arrays.items():
        scope, _, leaf = name.rpartition("/")
        theirs = (
            f"{name}/weight"
            if leaf.endswith("_embeddings")
            else f"{scope}/{leaves.get(leaf, leaf)}"
        )
        key = heads.get(name, theirs).replace("encoder/layer_", "encoder/layer/")
        key = family.their_name(key, is_classifier)
        key = key.replace("/", ".")
        converted[key] = np.ascontiguousarray(array.T if leaf == "kernel" else array)
    return converted


def _read_file(path: str) -> Arrays:
    # It teaches NumPy bfloat16, which some weights are stored in, and is slow to import.
    import ml_dtypes  # noqa: F401

    with files.reading(path), files.open_binary(path) as file:
        content = file.read()
    if content.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, not the file itself. Run git lfs pull.")
    if path.endswith(_PYTORCH):
        return _read_pytorch(content, path)
    try:
        return _read_h5(content) if path.endswith(".h5") else _read_safetensors(content)
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is truncated or damaged: {error}") from None


def _require_float(name: str, dtype: str) -> None:
    """Refuses quantized weights. Other integer tensors, such as position_ids, are allowed."""
    if name.endswith(".weight") and dtype not in (*_DTYPES, *_DTYPES.values()):
        raise UserError(f"{name} is quantized ({dtype}). Use the model's float weights.")


def _read_pytorch(content: bytes, path: str) -> Arrays:
    from pert_lib.checkpoints import pytorch_files  # It imports ml_dtypes too.

    tensors = pytorch_files.read(content, path)
    for name, tensor in tensors.items():
        _require_float(name, tensor.dtype.name)
    return {
        name.replace(".", "/"): np.require(tensor, np.float32, ["ALIGNED", "C_CONTIGUOUS"])
        for name, tensor in tensors.items()
        if tensor.dtype.name in _DTYPES.values()
    }


def _read_safetensors(content: bytes) -> Arrays:
    entries = safetensors.deserialize(content)
    for name, entry in entries:
        _require_float(name, entry["dtype"])
    return {
        name.replace(".", "/"): np.frombuffer(entry["data"], _DTYPES[entry["dtype"]])
        .reshape(entry["shape"])
        .astype(np.float32, copy=False)
        for name, entry in entries
        if entry["dtype"] in _DTYPES
    }


def _read_h5(content: bytes) -> Arrays:
    """Reads a TensorFlow .h5 file from transformers 4, and gives its weights the PyTorch names."""
    import h5py

    arrays = {}

    def visit(path: str, node: h5py.Dataset | h5py.Group) -> None:
        if not isinstance(node, h5py.Dataset):
            return
        # A path looks like bert/tf_bert_model/bert/encoder/layer_._0/output/dense/kernel:0.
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
