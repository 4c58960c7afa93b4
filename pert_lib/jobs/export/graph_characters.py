"""What `BasicTokenizer` does to each character, as a table that a TensorFlow graph can apply.

The table is built by running the tokenizer on each character, so its rules are written down only
once. A character's "form" is the text that it becomes: with lower-casing, "É" becomes "e", and ","
becomes " , ".
"""

import dataclasses
import functools
import itertools
import unicodedata
from typing import NamedTuple

import numpy as np
import tensorflow as tf

import tokenization

# BERT drops control characters from every text, so these two are free to use as sentinels. MARK
# delimits regex matches. BOUNDARY ends a text, or replaces a token that was already matched.
MARK, BOUNDARY = 1, 2
# Special values in a form: padding, and "the input character, unchanged".
_NOTHING, _ITSELF = -1, -2
# How a neighbouring character counts in Unicode's rule for lower-casing a word-final Σ to ς.
_UNCASED, _CASED, _SKIPPED = range(3)
# Unicode's other planes are empty or private.
_PLANES_IN_USE = (range(0x40000), range(0xE0000, 0xF0000))


class _Rule(NamedTuple):
    form: tuple[int, ...]
    casing: int


class Characters:
    def __init__(self, do_lower_case: bool, rules: tokenization.Rules) -> None:
        self._basic = tokenization.BasicTokenizer(do_lower_case, rules)
        plain = dataclasses.replace(rules, special_tokens=(), added_tokens=(), whole_words=())
        firsts, found = zip(*_runs(do_lower_case, plain), strict=True)
        self._firsts = np.array(firsts, np.int32)
        self._casings = np.array([rule.casing for rule in found], np.int32)
        columns = itertools.zip_longest(*(rule.form for rule in found), fillvalue=_NOTHING)
        self._forms = np.array(list(columns), np.int32).T

    def form_of(self, text: str) -> str:
        """Normalizes a Python string with the same character forms that `normalize` uses."""
        text = text.lower() if self._basic.do_lower_case else text
        return "".join(_form(self._basic, char) for char in text)

    def normalize(self, points: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns code points with spaces between BERT's words, and the index each came from."""
        runs = tf.searchsorted(self._firsts, points, side="right") - 1
        forms = tf.gather(self._forms, runs)  # [characters, longest form]
        forms = tf.where(forms == _ITSELF, points[:, None], forms)
        if self._basic.do_lower_case:
            is_final = _final_sigmas(points, tf.gather(self._casings, runs))
            forms = tf.where(is_final[:, None] & (forms != _NOTHING), ord("ς"), forms)
        places = tf.where(forms != _NOTHING)
        return tf.gather_nd(forms, places), tf.cast(places[:, 0], tf.int32)


def _final_sigmas(points: tf.Tensor, casings: tf.Tensor) -> tf.Tensor:
    """Marks each Σ that ends a word: a cased letter comes before it, and none comes after it."""
    counted = casings != _SKIPPED
    is_cased = tf.pad(tf.boolean_mask(casings, counted) == _CASED, [[1, 2]])
    before = tf.cumsum(tf.cast(counted, tf.int32), exclusive=True)
    return (points == ord("Σ")) & tf.gather(is_cased, before) & ~tf.gather(is_cased, before + 2)


def _form(basic: tokenization.BasicTokenizer, char: str) -> str:
    return " ".join(basic.tokenize(f"0{char}0"))[1:-1]


@functools.cache
def _runs(do_lower_case: bool, rules: tokenization.Rules) -> list[tuple[int, _Rule]]:
    """Run-length encodes the table: (first code point, rule) for each range that shares a rule."""
    basic = tokenization.BasicTokenizer(do_lower_case, rules)

    @functools.cache
    def ask(char: str) -> _Rule:
        form = tuple(_ITSELF if x == char else ord(x) for x in _form(basic, char))
        at_end, in_word = (basic.tokenize(f"AΣ{char}{rest}")[0][1] for rest in ("", "A"))
        return _Rule(form, _CASED if at_end == "σ" else _SKIPPED if in_word == "σ" else _UNCASED)

    def rule_of(point: int) -> _Rule:
        if point == BOUNDARY:
            return _Rule((BOUNDARY,), _UNCASED)
        char = chr(point)
        is_inert = unicodedata.category(char) in ("Lo", "Cn", "Co", "Cs")
        # Nine in ten code points are caseless and unchanged by normalization. For speed, one Han
        # character and one other character stand in for all of them.
        if is_inert and unicodedata.is_normalized("NFKD", char):
            char = "一" if tokenization.has_han(char) else "\ue000"
        return ask(char)

    runs = itertools.groupby(itertools.chain(*_PLANES_IN_USE), rule_of)
    return [(next(points), rule) for rule, points in runs]
