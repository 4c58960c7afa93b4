"""Reading and writing through `tf.io.gfile`, so that any path may be local, `gs://` or `ram://`."""

import bz2
import contextlib
import gzip
import hashlib
import io
import json
import posixpath
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from pert_lib.cli import comma_list
from pert_lib.messages import UserError

gfile = tf.io.gfile
join = posixpath.join
MAX_LINE_CHARACTERS = 10_000_000
_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}


def is_file(path: str) -> bool:
    return gfile.exists(path) and not gfile.isdir(path)


def require_file(path: str) -> None:
    if not is_file(path):
        problem = "is a folder, not a file" if gfile.exists(path) else "does not exist"
        raise UserError(f"{path} {problem}.")


def names_in(folder: str) -> list[str]:
    folder = folder or "."
    return sorted(name.strip("/") for name in gfile.listdir(folder)) if gfile.isdir(folder) else []


def hidden(path: str, suffix: str) -> str:
    """A name beside `path` that no pattern for `path` and its like will match."""
    folder, name = posixpath.split(path)
    return join(folder, f".{name}{suffix}")


def expand(patterns: str, flag: str) -> list[str]:
    """The files that comma-separated paths and patterns name. Each pattern must match one."""
    paths: list[str] = []
    for pattern in comma_list(patterns):
        try:
            matches = [pattern] if is_file(pattern) else sorted(gfile.glob(pattern))
        except tf.errors.NotFoundError:
            matches = []
        if matches != [pattern]:
            matches = [path for path in matches if not posixpath.basename(path).startswith(".")]
        matches = [path for path in matches if not gfile.isdir(path)]
        if not matches:
            hint = f" For all the files in it, write '{join(pattern, '*')}'."
            raise UserError(f"--{flag}: no file matches {pattern}.{hint * gfile.isdir(pattern)}")
        paths += matches
    if not paths:
        raise UserError(f"--{flag} names no file.")
    return paths


def fingerprint(path: str, whole: bool = False) -> str:
    """Tells one file from another by size and first bytes, or `whole` content, wherever it is."""
    with gfile.GFile(path, "rb") as file:
        content = file.read(-1 if whole else 1 << 16)
        return f"{file.size()}-{hashlib.sha256(content).hexdigest()[:16]}"


class _RawFile(io.RawIOBase):
    """A GFile as the standard library's readers need it."""

    def __init__(self, path: str, on_read: Callable[[int], object] | None) -> None:
        self._file, self._on_read = gfile.GFile(path, "rb"), on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        if self._on_read:
            self._on_read(len(data))
        return len(data)


def read_lines(
    path: str, on_read: Callable[[int], object] | None = None, limit: int = MAX_LINE_CHARACTERS
) -> Iterator[str]:
    """Streams the lines of a UTF-8 file, without their endings. `.gz` and `.bz2` are unpacked."""
    require_file(path)
    stream: Any = io.BufferedReader(_RawFile(path, on_read), 1 << 18)
    if decompress := _DECOMPRESSORS.get(posixpath.splitext(path)[1].lower()):
        stream = decompress(stream)
    # Escaping bad bytes, then encoding each line, finds the line that they are on.
    text = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
    number = 0
    try:
        while line := text.readline(limit + 1):
            number += 1
            line = line.removesuffix("\n")
            if len(line) > limit:
                raise UserError(f"{path}, line {number}: over {limit:,} characters. Split it.")
            line.encode()
            yield line
    except UnicodeEncodeError:
        raise UserError(
            f"{path}, line {number}: this is not UTF-8 text. Save the file as UTF-8."
        ) from None
    except (EOFError, OSError, zlib.error) as error:
        raise UserError(f"{path} is truncated or damaged after line {number}: {error}") from None


def read_text(path: str, limit: int = MAX_LINE_CHARACTERS) -> str:
    return "\n".join(read_lines(path, limit=limit))


def parse_json(text: str, path: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {first_line + error.lineno - 1}: not valid JSON, or cut short "
            f"({error.msg}, at column {error.colno})."
        ) from None
    except (RecursionError, ValueError):
        raise UserError(f"{path}, line {first_line}: the JSON is too deep or large.") from None


def read_json(path: str) -> Any:
    return parse_json(read_text(path, limit=2**31), path)  # A data set may be one line.


def read_json_object(path: str) -> dict[str, Any]:
    value = read_json(path)
    if not isinstance(value, dict):
        raise UserError(f"{path} must hold a JSON object.")
    return value


@contextlib.contextmanager
def writing(path: str) -> Iterator[None]:
    """Turns a failure to write `path`, such as a full disk, into a message."""
    try:
        yield
    except (tf.errors.OpError, OSError) as error:
        detail = str(error).split("} ")[-1].split(" [Op:")[0]
        raise UserError(
            f"Cannot write {path}: {detail}. Check the path, its permissions and the free space."
        ) from None


def make_folder(folder: str) -> None:
    if is_file(folder):
        raise UserError(f"{folder} is a file, where a folder is needed.")
    with writing(folder):
        gfile.makedirs(folder or ".")


@contextlib.contextmanager
def staged(path: str) -> Iterator[str]:
    """Yields a hidden name to write to, which becomes `path` only if the block succeeds.

    On a bucket a rename is a copy and a delete, but the new object still appears whole.
    """
    if gfile.isdir(path):
        raise UserError(f"{path} is a folder, where a file is to be written.")
    make_folder(posixpath.dirname(path))
    partial = hidden(path, ".partial")
    try:
        with writing(path), gfile.GFile(partial, "wb") as file:
            file.write(b"")  # An unwritable place fails before the work.
        yield partial
        with writing(path):
            gfile.rename(partial, path, overwrite=True)
    finally:
        if gfile.exists(partial):
            gfile.remove(partial)


def write(path: str, content: str | bytes | Iterator[str]) -> None:
    with staged(path) as partial, writing(path), gfile.GFile(partial, "wb") as file:
        for piece in [content] if isinstance(content, str | bytes) else content:
            file.write(piece.encode(errors="replace") if isinstance(piece, str) else piece)


def check_writable(folder: str) -> None:
    """Makes the folder if need be, and fails now rather than at the first result."""
    write(join(folder, ".probe"), "")
    gfile.remove(join(folder, ".probe"))


def write_json(path: str, value: Any) -> None:
    write(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
