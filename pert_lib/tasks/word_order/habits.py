"""Learns from real errors where their writers misplace words, so that made errors can do so too.

A move drawn at random mostly gives nonsense, which a pre-trained model soon learns to mend. People
misplace a few kinds of word, such as adverbs and phrases of time, and the result is harder to spot.

A move has three cuts: before, between and after the two parts that change places. A cue is one of
those cuts together with the one or two words on one side of it, in the correct sentence.
"""

import collections
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order import chinese_scripts
from pert_lib.tasks.word_order.orders import Move

Cue = tuple[int, str, str]  # Which of the three cuts, the side, and the words.


class RealError(NamedTuple):
    sentence: Sentence  # The correct one.
    move: Move  # What its writer did to it.
    random_moves: Sequence[Move]  # What a generator without habits does to it.


class Habits:
    def __init__(self, errors: Iterable[RealError]) -> None:
        seen, by_chance = collections.Counter[Cue](), collections.defaultdict[Cue, float](float)
        for sentence, move, random_moves in errors:
            words = _plain_words(sentence)
            seen.update(_cues_of(words, move))
            for cue in (cue for x in random_moves for cue in _cues_of(words, x)):
                by_chance[cue] += 1 / len(random_moves)
        # Adding 1 keeps a rare cue's ratio near 1. The root makes up for counting each word twice,
        # alone and with its neighbour.
        self._ratios = {
            cue: math.sqrt((seen[cue] + 1) / (by_chance[cue] + 1)) for cue in {*seen, *by_chance}
        }

    def weigher(self, sentence: Sentence) -> Callable[[Move], float]:
        """Returns a function for how much likelier a move in `sentence` is than by chance."""
        words = _plain_words(sentence)

        @functools.cache
        def of_cut(number: int, place: int) -> float:
            return math.prod(self._ratios.get(cue, 1) for cue in _cues_at(words, number, place))

        return lambda move: of_cut(0, move.first) * of_cut(1, move.gap) * of_cut(2, move.end)


def _plain_words(sentence: Sentence) -> list[str]:
    """The words in one script and case, between two empty words at either end."""
    text = chinese_scripts.simplified(sentence.text)
    places = zip(sentence.starts, sentence.words, strict=True)
    return ["", "", *(text[start : start + len(word)].casefold() for start, word in places), "", ""]


def _cues_of(words: Sequence[str], move: Move) -> list[Cue]:
    cuts = enumerate((move.first, move.gap, move.end))
    return [cue for number, place in cuts for cue in _cues_at(words, number, place)]


def _cues_at(words: Sequence[str], number: int, place: int) -> list[Cue]:
    far_left, left, right, far_right = words[place : place + 4]
    return [
        (number, "left", left),
        (number, "left", f"{far_left} {left}"),
        (number, "right", right),
        (number, "right", f"{right} {far_right}"),
    ]
