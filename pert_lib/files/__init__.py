"""Reading and writing files, wherever they are: on a disk, at `gs://` or at `ram://`."""

import codecs
import contextlib
import contextvars
import hashlib
import io
import json
import os
import pathlib
import posixpath
import re
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import xopen

from pert_lib.fields import comma_list
from pert_lib.files import storage
from pert_lib.messages import UserError

join = posixpath.join
DATA_ENCODING = contextvars.ContextVar("DATA_ENCODING", default="utf-8")
MAX_LINE_CHARACTERS = 10_000_000
HEAD_BYTES = 1 << 16
PARQUET_SIGNATURE = b"PAR1\x15"
_UNPACK = "Unpack it, and name the text files inside."
# Formats that are not text, with the message for each. They are recognised by their first bytes,
# because a pipe has no file extension.
_NOT_TEXT = {
    PARQUET_SIGNATURE: "Parquet, which is read only as data, and not piped or compressed again.",
    rb"ARROW1|\xff{4}": "an Arrow file. Save its rows as Parquet.",
    rb"PK\x03\x04.*xl/(work|theme|_rels)": "an Excel workbook. As data, it must be named *.xlsx.",
    rb"PK\x03\x04": f"a zip archive. {_UNPACK}",
    rb".{257}ustar(\x00|  \x00)": f"a tar archive. {_UNPACK}",
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself. Run git lfs pull.",
    rb"\xd0\xcf\x11\xe0": "an old Office file (xls or doc). Save it as CSV or text.",
}
_ENCODING_SIGNATURES = {
    rb"\xff\xfe\0\0|\0\0\xfe\xff": "utf-32",
    rb"\xff\xfe|\xfe\xff|\0?([^\0]\0){4}": "utf-16",
    rb"\xef\xbb\xbf": "utf-8",
}


class StorageError(UserError):
    """A storage operation failed. This does not mean that the file is absent."""


def detail(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).split("} ")[-1].split(" [Op:")[0]


