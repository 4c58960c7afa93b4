"""Shows messages, and one progress bar, on standard error."""

import datetime
import logging
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from typing import Self

import tqdm

from pert_lib import messages
from pert_lib.messages import log

_BAR_WIDTH = 10
_SECONDS_BETWEEN_BARS = 0.5  # So shorter work shows no bar at all.
_SECONDS_BETWEEN_LINES = 15.0


class Handler(logging.StreamHandler):
    """Writes each message of the `least` level or higher above any progress bar."""

    def __init__(self, spell: Callable[[str], str], least: int = logging.INFO) -> None:
        super().__init__()
        self.setLevel(least)
        self.setFormatter(messages.Formatter(spell))

    def emit(self, record: logging.LogRecord) -> None:
        with tqdm.tqdm.external_write_mode(self.stream):
            super().emit(record)


class Progress:
    """A bar on a terminal. In a pipe or a file, it logs a plain line now and then instead."""

    def __init__(self, title: str, total: int | None, unit: str, done: int = 0) -> None:
        self.title, self.total, self.done, self._unit = title, total, done, unit
        self.notes: Sequence[str] = ()  # Shown after the count. A narrow terminal drops the last.
        self._shown_at = time.monotonic()
        # The pace is measured from the first update, since that one includes any compiling.
        self._first_update: tuple[float, int] | None = None
        self._is_terminal = sys.stderr.isatty()
        self._bar: tqdm.tqdm | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update(self, count: int) -> None:
        self.done += count
        now = time.monotonic()
        self._first_update = self._first_update or (now, self.done)
        pause = _SECONDS_BETWEEN_BARS if self._is_terminal else _SECONDS_BETWEEN_LINES
        if now - self._shown_at < pause:
            return
        self._shown_at = now
        if self._is_terminal:
            self._draw(self._fields(now))
        else:
            log.info("%s", ", ".join(self._fields(now)), extra={"is_progress": True})

    def _draw(self, fields: list[str]) -> None:
        room = shutil.get_terminal_size().columns - _BAR_WIDTH - len("|| ") - 1
        while len(fields) > 1 and len(", ".join(fields)) > room:
            fields.pop()
        if self._bar is None:
            layout = f"|{{bar:{_BAR_WIDTH}}}| {{desc}}" if self.total else "{desc}"
            self._bar = tqdm.tqdm(bar_format=layout, leave=False, dynamic_ncols=True)
        self._bar.total, self._bar.n = self.total, self.done
        self._bar.set_description_str(", ".join(fields))

    def _fields(self, now: float) -> list[str]:
        count = f"{self.done:,}/{self.total:,}" if self.total else f"{self.done:,}"
        fields = [f"{self.title}: {count} {self._unit}"]
        began, done_before = self._first_update or (now, self.done)
        if self.total and self.done > done_before:
            seconds = (now - began) / (self.done - done_before) * max(self.total - self.done, 0)
            fields.append(f"{datetime.timedelta(seconds=round(seconds))} left")
        return [*fields, *self.notes]
