"""Reads the tensors that `torch.save` wrote, without PyTorch and without running the file's code.

A pickle can name any function for its reader to call. This reader supplies stand-ins for the few
functions that a state dict needs, which only record where each tensor's data is. Any other name is
refused.
"""

import collections
import io
import pickle
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from pert_lib.messages import UserError

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "Double": np.float64, "Float": np.float32, "Half": np.float16, "BFloat16": ml_dtypes.bfloat16,
    "Long": np.int64, "Int": np.int32, "Short": np.int16, "Char": np.int8, "Byte": np.uint8,
    "Bool": np.bool_,
}  # fmt: skip
_DAMAGE = (
    pickle.PickleError, zipfile.BadZipFile, zlib.error, ArithmeticError, AttributeError, EOFError,
    LookupError, RuntimeError, TypeError, ValueError,
)  # fmt: skip


class _Storage(NamedTuple):
    """A block of numbers, which several tensors may share."""

    key: str
    dtype: np.dtype
    # The offset into the block named by `key`. Only PyTorch before 0.4 saves views of a storage.
    start: int


class _Tensor(NamedTuple):
    storage: _Storage
    offset: int  # The offset and the strides count elements, not bytes.
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, path: str) -> None:
        super().__init__(file, encoding="utf-8")  # Python 2 wrote names as bytes.
        self._path = path
        self.dtypes: dict[str, np.dtype] = {}  # By storage.

    def find_class(self, module: str, name: str) -> Any:
        match f"{module}.{name}":
            case "collections.OrderedDict":
                return collections.OrderedDict
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2":
                return lambda *arguments: _Tensor(*arguments[:4])
            case "torch._utils._rebuild_parameter":
                return lambda tensor, *_: tensor
        if module in ("torch", "torch.cuda") and name in {f"{x}Storage" for x in _DTYPES}:
            return name.removesuffix("Storage")
        raise UserError(
            f"{self._path} holds more than plain weights: its pickle asks for "
            f"{f'{module}.{name}'[:80]!r}, and PERT runs no code from a file. If you trust it, "
            "load it in PyTorch and save its float weights with save_pretrained()."
        )

    def persistent_load(self, reference: Any) -> _Storage:
        _, kind, key, _, _, *view = reference
        dtype = self.dtypes.setdefault(key, np.dtype(_DTYPES[kind]))
        return _Storage(key, dtype, view[0][1] if view and view[0] else 0)


def read(content: bytes, path: str) -> dict[str, np.ndarray]:
    """Returns the tensors of a state dict, in the dtypes that they were saved in."""
    try:
        state, blocks = (_unzip if content.startswith(b"PK") else _split_legacy)(content, path)
        if not isinstance(state, dict) or not any(isinstance(x, _Tensor) for x in state.values()):
            raise UserError(
                f"{path} is no state dict: it does not map names to tensors. Save the model "
                "with save_pretrained(), or its state_dict() alone."
            )
        return {str(name): _array(x, blocks) for name, x in state.items() if isinstance(x, _Tensor)}
    except UserError:
        raise
    except _DAMAGE as error:
        raise UserError(f"{path} is truncated, damaged or not PyTorch's: {error}.") from None


def _unzip(content: bytes, path: str) -> tuple[Any, Mapping[str, Any]]:
    """Reads the zip format of PyTorch 1.6 and later: a pickle, and one file for each storage."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        root = archive.namelist()[0].partition("/")[0]
        order = f"{root}/byteorder"
        if order in archive.namelist() and archive.read(order) != b"little":
            raise UserError(f"{path} is from a big-endian machine. Save it as safetensors.")
        unpickler = _Unpickler(io.BytesIO(archive.read(f"{root}/data.pkl")), path)
        state = unpickler.load()
        return state, {key: archive.read(f"{root}/data/{key}") for key in unpickler.dtypes}


def _split_legacy(content: bytes, path: str) -> tuple[Any, Mapping[str, Any]]:
    """Reads the format before PyTorch 1.6: five pickles, then each storage's length and data."""
    file = io.BytesIO(content)
    if content[:1] != pickle.PROTO or _Unpickler(file, path).load() != _LEGACY_MAGIC:
        raise ValueError("it does not begin as torch.save's files do")
    for _ in ("the format's version", "the machine"):
        _Unpickler(file, path).load()
    unpickler = _Unpickler(file, path)
    state = unpickler.load()
    blocks = {}
    for key in _Unpickler(file, path).load():
        size = int.from_bytes(file.read(8), "little") * unpickler.dtypes[key].itemsize
        blocks[key] = memoryview(content)[file.tell() :][:size]
        if file.seek(size, io.SEEK_CUR) > len(content):
            raise EOFError("it ends before its last weights")
    return state, blocks


def _array(tensor: _Tensor, blocks: Mapping[str, Any]) -> np.ndarray:
    storage, offset, shape, strides = tensor
    numbers = np.frombuffer(blocks[storage.key], storage.dtype)
    first = storage.start + offset
    last = first + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    # Check the bounds here, because `as_strided` does not and would read arbitrary memory.
    if min(first, *shape, *strides, 0) < 0 or (all(shape) and last >= len(numbers)):
        raise ValueError("a tensor reaches outside its storage")
    steps = [step * numbers.itemsize for step in strides]
    return np.lib.stride_tricks.as_strided(numbers[first:], shape, steps, writeable=False)
