"""Keeps what was read in a temporary file, so that even a pipe can be gone through again."""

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
    """A list on the local disk, for blocks of items. Its file has no name, so none is left."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        with _explained():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)  # A flush would fail again on a full disk.

    def append(self, block: Any) -> None:
        with _explained():
            self._starts.append(self._file.seek(0, os.SEEK_END))
            pickle.dump(block, self._file)
            self._file.flush()

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Any]:
        for start in self._starts:
            self._file.seek(start)
            yield pickle.load(self._file)


def _explained() -> contextlib.AbstractContextManager[None]:
    return files.writing("a temporary file (TMPDIR names their folder)")


def blocks_of(items: Iterable[_Item], size: int | None) -> Iterator[list[_Item]]:
    """With no `size`, one block holds all the items."""
    items = iter(items)
    while block := list(itertools.islice(items, size)):
        yield block
