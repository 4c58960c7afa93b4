"""Which rows of a global batch belong to which host."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple


class Host(NamedTuple):
    """One host among `hosts`. Each takes an equal, contiguous slice of a batch, in host order."""

    number: int = 0
    hosts: int = 1

    def rows_of(self, rows: Any, size: Any = None) -> Any:
        """Returns this host's slice of `rows`. If the batch may be short, pass its full `size`."""
        share = (rows.shape[0] if size is None else size) // self.hosts
        return rows[self.number * share : (self.number + 1) * share]


ONLY_HOST = Host()


def batches_for(host: Host, make_batches: Callable[..., Any]) -> Any:
    """Returns a dataset of this host's rows of each batch from `make_batches`.

    If `make_batches` has a `host` parameter, it builds only that host's rows. Otherwise it builds
    whole batches, which are sliced here.
    """
    if "host" in inspect.signature(make_batches).parameters:
        return make_batches(host=host)
    if host == ONLY_HOST:
        return make_batches()
    return make_batches().map(lambda batch: {name: host.rows_of(x) for name, x in batch.items()})
