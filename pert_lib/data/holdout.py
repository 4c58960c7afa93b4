"""Decides which texts are held out, both for pre-training corpora and for fine-tuning tasks."""

import collections
import contextlib
import hashlib
import math
import re
import sqlite3
import unicodedata
from collections.abc import Hashable, Sequence

from pert_lib import files

_TOLERATED_SURPLUS = 1.1


def key(*texts: str | None, in_any_order: bool = False) -> int:
    """Returns a hash that is equal for texts with the same letters and digits.

    Case, accents, spaces and punctuation are ignored, because a tokenizer may drop them: "Café!"
    and "cafe" have one key. Hashing token ids instead would give each model a different split. With
    `in_any_order`, the order of the characters is ignored too.
    """
    folded = (unicodedata.normalize("NFKD", text or "").upper().casefold() for text in texts)
    parts = (re.sub(r"\W+", "", text) or "".join(text.split()) for text in folded)
    letters = "\0".join(sorted(filter(None, parts)))  # A pair is the same either way round.
    letters = "".join(sorted(letters)) if in_any_order else letters
    digest = hashlib.blake2b(letters.encode(errors="replace"), digest_size=8)
    return int.from_bytes(digest.digest(), signed=True)


def is_taken(number: int, share: float) -> bool:
    """Returns whether the text at index `number` is held out.

    Texts are held out at even intervals, starting with the second: for a `share` of 0.1, those at
    1, 11, 21 and so on. Even two texts thus give one for training and one for evaluation.
    """
    return number > 0 and math.floor((number - 1) * share) > math.floor((number - 2) * share)


def is_far_off(actual: float, wanted: float) -> bool:
    """Returns whether the share of text held out is too far from the `wanted` share to accept.

    Documents are held out whole and by count, so a few long ones can put most of the text on the
    wrong side, leaving too little to train or evaluate on. But whole documents never give the exact
    share either, least of all a small one. So a share is refused only if both of these hold:

    * Its odds, held-out text to training text, are over 3 times too high or too low. Comparing odds
      treats the training side and the held-out side alike.

    * It is more than 15 percentage points off. This lets a small share miss by a large factor.

    For example, a wanted share of 1% accepts up to 16%, 10% accepts up to 25%, and 50% accepts 25%
    to 75%.
    """
    low, high = sorted((actual * (1 - wanted), wanted * (1 - actual)))
    return high > 3 * low and abs(actual - wanted) > 0.15


class HoldoutSplitter(contextlib.ExitStack):
    """Holds out a share of the keys in each stratum as they arrive, in bounded memory."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self._share, self._counts = share, collections.Counter[Hashable]()
        # An unnamed SQLite database keeps a small cache in memory and spills into a temporary file,
        # which disappears even if the process is killed.
        self._sides = self.enter_context(contextlib.closing(sqlite3.connect("")))
        self._sides.execute("CREATE TABLE sides (key INTEGER PRIMARY KEY, is_held INTEGER)")

    def takes(self, key: int, stratum: Hashable = None) -> bool:
        """Returns whether `key` is held out. A repeated key gets the same answer as before."""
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


def marks(
    keys: Sequence[int], strata: Sequence[Hashable], share: float, is_capped: bool = True
) -> list[bool]:
    """Returns whether each key is held out. Keys are sorted first, so row order has no effect.

    Each stratum's share is rounded up, so that a rare class is scored too. With many small strata
    that adds up to far more than `share`, and `is_capped` then gives the surplus back.
    """
    pairs = sorted(set(zip(keys, map(str, strata), strict=True)))
    with HoldoutSplitter(share) as divider:
        held = {key: stratum for key, stratum in pairs if divider.takes(key, stratum)}
    wanted = share * len(set(keys))
    if is_capped and len(held) > _TOLERATED_SURPLUS * wanted + 2:
        sizes = collections.Counter(stratum for _, stratum in pairs)
        counts = collections.Counter(held.values())
        last_keys = {stratum: key for key, stratum in held.items()}
        # The strata that were rounded up the most each give one key back.
        ranked = sorted(last_keys, key=lambda stratum: share * sizes[stratum] - counts[stratum])
        for stratum in ranked[: len(held) - math.ceil(wanted)]:
            del held[last_keys[stratum]]
    return [key in held for key in keys]
