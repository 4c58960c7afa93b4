"""A uniform shuffle of more records than fit in memory."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from pert_lib import files

PILES = 32
_IN_MEMORY_BYTES = 16 << 20


class DiskShuffle(contextlib.AbstractContextManager):
    """Scatters equal-sized records over random files ("piles"), then shuffles each in memory.

    A pile that is too large for memory is shuffled the same way, recursively. By default the piles
    are unnamed files under TMPDIR, which disappear even if the process is killed.
    """

    def __init__(self, seed: Sequence[int], piles: Sequence[IO[bytes]] = ()) -> None:
        self.count = 0
        self._seed = seed
        self._rng = np.random.default_rng(seed)
        self._record_size = 1
        self._piles = piles or [tempfile.TemporaryFile() for _ in range(PILES)]  # noqa: SIM115

    def add(self, records: np.ndarray) -> None:
        """Adds a uint8 array of shape [records, bytes]."""
        self.count += len(records)
        self._record_size = records.shape[1]
        choices = self._rng.integers(PILES, size=len(records))
        with files.writing(f"to {tempfile.gettempdir()} (TMPDIR names another place)"):
            for index, pile in enumerate(self._piles):
                pile.write(records[choices == index].data)
                pile.flush()

    def __exit__(self, *details: object) -> None:
        for pile in self._piles:
            with contextlib.suppress(OSError):  # On a full disk, closing repeats the failed write.
                pile.close()

    def drain(self) -> Iterator[bytes]:
        size = self._record_size
        block_size = max(_IN_MEMORY_BYTES // size, 1) * size
        for index, pile in enumerate(self._piles):
            fits = pile.tell() <= block_size
            pile.seek(0)
            if fits:
                data = pile.read()
                for start in (self._rng.permutation(len(data) // size) * size).tolist():
                    yield data[start : start + size]
            else:
                with DiskShuffle([*self._seed, index + 1]) as smaller:
                    while block := pile.read(block_size):
                        smaller.add(np.frombuffer(block, np.uint8).reshape(-1, size))
                    yield from smaller.drain()
            pile.close()
