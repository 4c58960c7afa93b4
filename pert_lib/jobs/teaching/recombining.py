"""Makes new texts from the words of a small unlabelled file, for the teacher to label too.

A student soon learns a few thousand texts by heart, and then learns no more of its teacher. The new
texts need not make sense, since the teacher says what it makes of each.
"""

import random
import re
from collections.abc import Iterator, Sequence

from tokenization import HAN

ENOUGH_TEXTS = 20_000
MOST_PER_TEXT = 2
_CHANGED_SHARE = 0.15  # Of the words, so many are dropped, and as many replaced.
_WORD = re.compile(rf"\s*(?:[{HAN}]|[^\s{HAN}]+)")


def recombined(texts: Sequence[str], count: int) -> Iterator[str]:
    """Yields `count` texts, from each of `texts` in turn. They depend on nothing else."""
    rng, pool = random.Random(0), [_WORD.findall(f" {text}") for text in texts]
    for number in range(count):
        words, other = pool[number % len(pool)], rng.choice(pool)
        if rng.random() < 0.5:  # The start of this text, and the end of another.
            end = rng.randint(len(words) // 3, len(words))
            new = words[:end] + other[rng.randint(len(other) // 2, len(other)) :]
        else:
            kept = (word for word in words if rng.random() > _CHANGED_SHARE)
            new = [
                x if rng.random() > _CHANGED_SHARE else rng.choice(rng.choice(pool)) for x in kept
            ]
        yield "".join(new).strip()
