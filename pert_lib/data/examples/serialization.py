"""Serialises a batch of `tf.train.Example`s at once.

The protobuf wire format allows a varint to be padded to a fixed number of bytes. With padding,
every record has the same length and layout, so a batch is a matrix of bytes that NumPy fills column
by column. The protobuf library never pads, so it is used only to parse records.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

_INT64_LIST, _FLOAT_LIST = 3, 2  # Field numbers in tf.train.Feature.
# The part of the tf.train.Example schema that we use. Importing the real class would import all of
# TensorFlow.
_SCHEMA = """
name: "example" syntax: "proto3"
message_type {name: "Example" field {name: "features" number: 1 type_name: "Features"}}
message_type {name: "Features"
              field {name: "entries" number: 1 type_name: "Entry" label: LABEL_REPEATED}}
message_type {name: "Entry" field {name: "name" number: 1 type: TYPE_STRING}
                            field {name: "feature" number: 2 type_name: "Feature"}}
message_type {name: "Feature" field {name: "floats" number: 2 type_name: "Floats"}
                              field {name: "ints" number: 3 type_name: "Ints"}}
message_type {name: "Floats" field {name: "value" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED}}
message_type {name: "Ints" field {name: "value" number: 1 type: TYPE_INT64 label: LABEL_REPEATED}}
"""


def serialize(features: Mapping[str, np.ndarray], limits: Mapping[str, int]) -> np.ndarray:
    """Returns uint8 [rows, bytes]. `limits` has each integer feature's maximum, by default 127."""
    count = len(next(iter(features.values())))

    def field(number: int, *parts: np.ndarray) -> list[np.ndarray]:
        size = sum(part.shape[1] for part in parts)
        return [_header(number, size, count), *parts]

    entries = []
    for name, values in features.items():
        if values.dtype.kind == "f":
            kind, packed = _FLOAT_LIST, values.astype("<f4").view(np.uint8)
        else:
            kind, packed = _INT64_LIST, _varints(values, limits.get(name, 127))
        key = np.broadcast_to(np.frombuffer(name.encode(), np.uint8), (count, len(name)))
        entries += field(1, *field(1, key), *field(2, *field(kind, *field(1, packed))))
    return np.concatenate(field(1, *entries), axis=1)


@functools.lru_cache(256)
def _header(number: int, size: int, rows: int) -> np.ndarray:
    """Returns the tag and length that precede a field of `size` bytes, repeated for each row."""
    header = np.append(np.uint8(number << 3 | 2), _varints(np.array([[size]]), size))
    return np.broadcast_to(header, (rows, len(header)))


def _varints(values: np.ndarray, limit: int) -> np.ndarray:
    if values.min() < 0 or values.max() > limit:
        raise OverflowError(f"A value lies outside 0..{limit}.")
    width = max(1, -(-limit.bit_length() // 7))
    encoded = np.empty((*values.shape, width), np.uint8)
    for place in range(width - 1):
        # The high bit tells the parser that more bytes follow.
        encoded[..., place] = (values >> 7 * place).astype(np.uint8) | 0x80
    encoded[..., -1] = values >> 7 * (width - 1)
    return encoded.reshape(len(values), -1)


def parse(record: bytes) -> dict[str, list]:
    """Parses one serialised record into a list of values for each feature."""
    entries = _example_class().FromString(record).features.entries
    return {x.name: list(x.feature.ints.value or x.feature.floats.value) for x in entries}


@functools.cache
def _example_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory, text_format

    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([schema])["Example"]
