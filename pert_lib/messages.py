"""How the project speaks to its user: one log, and one kind of error.

A message marks each setting that it names with backticks: `vocab_file`, or `recipe=bert`. The
command line and the Python API each spell such a name in their own way, through `spelled`.

`log.info` is for what a user needs to see: what was read, what was chosen and what came of it.
`log.debug` is for the rest, which goes only to the log file.
"""

import contextlib
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

log = logging.getLogger("pert")
_SETTING = re.compile(r"`(?P<name>\w+)(?P<value>=[^`]*)?`")


class UserError(ValueError):
    """A problem that the user can fix. Scripts print its message without a traceback."""


def spelled(message: str, names: Mapping[str, str], form: str) -> str:
    """Rewrites the settings that `message` names in backticks.

    `names` maps a setting to the name to show, and `form` is a format string around it. With
    {"train_file": "train"} and "<{}>", `train_file=a.csv` becomes <train=a.csv>. A setting that is
    not in `names` is left alone.
    """

    def spell(setting: re.Match[str]) -> str:
        if setting["name"] not in names:
            return setting[0]
        return form.format(names[setting["name"]] + (setting["value"] or ""))

    return _SETTING.sub(spell, message)


class Formatter(logging.Formatter):
    """Marks warnings and errors as such, and passes each message through `spell`."""

    def __init__(self, spell: Callable[[str], str]) -> None:
        super().__init__()
        self._spell = spell

    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        return level + self._spell(record.getMessage())


@contextlib.contextmanager
def logging_to(*handlers: logging.Handler) -> Iterator[None]:
    """Sends the whole log to these `handlers` alone for the block."""
    before, propagate, level = log.handlers, log.propagate, log.level
    log.handlers, log.propagate = list(handlers), False
    log.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        log.handlers, log.propagate = before, propagate
        log.setLevel(level)


def listing(items: Iterable[object], limit: int = 12) -> str:
    """The first few items, for a message."""
    names = [str(item) for item in items]
    limit += len(names) == limit + 1  # One more name is no longer than "and 1 more".
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def counted(count: int, noun: str) -> str:
    """With the `noun` "row(s)", this gives "1 row" or "2,000 rows"."""
    return f"{count:,} {noun.replace('(s)', '' if count == 1 else 's')}"


def left_out(path: str, count: int, total: int, what: str, remedy: str, most: float = 0.5) -> None:
    """Warns that `count` of a file's `total` items are unusable. Fails above the share `most`."""
    said = f"{path}: {count:,} of {total:,} {what}."
    if count > max(most * total, 1):
        raise UserError(f"{said} That is too many to leave out. {remedy}")
    if count:
        log.warning("%s They are not trained on.", said, extra={"quotes_text": True})
        log.debug("%s: %s of %s are not trained on.", path, f"{count:,}", f"{total:,}")
