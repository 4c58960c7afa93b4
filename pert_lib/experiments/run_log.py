"""Sends what a run says to its log.txt. Its warnings, and some progress, reach the terminal too."""

import contextlib
import logging
import posixpath
import time
from collections.abc import Iterator, Sequence
from typing import Any

from pert_lib import files, flag_text, log_file, messages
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
        contextlib.closing(log_file.AppendedFile(path)) as file,
        contextlib.redirect_stdout(file),
        messages.logging_to(_Handler(file, log.handlers, title, warned)),
    ):
        yield


class _Handler(logging.Handler):
    def __init__(
        self, file: Any, terminal: Sequence[logging.Handler], title: str, warned: set[str] | None
    ) -> None:
        super().__init__()
        self.setFormatter(messages.Formatter(flag_text.with_flags))
        self._file, self._terminal, self._title, self._warned = file, terminal, title, warned
        self._shown_at = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "quotes_text", False):
            self._file.write(self.format(record) + "\n")
        message = record.getMessage()
        is_warning = record.levelno == logging.WARNING
        if is_warning and self._warned is not None and message not in self._warned:
            self._warned.add(message)
            self._show(logging.WARNING, f"{self._title}: {message}")
        is_due = time.monotonic() - self._shown_at >= _SECONDS_BETWEEN_PROGRESS
        if is_due and record.levelno == logging.INFO and getattr(record, "is_progress", False):
            self._shown_at = time.monotonic()
            self._show(logging.INFO, f"  {message}")

    def _show(self, level: int, message: str) -> None:
        for handler in self._terminal:
            if level >= handler.level:
                handler.handle(logging.LogRecord(log.name, level, "", 0, message, None, None))
