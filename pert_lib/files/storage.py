"""Storage backends: the local disk, standard input and buckets. All raise `OSError` on failure.

TensorFlow takes seconds to import, so it is used only for paths with a scheme, such as `gs://`.
"""

import contextlib
import glob
import importlib
import os
import shutil
import stat
from collections.abc import Iterator
from typing import Any, NamedTuple

STANDARD_INPUT = "-"


class UnknownScheme(OSError):
    """TensorFlow has no file system for the path's scheme."""


class Stat(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool


class Disk:
    def stat(self, path: str) -> Stat:
        found = os.stat(path)
        return Stat(found.st_size, found.st_mtime_ns, stat.S_ISDIR(found.st_mode))

    def open(self, path: str, mode: str) -> Any:
        return open(path, mode)

    def listdir(self, folder: str) -> list[str]:
        return os.listdir(folder)

    def glob(self, pattern: str) -> list[str]:
        return glob.glob(pattern, include_hidden=True)

    def makedirs(self, folder: str) -> None:
        os.makedirs(folder, exist_ok=True)

    def rename(self, path: str, new_path: str) -> None:
        os.replace(path, new_path)

    def remove(self, path: str) -> None:
        os.remove(path)

    def remove_tree(self, folder: str) -> None:
        shutil.rmtree(folder)


class StandardInput(Disk):
    """Reads file descriptor 0, because /dev/stdin cannot be opened when it is a socket."""

    def stat(self, path: str) -> Stat:
        found = os.fstat(0)
        return Stat(found.st_size, found.st_mtime_ns, is_directory=False)

    def open(self, path: str, mode: str) -> Any:
        return open(0, mode, closefd=False)


class Bucket(Disk):
    """Any path that `tf.io.gfile` supports, so that we see the same files as TensorFlow does."""

    def stat(self, path: str) -> Stat:
        with _gfile() as gfile:
            found = gfile.stat(path)
        return Stat(found.length, found.mtime_nsec, found.is_directory)

    def open(self, path: str, mode: str) -> Any:
        with _gfile() as gfile:
            return _BucketFile(gfile.GFile(path, mode))

    def listdir(self, folder: str) -> list[str]:
        with _gfile() as gfile:
            return [name.strip("/") for name in gfile.listdir(folder)]

    def glob(self, pattern: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError), _gfile() as gfile:
            return gfile.glob(pattern)
        return []

    def makedirs(self, folder: str) -> None:
        with _gfile() as gfile:
            gfile.makedirs(folder)

    def rename(self, path: str, new_path: str) -> None:
        with _gfile() as gfile:
            gfile.rename(path, new_path, overwrite=True)

    def remove(self, path: str) -> None:
        with _gfile() as gfile:
            gfile.remove(path)

    def remove_tree(self, folder: str) -> None:
        with _gfile() as gfile:
            gfile.rmtree(folder)


class _BucketFile(contextlib.AbstractContextManager):
    """Wraps a GFile so that every method raises `OSError` on failure.

    A GFile is opened lazily, on first use, so any call may be the one that fails.
    """

    def __init__(self, file: Any) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        if not callable(member := getattr(self._file, name)):
            return member

        def call(*arguments: Any) -> Any:
            with _gfile():
                return member(*arguments)

        return call

    def __exit__(self, *_: object) -> None:
        self.close()


@contextlib.contextmanager
def _gfile() -> Iterator[Any]:
    # The import takes seconds, and only buckets need it.
    tf = importlib.import_module("tensorflow")
    try:
        yield tf.io.gfile
    except tf.errors.NotFoundError as error:
        raise FileNotFoundError(error.message) from None
    except tf.errors.UnimplementedError as error:
        raise UnknownScheme(error.message) from None
    # This includes a failed DNS lookup, which TensorFlow reports as a "failed precondition".
    except tf.errors.OpError as error:
        raise OSError(error.message) from None


def of(path: str) -> Disk:
    if path == STANDARD_INPUT:
        return StandardInput()
    return Bucket() if "://" in path else Disk()
