"""Streams the rows of a Parquet file. pyarrow is imported only when such a file is read."""

import base64
import contextlib
import datetime
import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pert_lib import files
from pert_lib.messages import UserError

_BATCH_BYTES = 1 << 22
_BATCH_ROWS = 1024


def is_parquet(path: str) -> bool:
    return files.begins_with(path, files.PARQUET_SIGNATURE)


@contextlib.contextmanager
def opened(path: str) -> Iterator[Any]:
    """Yields a `pyarrow.parquet.ParquetFile`, and turns its failures into a `UserError`."""
    import pyarrow.parquet

    with files.RawFile(path) as raw:
        try:
            # Without these options pyarrow loads a whole row group, which may be the entire file.
            yield pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
        except MemoryError:
            raise
        except (OSError, UnicodeDecodeError, pyarrow.ArrowException) as error:
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"{path} is a truncated or damaged Parquet file: {cause}") from None


def batches(
    file: Any, columns: Sequence[str] | None, on_read: Callable[[int], object] | None, path: str
) -> Iterator[Any]:
    """Yields record batches of at most a few megabytes.

    `on_read` is called with each batch's share of the file's bytes, in proportion to its rows.
    """
    size, done = found.length if (found := files.stat(path)) else 0, 0
    total = file.metadata.num_rows
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
        rows = min(max(rows, 1), _BATCH_ROWS)
        for batch in file.iter_batches(rows, [index], columns, use_threads=False):
            before, done = done, done + len(batch)
            if on_read:
                on_read(size * done // total - size * before // total)
            yield batch


def records(
    path: str, columns: Sequence[str] | None, on_read: Callable[[int], object] | None
) -> Iterator[dict[str, Any]]:
    """Yields rows as JSON-compatible dicts, with Hugging Face `ClassLabel` ids as names."""
    with opened(path) as file:
        features = _features(file)
        for batch in batches(file, columns, on_read, path):
            rows: list[dict[str, Any]] = [{} for _ in range(len(batch))]
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                for row, value in zip(rows, _values(column, features.get(name)), strict=True):
                    row[name] = value
            yield from rows


def column_names(path: str) -> list[str]:
    with opened(path) as file:
        return file.schema_arrow.names


def class_names(path: str, column: str) -> list[str]:
    """Returns a column's `ClassLabel` names in id order, or [] if it is not a `ClassLabel`."""
    with opened(path) as file:
        return _names(_item_feature(_features(file).get(column)))


def _features(file: Any) -> dict[str, Any]:
    try:
        return dict(json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):  # Hugging Face `datasets` did not write the file.
        return {}


def _item_feature(feature: Any) -> dict[str, Any]:
    """Unwraps a list feature to its items' feature, in any format that `datasets` has used."""
    if isinstance(feature, list) and feature:
        return _item_feature(feature[0])
    if not isinstance(feature, dict):
        return {}
    return _item_feature(feature["feature"]) if {"feature", "_type"} <= feature.keys() else feature


def _names(feature: dict[str, Any]) -> list[str]:
    return feature.get("names") or [] if feature.get("_type") == "ClassLabel" else []


def _values(column: Any, feature: Any) -> list[Any]:
    # Cast float32 through a string, because a direct cast turns 3.8 into 3.799999952316284.
    if str(column.type) == "float":
        column = column.cast("string").cast("double")
    inner = _item_feature(feature)
    return [x if isinstance(x, str) else _json_value(x, inner) for x in column.to_pylist()]


def _json_value(value: Any, feature: dict[str, Any]) -> Any:
    """Converts a value from pyarrow into one that JSON can represent."""
    match value:
        case None | str() | bool():
            return value
        case int() if names := _names(feature):
            return None if value < 0 else names[value] if value < len(names) else value
        case int():
            return value
        case float():
            return value if math.isfinite(value) else None if math.isnan(value) else str(value)
        case list() | tuple():
            return [_json_value(item, feature) for item in value]
        case dict():
            return {
                key: _json_value(item, _item_feature(feature.get(key)))
                for key, item in value.items()
            }
        case bytes():
            try:
                return value.decode()
            # Wrap binary data in a dict, so that no reader mistakes it for text.
            except UnicodeDecodeError:
                return {"base64": base64.b64encode(value).decode()}
        case datetime.date() | datetime.time():
            return value.isoformat()
    return str(value)  # A decimal keeps all its digits.
