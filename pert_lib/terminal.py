"""Shows messages, and one progress bar, on standard error."""

import datetime
import logging
import sys
import time
from collections.abc import Callable
from typing import Self

import tqdm

from pert_lib import messages
from pert_lib.messages import log

_SECONDS_BEFORE_A_BAR = 1.0  # Shorter work ends before anyone could read one.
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
        self.note = ""  # What to show after the count, such as the loss.
        self._shown_at = time.monotonic()
        # The pace is measured from the first update, since that one includes any compiling.
        self._first_update: tuple[float, int] | None = None
        self._bar = tqdm.tqdm(
            desc=self._line(self._shown_at),
            total=total,
            initial=done,
            bar_format="{percentage:3.0f}% |{bar:15}| {desc}" if total else "{desc}",
            delay=_SECONDS_BEFORE_A_BAR,
            dynamic_ncols=True,
            miniters=0,
            leave=False,
            disable=not sys.stderr.isatty(),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def update(self, count: int) -> None:
        self.done += count
        now = time.monotonic()
        self._first_update = self._first_update or (now, self.done)
        if not self._bar.disable:
            self._bar.total, self._bar.desc = self.total, self._line(now)
            self._bar.update(count)
        elif now - self._shown_at >= _SECONDS_BETWEEN_LINES:
            self._shown_at = now
            log.info("%s", self._line(now), extra={"is_progress": True})

    def _line(self, now: float) -> str:
        parts = [f"{self.done:,}" + (f"/{self.total:,}" if self.total else "") + f" {self._unit}"]
        began, done_before = self._first_update or (now, self.done)
        if self.total and self.done > done_before:
            seconds = (now - began) / (self.done - done_before) * max(self.total - self.done, 0)
            parts.append(f"{datetime.timedelta(seconds=round(seconds))} left")
        return f"{self.title}: {', '.join(filter(None, [*parts, self.note]))}"
