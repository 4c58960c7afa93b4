"""Streams the records of JSON Lines, of an array, or of values that each take several lines."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pert_lib import files
from pert_lib.messages import UserError
from pert_lib.text.lines import Line

_DECODER = json.JSONDecoder()
_NOT_SPACE = re.compile(r"\S")


def read(lines: Iterable[Line], path: str) -> Iterator[tuple[int, Any]]:
    """Yields each record with the line on which it begins."""
    cursor = _Cursor(iter(lines), path)
    while cursor.next_character():
        if not cursor.take("["):
            yield cursor.value()
            continue
        while not cursor.take("]"):
            yield cursor.value()
            if not cursor.take(",") and cursor.next_character() != "]":
                raise cursor.unfinished()


def without_surrogates(text: str) -> str:
    """A lone surrogate, which JSON can spell, is no character."""
    return text.encode(errors="ignore").decode()


class _Cursor:
    def __init__(self, lines: Iterator[Line], path: str) -> None:
        self._lines, self._path = lines, path
        self._number, self._text, self._position = 1, "", 0

    def _move_to(self, position: int) -> None:
        self._number += self._text.count("\n", self._position, position)
        self._position = position

    def next_character(self) -> str:
        """Passes over white space. Gives "" at the end of the file."""
        while not (found := _NOT_SPACE.search(self._text, self._position)):
            if not (line := next(self._lines, None)):
                return ""
            (self._number, self._text), self._position = line, 0
        self._move_to(found.start())
        return found[0]

    def take(self, character: str) -> bool:
        is_next = self.next_character() == character
        self._position += is_next
        return is_next

    def unfinished(self) -> UserError:
        return UserError(
            f"{self._path}, line {self._number}: not valid JSON, or cut short (the array needs "
            "a comma or its closing bracket)."
        )

    def value(self) -> tuple[int, Any]:
        if not self.next_character():
            raise self.unfinished()
        for attempt in itertools.count():
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
                break
            except (ValueError, RecursionError) as error:
                # Twice as many lines at each attempt keeps the time linear.
                ran_out = getattr(error, "pos", None) == len(self._text)
                more = [text for _, text in itertools.islice(self._lines, ran_out * 2**attempt)]
                self._text, self._position = "\n".join([self._text[self._position :], *more]), 0
                if not more:
                    files.parse_json(self._text, self._path, self._number)  # Words the refusal.
                    raise self.unfinished() from None
        number = self._number
        self._move_to(end)
        return number, value
