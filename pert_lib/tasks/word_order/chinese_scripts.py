"""Lets Traditional and Simplified Chinese learn from each other: their word order is the same."""

import dataclasses
import functools
import random
from collections.abc import Sequence

import opencc

from pert_lib.tasks.tagging.sentence import Sentence

_converter = functools.cache(opencc.OpenCC)
_LEAST_SHARE = 0.05  # A script counts as used if more than this share of the sentences use it.


def simplified(text: str) -> str:
    return _converted(text, "t2s")


def _converted(text: str, way: str) -> str:
    """Converts the script, unless that would change the text's length and so break offsets."""
    new = text if text.isascii() else _converter(way).convert(text)
    return new if len(new) == len(text) else text


def mixed(sentences: list[Sentence], rng: random.Random) -> list[Sentence]:
    """Converts each sentence to a random script, if the data has Traditional and Simplified."""
    if not _has_both([x.text for x in sentences[:: len(sentences) // 2000 + 1]]):
        return sentences
    return [_respelt(x, _converted(x.text, rng.choice(("t2s", "s2tw")))) for x in sentences]


def _has_both(texts: Sequence[str]) -> bool:
    changed = (sum(_converted(x, way) != x for x in texts) for way in ("t2s", "s2tw"))
    return min(changed) > _LEAST_SHARE * len(texts)


def _respelt(sentence: Sentence, text: str) -> Sentence:
    words = [text[slice(*sentence.characters(i, i + 1))] for i in range(len(sentence.words))]
    return dataclasses.replace(sentence, text=text, words=words)