@contextlib.contextmanager
def _as_storage_error(problem: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # TensorFlow does the I/O for checkpoints and TFRecords, and raises its own error types.
        tf = sys.modules.get("tensorflow")
        if not isinstance(error, OSError) and not (tf and isinstance(error, tf.errors.OpError)):
            raise
        # TensorFlow raises the same error type for a full disk and for running out of memory.
        if re.search(r"\bOOM when|[Oo]ut of memory|allocate memory", str(error)):
            raise MemoryError(detail(error)) from None
        if isinstance(error, storage.UnknownScheme):
            advice = "This scheme is not supported. Use a local path, a mounted folder or gs://."
        raise StorageError(f"{problem}: {detail(error)}. {advice}") from None


def reading(path: str) -> contextlib.AbstractContextManager[None]:
    """Turns a failure to read or list `path` into a `StorageError`."""
    return _as_storage_error(f"Cannot read {path}", "Check its permissions, and try again.")


def writing(path: str) -> contextlib.AbstractContextManager[None]:
    """Turns a failure to write `path`, such as a full disk, into a `StorageError`."""
    return _as_storage_error(
        f"Cannot write {path}", "Check the path, its permissions and the free space."
    )


def open_binary(path: str, mode: str = "rb") -> Any:
    return storage.of(path).open(path, mode)


def stat(path: str) -> storage.Stat | None:
    """Returns None only if `path` certainly does not exist. Other failures raise `StorageError`."""
    with reading(path):
        try:
            return storage.of(path).stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None


def is_file(path: str) -> bool:
    return (found := stat(path)) is not None and not found.is_directory


def is_folder(path: str) -> bool:
    return (found := stat(path)) is not None and found.is_directory


def is_stream(path: str) -> bool:
    """Whether `path` is a pipe or a terminal, which has no size and can be read only once."""
    if path == storage.STANDARD_INPUT:
        return True
    return pathlib.Path(path).is_fifo() or pathlib.Path(path).is_char_device()


def begins_with(path: str, signature: bytes) -> bool:
    """Whether the file starts with `signature`. Always False for a pipe: reading consumes it."""
    if is_stream(path) or not is_file(path):
        return False
    with RawFile(path) as file:
        return file.read(len(signature)) == signature


def is_remote(path: str) -> bool:
    return "://" in path.removeprefix("file://")


def canonical(path: str) -> str:
    """Normalises `path`, so that different paths to the same file compare equal."""
    path = "/dev/stdin" if path == storage.STANDARD_INPUT else path
    return path.rstrip("/") if is_remote(path) else os.path.realpath(path.removeprefix("file://"))


def seconds_between_flushes(path: str) -> float:
    """How long to wait between flushes of a file that keeps growing.

    A bucket cannot append, so each flush uploads the whole file again.
    """
    return 300 if is_remote(path) else 0


def require_file(path: str) -> None:
    if not is_file(path):
        problem = "is a folder, not a file" if is_folder(path) else "does not exist"
        raise UserError(f"{path} {problem}.")


def refuse_overwriting(outputs: Iterable[str], inputs: Iterable[str | None]) -> None:
    taken = {canonical(path): path for path in inputs if path}
    for output in outputs:
        if path := taken.get(canonical(output)):
            raise UserError(
                f"The output {output} would overwrite the input {path}. Move the input, or "
                "choose another place for the output."
            )


def refuse_replacing(path: str, is_of_kind: Callable[[bytes], bool], kind: str) -> None:
    """Raises if `path` holds another kind of data, such as a corpus given as output by mistake.

    `is_of_kind` gets the file's first bytes, and returns whether it is safe to replace.
    """
    found = stat(path)
    if not found or found.is_directory or not found.length:
        return
    with reading(path), open_binary(path) as file:
        head = file.read(HEAD_BYTES)
    if not is_of_kind(head):
        raise UserError(
            f"The output {path} exists, and does not hold {kind}. Check that input and output are "
            "not swapped. To replace the file, remove it first."
        )


def names_in(folder: str) -> list[str]:
    """Lists a folder's entries, sorted. A missing folder gives [], and an unreadable one raises."""
    if not is_folder(folder := folder or "."):
        return []
    with reading(folder):
        return sorted(storage.of(folder).listdir(folder))


def hidden(path: str, suffix: str) -> str:
    """Returns a hidden path next to `path`, which a pattern such as `train*` will not match.

    For example, `hidden("out/train", ".partial")` is "out/.train.partial".
    """
    folder, name = posixpath.split(path)
    return join(folder, f".{name}{suffix}")


def expand(patterns: str, setting: str) -> list[str]:
    """Expands comma-separated paths and glob patterns. Each must match at least one file."""
    paths: list[str] = []
    for pattern in comma_list(patterns):
        matches = [pattern] if is_file(pattern) else _matching_files(pattern)
        if not matches:
            raise UserError(f"`{setting}`: no file matches {pattern}.{_pattern_hint(pattern)}")
        paths += matches
    if not paths:
        raise UserError(f"`{setting}` names no file.")
    return paths


def _pattern_hint(name: str) -> str:
    if is_folder(name):
        return f" For all the files in it, write '{join(name, '*')}'."
    return f" For its shards, write '{name}-*'." if _matching_files(f"{name}-*-of-*") else ""


def _matching_files(pattern: str) -> list[str]:
    with reading(pattern):
        matches = sorted(storage.of(pattern).glob(pattern))
    return [x for x in matches if not posixpath.basename(x).startswith(".") and not is_folder(x)]


def fingerprint(path: str, whole: bool = False) -> str:
    """Identifies a file by its size and a hash of its first bytes, regardless of its path.

    With `whole`, the entire file is hashed, which is the only way to detect every change.
    """
    if is_stream(path):
        raise UserError(f"{path} is a pipe, but is needed more than once. Save it to a file.")
    with reading(path), open_binary(path) as file:
        digest = hashlib.sha256(file.read(HEAD_BYTES))
        while whole and (block := file.read(1 << 22)):
            digest.update(block)
        return f"{storage.of(path).stat(path).length}-{digest.hexdigest()[:16]}"


class RawFile(io.RawIOBase):
    """Wraps a local or remote file in the interface that the standard library and pyarrow read."""

    def __init__(self, path: str, on_read: Callable[[int], object] | None = None) -> None:
        self._path, self._on_read = path, on_read
        with reading(path):
            self._file = open_binary(path)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with reading(self._path):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        if self._on_read:
            self._on_read(len(data))
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with reading(self._path):
            self._file.seek(offset, whence)
            return self._file.tell()

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()


def read_lines(
    path: str,
    on_read: Callable[[int], object] | None = None,
    limit: int = MAX_LINE_CHARACTERS,
    newline: str | None = None,
    encoding: str | None = None,
) -> Iterator[str]:
    """Streams the lines of a text file or pipe, without their endings.

    gzip, bzip2, xz and Zstandard are decompressed. `newline` has the same meaning as in `open`.
    Callers pass `encoding` only for data files, whose encoding the user may set. All other files
    are UTF-8.
    """
    for number, piece in enumerate(read_pieces(path, limit + 1, on_read, newline, encoding), 1):
        if len(line := piece.removesuffix("\n")) > limit:
            raise UserError(f"{path}, line {number}: over {limit:,} characters. Split it.")
        yield line


def read_pieces(
    path: str,
    size: int,
    on_read: Callable[[int], object] | None = None,
    newline: str | None = None,
    encoding: str | None = None,
) -> Iterator[str]:
    """Like `read_lines`, but keeps line endings and yields at most `size` characters at a time."""
    require_file(path)
    raw = io.BufferedReader(RawFile(path, on_read), 1 << 18)
    # pzstd starts its output with a skippable frame, which xopen does not recognise as Zstandard.
    is_pzstd = raw.peek(4).startswith(b"P*M\x18")
    stream: Any = xopen.xopen(raw, "rb", threads=0, format="zst" if is_pzstd else None)
    # Invalid bytes are decoded as surrogates, which make `piece.encode()` fail below. That way the
    # error can name the line that they are on.
    name = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
    text = io.TextIOWrapper(stream, name + "-sig" * (name == "utf-8"), "surrogateescape", newline)
    number = 0
    try:
        head = stream.peek(512)
        for signature, what in _NOT_TEXT.items():
            if re.match(signature, head, re.DOTALL):
                raise UserError(f"{path}, line 1: this is {what}")
        shown = next((x for sign, x in _ENCODING_SIGNATURES.items() if re.match(sign, head)), name)
        if not name.startswith(shown):
            raise _misencoded(path, 1, f"{name.upper()} but {shown.upper()}", encoding and shown)
        while piece := text.readline(size):
            piece.encode()
            number += piece.endswith("\n")
            yield piece
    except UnicodeError:
        others = encoding and "the right one, such as gbk, gb18030, big5, cp1252 or utf-16-le"
        raise _misencoded(path, number + 1, name.upper(), others) from None
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Each decompressor has an error of its own.
        raise UserError(f"{path} is truncated or damaged after line {number}: {error}") from None


def _misencoded(path: str, line: int, problem: str, others: str | None) -> UserError:
    flag = f", or pass `encoding` with {others}" if others else ""
    return UserError(
        f"{path}, line {line}: this is not {problem} text. Save the file as UTF-8 (in Excel, as "
        f'"CSV UTF-8"){flag}.'
    )


@contextlib.contextmanager
def using_encoding(encoding: str) -> Iterator[None]:
    """Sets `DATA_ENCODING` for the block."""
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"`encoding={encoding}` is unknown. Try gbk, big5 or cp1252.") from None
    token = DATA_ENCODING.set(encoding)
    try:
        yield
    finally:
        DATA_ENCODING.reset(token)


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
    return parse_json(read_text(path, limit=2**31), path)  # A dataset may be a single line.


