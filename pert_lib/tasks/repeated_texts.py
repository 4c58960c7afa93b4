"""Notices a file that gives each of a text's labels or spans a row of its own."""

import collections
from collections.abc import Hashable, Iterable

# Real data sets repeat a few of their texts with another label, by mistake or from disagreement.
_FEWEST, _LEAST_SHARE = 5, 0.25


def spread_over_rows(rows: Iterable[tuple[Hashable, Hashable]]) -> int:
    """Of (text, answer) rows, counts the texts with several answers. Returns 0 if they are few."""
    answers = collections.Counter(text for text, _ in set(rows))
    several = sum(count > 1 for count in answers.values())
    return several if several >= max(_FEWEST, _LEAST_SHARE * len(answers)) else 0
