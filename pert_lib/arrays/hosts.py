"""Which rows of a global batch belong to which host."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple


class Host(NamedTuple):
    """Hosts take equal runs of each batch's rows, in order."""

    number: int = 0
    hosts: int = 1

    def rows_of(self, rows: Any, size: Any = None) -> Any:
        """This host's share of `rows`, which would be `size` long if none were missing."""
        share = (rows.shape[0] if size is None else size) // self.hosts
        return rows[self.number * share : (self.number + 1) * share]


ONLY_HOST = Host()


def batches_for(host: Host, make_batches: Callable[..., Any]) -> Any:
    """The host's rows of some batches. A maker that takes a `host` makes no others."""
    if "host" in inspect.signature(make_batches).parameters:
        return make_batches(host=host)
    if host == ONLY_HOST:
        return make_batches()
    return make_batches().map(lambda batch: {name: host.rows_of(x) for name, x in batch.items()})