def read_json_object(path: str) -> dict[str, Any]:
    value = read_json(path)
    if not isinstance(value, dict):
        raise UserError(f"{path} must hold a JSON object.")
    return value


def make_folder(folder: str) -> None:
    if is_file(folder):
        raise UserError(f"{folder} is a file, where a folder is needed.")
    with writing(folder):
        storage.of(folder).makedirs(folder or ".")


def remove(path: str) -> None:
    with writing(path), contextlib.suppress(FileNotFoundError):
        storage.of(path).remove(path)


def remove_folder(path: str) -> None:
    with writing(path):
        storage.of(path).remove_tree(path)


def clear(folder: str) -> None:
    """Removes everything in the folder except hidden entries."""
    for path in (join(folder, name) for name in names_in(folder) if not name.startswith(".")):
        (remove_folder if is_folder(path) else remove)(path)


@contextlib.contextmanager
def staged(path: str, is_locked: bool = False) -> Iterator[str]:
    """Yields a hidden temporary path, which is renamed to `path` only if the block succeeds.

    On a bucket a rename is a copy and a delete, but the new object still appears atomically. The
    temporary name is unique to this job. If the caller holds a lock on `path` (`is_locked`), the
    name is fixed instead, so that the partial file of a killed job is overwritten.
    """
    if is_folder(path):
        raise UserError(f"{path} is a folder, where a file is to be written.")
    if path == storage.STANDARD_INPUT:
        raise UserError(f"{path} stands for standard input. Name a file to write.")
    make_folder(posixpath.dirname(path))
    partial = hidden(path, ".partial" if is_locked else f".{uuid.uuid4().hex[:12]}.partial")
    try:
        with writing(path), open_binary(partial, "wb") as file:
            file.write(b"")  # Fail before the work is done if the path is not writable.
        yield partial
        with writing(path):
            storage.of(path).rename(partial, path)
    except BaseException:
        with contextlib.suppress(StorageError):  # The first error is the one to report.
            remove(partial)
        raise


