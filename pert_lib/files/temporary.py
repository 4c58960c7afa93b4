"""Spools data to a temporary file, so that even input from a pipe can be read more than once."""

import contextlib
import itertools
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from pert_lib import files

_Item = TypeVar("_Item")


class DiskList:
    """An append-only list of pickled blocks, in an unnamed file that is never left behind."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        with _as_storage_error():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        # Close the raw file: closing the buffered one would flush, and fail again on a full disk.
        weakref.finalize(self, self._file.raw.close)

    def append(self, block: Any) -> None:
        with _as_storage_error():
            self._starts.append(self._file.seek(0, os.SEEK_END))
            pickle.dump(block, self._file)
            self._file.flush()

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> Any:
        self._file.seek(self._starts[index])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


def _as_storage_error() -> contextlib.AbstractContextManager[None]:
    return files.writing("a temporary file (TMPDIR names their folder)")


def blocks_of(items: Iterable[_Item], size: int | None) -> Iterator[list[_Item]]:
    """Yields lists of up to `size` items, or a single list of all items if `size` is None."""
    items = iter(items)
    while block := list(itertools.islice(items, size)):
        yield block
