"""Sends what a run says to its log.txt. Its warnings, and some progress, reach the terminal too."""

import contextlib
import io
import logging
import posixpath
import time
from collections.abc import Iterator, Sequence
from typing import Any

from pert_lib import files, flag_text, messages
from pert_lib.messages import log

_SECONDS_BETWEEN_PROGRESS = 20


@contextlib.contextmanager
def to_file(path: str, title: str, warned: set[str] | None) -> Iterator[None]:
    """Appends the block's log and stdout to `path`, so that a resumed run keeps its earlier log.

    `warned` collects the warnings that were shown on the terminal, so that none is shown twice. If
    it is None, no warning is shown there.
    """
    files.make_folder(posixpath.dirname(path))
    with (
        contextlib.closing(_LogFile(path)) as file,
        contextlib.redirect_stdout(file),
        messages.logging_to(_Handler(file, log.handlers, title, warned)),
    ):
        yield


class _LogFile(io.TextIOBase):
    """Flushes seldom on a bucket, where each flush uploads the whole file again."""

    def __init__(self, path: str) -> None:
        self._path, self._flushed_at = path, time.monotonic()
        with files.writing(path):
            self._file = files.open_binary(path, "ab")

    def write(self, text: str) -> int:
        with files.writing(self._path):
            self._file.write(text.encode(errors="replace"))
            if time.monotonic() - self._flushed_at >= files.seconds_between_flushes(self._path):
                self._file.flush()
                self._flushed_at = time.monotonic()
        return len(text)

    def close(self) -> None:
        super().close()
        with files.writing(self._path):
            self._file.close()


class _Handler(logging.Handler):
    def __init__(
        self, file: Any, terminal: Sequence[logging.Handler], title: str, warned: set[str] | None
    ) -> None:
        super().__init__()
        self.setFormatter(messages.Formatter(flag_text.with_flags))
        self._file, self._terminal, self._title, self._warned = file, terminal, title, warned
        self._shown_at = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self._file.write(self.format(record) + "\n")
        message = record.getMessage()
        is_warning = record.levelno == logging.WARNING
        if is_warning and self._warned is not None and message not in self._warned:
            self._warned.add(message)
            self._show(logging.WARNING, f"{self._title}: {message}")
        is_due = time.monotonic() - self._shown_at >= _SECONDS_BETWEEN_PROGRESS
        if is_due and getattr(record, "is_progress", False):
            self._shown_at = time.monotonic()
            self._show(logging.INFO, f"  {message}")

    def _show(self, level: int, message: str) -> None:
        for handler in self._terminal:
            handler.handle(logging.LogRecord(log.name, level, "", 0, message, None, None))
