"""Turns data in memory into the contents of a file, so that the scripts' readers read it."""

import io
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pert_lib.messages import UserError, listing

Data = Any  # A path, strings, dicts, a pandas or Arrow table, or a `datasets.Dataset`.
_KINDS = "a path, a list of strings or of dicts, a pandas or Arrow table, or a datasets.Dataset"


def is_path(data: Data) -> bool:
    """Whether `data` is a path, or a list of `os.PathLike`s. A list of strings counts as texts."""
    paths = data if isinstance(data, Sequence) and data else [data]
    return isinstance(data, str) or all(isinstance(x, os.PathLike) for x in paths)


def as_file(data: Data, keyword: str) -> tuple[bytes, str]:
    """Serialises `data`. Returns the file's bytes and its suffix: parquet or jsonl."""
    import pyarrow.parquet  # It is too large to import for a model that only predicts.

    if isinstance(data, Mapping) and any(map(_library_of, data.values())):
        raise UserError(f"`{keyword}` has the splits {listing(data)}. Pass one of them.")
    if isinstance(data, bytes) or not (isinstance(data, Iterable) or _library_of(data)):
        raise UserError(f"`{keyword}` must be {_KINDS}, not {type(data).__name__}.")
    try:
        if isinstance(data, Mapping) or _library_of(data):
            pyarrow.parquet.write_table(table := _as_arrow(data), file := io.BytesIO())
            count, content, suffix = len(table), file.getvalue(), "parquet"
        else:
            lines = [_as_line(row, f"`{keyword}`, row {i}") for i, row in enumerate(data, 1)]
            count, content, suffix = len(lines), "".join(lines).encode(), "jsonl"
    except UserError:
        raise
    except (pyarrow.ArrowException, TypeError, ValueError) as error:
        raise UserError(f"`{keyword}` cannot be read as a table: {error}") from None
    if not count:
        raise UserError(f"`{keyword}` is empty.")
    return content, suffix


def _library_of(data: Data) -> str | None:
    """The library that a table comes from, or None if `data` is not a table.

    The library is recognised by the object's attributes, so none has to be installed.
    """
    if hasattr(data, "with_format") and hasattr(data, "num_rows"):
        return None if isinstance(data, Mapping) else "datasets"
    if hasattr(data, "columns") and hasattr(data, "iloc"):
        return "pandas"
    return "arrow" if hasattr(data, "schema") and hasattr(data, "__arrow_c_stream__") else None


def _as_arrow(data: Data) -> Any:
    import pyarrow

    match _library_of(data):
        # `with_format` respects the dataset's shuffles and filters. The metadata has the label
        # names.
        case "datasets":
            described = data.features.arrow_schema.metadata
            return data.with_format("arrow")[:].replace_schema_metadata(described)
        case "pandas":
            return pyarrow.Table.from_pandas(data, preserve_index=False)
    return pyarrow.table(data)


def _as_line(row: object, place: str) -> str:
    if not isinstance(row, str | Mapping):
        raise UserError(f"{place}: {row!r:.40} is neither a string nor a dict.")
    values = {"text": row} if isinstance(row, str) else row
    # NaN is how pandas writes an empty cell.
    cells = {k: None if isinstance(x, float) and math.isnan(x) else x for k, x in values.items()}
    return json.dumps(cells, default=_plain) + "\n"


def _plain(value: object) -> object:
    """Converts a value that `json` cannot serialise.

    A NumPy float goes through `str`, since `float` turns a float32's 3.8 into 3.799999952316284.
    """
    if isinstance(value, np.floating):
        return float(str(value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return sorted(value) if isinstance(value, set | frozenset) else str(value)
