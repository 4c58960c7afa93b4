"""Decides what is set aside, for corpora and for every task."""

import collections
import contextlib
import hashlib
import math
import re
import sqlite3
import unicodedata
from collections.abc import Hashable, Sequence

from pert_lib import files


def key(*texts: str | None, in_any_order: bool = False) -> int:
    """Equal for texts with the same letters and digits.

    Those are all that a tokenizer is sure to keep. Its own ids would give each model another split.
    """
    folded = (unicodedata.normalize("NFKD", text or "").upper().casefold() for text in texts)
    parts = (re.sub(r"\W+", "", text) or "".join(text.split()) for text in folded)
    letters = "\0".join(sorted(filter(None, parts)))  # A pair is the same either way round.
    letters = "".join(sorted(letters)) if in_any_order else letters
    digest = hashlib.blake2b(letters.encode(errors="replace"), digest_size=8)
    return int.from_bytes(digest.digest(), signed=True)


def is_taken(number: int, share: float) -> bool:
    """At even intervals from the second on, so that any two texts are on both sides."""
    return number > 0 and math.floor((number - 1) * share) > math.floor((number - 2) * share)


def is_far_off(actual: float, wanted: float) -> bool:
    """Whole documents never give the exact share, least of all a small one."""
    low, high = sorted((actual * (1 - wanted), wanted * (1 - actual)))
    return high > 3 * low and abs(actual - wanted) > 0.15


class Divider(contextlib.ExitStack):
    """Sets aside a share of each stratum's keys as they come, in flat memory."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self._share, self._counts = share, collections.Counter[Hashable]()
        # With no name, SQLite keeps a small cache, and spills into a file that no kill leaves.
        self._sides = self.enter_context(contextlib.closing(sqlite3.connect("")))
        self._sides.execute("CREATE TABLE sides (key INTEGER PRIMARY KEY, is_held INTEGER)")

    def takes(self, key: int, stratum: Hashable = None) -> bool:
        """A repeat goes where the first went."""
        try:
            query = "SELECT is_held FROM sides WHERE key = ?"
            if known := self._sides.execute(query, (key,)).fetchone():
                return bool(known[0])
            is_held = is_taken(self._counts[stratum], self._share)
            self._sides.execute("INSERT INTO sides VALUES (?, ?)", (key, is_held))
        except sqlite3.OperationalError as error:
            raise files.StorageError(
                f"Cannot write the digests of the texts: {error}. TMPDIR names their folder."
            ) from None
        self._counts[stratum] += 1
        return is_held


def marks(keys: Sequence[int], strata: Sequence[Hashable], share: float) -> list[bool]:
    """Which to set aside. Taken in the order of their keys, so a file's own order cannot matter."""
    pairs = sorted(set(zip(keys, map(str, strata), strict=True)))
    with Divider(share) as divider:
        held = {key for key, stratum in pairs if divider.takes(key, stratum)}
    return [key in held for key in keys]