@contextlib.contextmanager
def writer(path: str) -> Iterator[Callable[[str | bytes], None]]:
    """Yields a function that appends to the file. The file appears only if the block succeeds."""
    with staged(path) as partial:
        with writing(path):
            file = open_binary(partial, "wb")

        def add(piece: str | bytes) -> None:
            with writing(path):
                file.write(piece.encode(errors="replace") if isinstance(piece, str) else piece)

        try:
            # This is outside `writing`, so that the caller's errors are not blamed on the disk.
            yield add
        except BaseException:
            with contextlib.suppress(OSError):
                file.close()
            raise
        with writing(path):
            file.close()


def write(path: str, content: str | bytes | Iterator[str]) -> None:
    with writer(path) as add:
        for piece in [content] if isinstance(content, str | bytes) else content:
            add(piece)


@contextlib.contextmanager
def removed_if_unused(folder: str | None) -> Iterator[None]:
    """If the block fails, removes `folder` and its parents, where they are new and still empty."""
    path = pathlib.Path(canonical(folder)) if folder and not is_remote(folder) else None
    new = [x for x in (path, *path.parents) if not os.path.exists(x)] if path else []
    try:
        yield
    except BaseException:
        for empty in new:
            with contextlib.suppress(OSError):
                empty.rmdir()
        raise


def check_writable(folder: str) -> None:
    """Creates the folder if needed and tests writing to it, so that a job fails before its work."""
    make_folder(folder)
    probe = join(folder, f".probe-{uuid.uuid4().hex[:12]}")
    with writing(folder), open_binary(probe, "wb") as file:
        file.write(b"")
    remove(probe)


def write_json(path: str, value: Any) -> None:
    write(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
