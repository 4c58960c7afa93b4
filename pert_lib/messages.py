"""How the project speaks to its user: one log, and one kind of error."""

import logging
from collections.abc import Iterable

log = logging.getLogger("pert")


class UserError(ValueError):
    """A problem that the user can fix. Scripts print its message without a traceback."""


def listing(items: Iterable[object], limit: int = 12) -> str:
    """The first few items, for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def left_out(path: str, count: int, total: int, what: str, remedy: str, most: float = 0.5) -> None:
    """Counts what cannot be used, and refuses a file in which that is over `most` of it."""
    said = f"{path}: {count:,} of {total:,} {what}."
    if count > max(most * total, 1):
        raise UserError(f"{said} That is too many to leave out. {remedy}")
    if count:
        log.warning("%s They are not trained on.", said)
