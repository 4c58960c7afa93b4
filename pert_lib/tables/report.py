"""A summary of how a file was parsed, which is logged as one line."""

import collections
import dataclasses
from collections.abc import Collection, Mapping

from pert_lib.messages import counted, listing, log

_MOST_SHOWN, _MOST_LOGGED = 3, 40


@dataclasses.dataclass(frozen=True)
class Report:
    source: str
    layout: str
    amounts: Mapping[str, int]  # Counts, keyed by a description such as "row(s)".
    chosen: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Each role's column.
    ignored: Collection[str] = ()
    labels: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def log(self) -> None:
        log.info("%s", brief := self._line(_MOST_SHOWN))
        if (whole := self._line(_MOST_LOGGED)) != brief:
            log.debug("%s", whole)

    def _line(self, limit: int) -> str:
        """`limit` is the number of labels, and of ignored columns, that are named."""
        labels = (f"{label[:40]!r} ({count:,})" for label, count in self.labels.most_common())
        parts = {
            "": ", ".join(counted(count, name) for name, count in self.amounts.items()),
            "took ": ", ".join(f"{role} from {column}" for role, column in self.chosen.items()),
            "ignored ": listing(self.ignored, limit),
            "labels ": listing(labels, limit),
        }
        said = "; ".join(title + part for title, part in parts.items() if part)
        return f"Read {self.source} as {self.layout}: {said}."
