"""Keeps all that a job logs in its `output_dir`, so that the terminal can show less."""

import contextlib
import io
import logging
import time
from collections.abc import Callable, Iterator

from pert_lib import files, messages, terminal
from pert_lib.messages import log

# Not log.txt, to which many users redirect a command's output.
NAME = "pert.log"


@contextlib.contextmanager
def reporting(spell: Callable[[str], str], least: int = logging.INFO) -> Iterator[None]:
    """Sends the block's log to the terminal from the level `least`, and all of it to the file."""
    file = _Handler(spell)
    with (
        contextlib.closing(file),
        messages.logging_to(terminal.Handler(spell, least), file),
        _tensorflow_as_detail(),
    ):
        yield
        file.write_held_lines()


def keep_in(folder: str) -> None:
    """Names the log's folder. The first call counts, so a teacher logs in its student's."""
    for handler in log.handlers:
        if isinstance(handler, _Handler):
            handler.folder = handler.folder or folder


@contextlib.contextmanager
def _tensorflow_as_detail() -> Iterator[None]:
    """TensorFlow's notes and warnings are about our use of it, which a user cannot change."""

    def passes(record: logging.LogRecord) -> bool:
        if record.levelno < logging.ERROR:
            log.debug("%s: %s", record.name, record.getMessage())
        return record.levelno >= logging.ERROR

    (logger := logging.getLogger("tensorflow")).addFilter(passes)
    try:
        yield
    finally:
        logger.removeFilter(passes)


class _Handler(logging.Handler):
    """Holds its lines until the work is under way, so that a refused command writes nothing."""

    def __init__(self, spell: Callable[[str], str]) -> None:
        super().__init__()
        self.setFormatter(messages.Formatter(spell))
        self.folder: str | None = None
        self._lines: list[str] = []
        self._file: AppendedFile | None = None

    def emit(self, record: logging.LogRecord) -> None:
        # Whoever is given the model's folder must not get the user's texts with it.
        if not getattr(record, "quotes_text", False):
            self._lines.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {self.format(record)}\n")
        # The first report of progress shows that the command has passed its checks.
        if self._file or getattr(record, "is_progress", False):
            self.write_held_lines()

    def write_held_lines(self) -> None:
        # A run matters more than its log. Lines that cannot be written now are tried again later.
        with contextlib.suppress(files.StorageError):
            if self.folder:
                self._file = self._file or AppendedFile(files.join(self.folder, NAME))
                self._file.write("".join(self._lines))
                self._lines.clear()

    def close(self) -> None:
        super().close()
        if file := self._file:
            self._file = None
            with contextlib.suppress(files.StorageError):
                file.close()


class AppendedFile(io.TextIOBase):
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
