"""A summary of how a file was parsed, which is logged as one line."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping

from pert_lib.messages import listing, log


@dataclasses.dataclass(frozen=True)
class Report:
    source: str
    layout: str
    amounts: Mapping[str, int]  # Counts, keyed by a description such as "row(s)".
    chosen: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Each role's column.
    ignored: Iterable[str] = ()
    labels: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def log(self) -> None:
        counted = (f"{label[:40]!r} ({count:,})" for label, count in self.labels.most_common())
        parts = {
            "": ", ".join(f"{count:,} {name}" for name, count in self.amounts.items()),
            "took ": ", ".join(f"{role} from {column}" for role, column in self.chosen.items()),
            "ignored ": listing(self.ignored, 30),
            "labels ": listing(counted, 40),
        }
        said = "; ".join(title + part for title, part in parts.items() if part)
        log.info("Read %s as %s: %s.", self.source, self.layout, said)
