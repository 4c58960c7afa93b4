"""The one line in which a reader says what it understood."""

import collections
from collections.abc import Iterable, Mapping

from pert_lib.messages import listing, log


def log_reading(
    source: str,
    layout: str,
    amounts: Mapping[str, int],
    chosen: Mapping[str, str] | None = None,
    ignored: Iterable[str] = (),
    labels: collections.Counter[str] | None = None,
) -> None:
    """`amounts` are by what was counted, and `chosen` gives each role's column or key."""
    commonest = labels.most_common() if labels else []
    counted = (f"{label[:40]!r} ({count:,})" for label, count in commonest)
    parts = {
        "": ", ".join(f"{count:,} {name}" for name, count in amounts.items()),
        "took ": ", ".join(f"{role} from {column}" for role, column in (chosen or {}).items()),
        "ignored ": listing(ignored, 30),
        "labels ": listing(counted, 40),
    }
    said = "; ".join(title + part for title, part in parts.items() if part)
    log.info("Read %s as %s: %s.", source, layout, said)
