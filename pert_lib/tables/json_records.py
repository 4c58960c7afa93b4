"""Streams the records of JSON Lines, of an array, or of values that each take several lines."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pert_lib import files
from pert_lib.messages import UserError
from pert_lib.tables.lines import Line

_DECODER = json.JSONDecoder()
_NOT_SPACE = re.compile(r"\S")


def read(lines: Iterable[Line], path: str, nested: Sequence[str] = ()) -> Iterator[tuple[int, Any]]:
    """Yields each record with the line on which it begins.

    `nested` are keys, outermost first, whose arrays may be too long to hold. A record with such a
    key comes in parts: once with each item as its only one, and at last with none.
    """
    cursor = _Cursor(iter(lines), path)
    arrays = 0
    while cursor.next_character():
        arrays += (is_array := cursor.take("["))
        for _ in cursor.items("]") if is_array else [None]:
            if is_array and arrays > 1 and cursor.next_character() not in "{":
                raise UserError(
                    f"{path}, line {cursor.number}: this is JSON with an array on each line, whose "
                    'values have no names. Write each record as an object: {"text": "…"}.'
                )
            yield from _parts(cursor, nested)


def _parts(cursor: "_Cursor", nested: Sequence[str]) -> Iterator[tuple[int, Any]]:
    if not nested or not cursor.take("{"):
        yield cursor.value()
        return
    first_line, record = cursor.number, dict[str, Any]()
    for _ in cursor.items("}"):
        _, key = cursor.value()
        if not isinstance(key, str) or not cursor.take(":"):
            raise cursor.unfinished("a key in quotes, and a colon")
        if key in nested and cursor.take("["):
            record[key] = []
            for _ in cursor.items("]"):
                for number, item in _parts(cursor, nested[nested.index(key) + 1 :]):
                    yield number, record | {key: [item]}
        else:
            _, record[key] = cursor.value()
    yield first_line, record


def without_surrogates(text: str) -> str:
    """A lone surrogate, which JSON can spell, is no character."""
    return text if text.isascii() else text.encode(errors="ignore").decode()


def with_whole_characters(text: str) -> str:
    """Replaces a lone surrogate, where dropping it would move the offsets."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


class _Cursor:
    """A place in `lines`, among which a number repeats where a line was cut after a comma."""

    def __init__(self, lines: Iterator[Line], path: str) -> None:
        self._lines, self._path = lines, path
        self.number, self._text, self._position = 1, "", 0
        self._last_number = 1  # Of the line on which the text ends.
        self._indent = 0  # The characters that its first line has before the text.

    def _move_to(self, position: int) -> None:
        self.number += self._text.count("\n", self._position, position)
        self._position = position

    def _read_on(self, count: int) -> bool:
        """Forgets the text that was passed, and adds up to `count` lines. False if it adds none."""
        line_start = self._text.rfind("\n", 0, self._position) + 1
        self._indent = self._position - line_start + (0 if line_start else self._indent)
        pieces = [self._text[self._position :]]
        for number, text in itertools.islice(self._lines, count):
            pieces += ["\n" * (number - self._last_number), text]
            self._last_number = number
        self._text, self._position = "".join(pieces), 0
        return len(pieces) > 1

    def next_character(self) -> str:
        """Passes over white space. Gives "" at the end of the file."""
        while not (found := _NOT_SPACE.search(self._text, self._position)):
            self._move_to(len(self._text))
            if not self._read_on(1):
                return ""
        self._move_to(found.start())
        return found[0]

    def take(self, character: str) -> bool:
        is_next = self.next_character() == character
        self._position += is_next
        return is_next

    def items(self, closing: str) -> Iterator[None]:
        """Stops before each item of an array or object, for the caller to read it."""
        while not self.take(closing):
            yield
            if not self.take(",") and self.next_character() != closing:
                raise self.unfinished(f"a comma or the closing {closing}")

    def unfinished(self, expected: str = "a value") -> UserError:
        return UserError(
            f"{self._path}, line {self.number}: not valid JSON, or cut short (expected {expected})."
        )

    def value(self) -> tuple[int, Any]:
        if not self.next_character():
            raise self.unfinished()
        for attempt in itertools.count():
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
                break
            except (ValueError, RecursionError) as error:
                is_cut_text = str(error).startswith("Unterminated") and self._text.endswith(",")
                ran_out = is_cut_text or getattr(error, "pos", None) == len(self._text)
                # Twice as many lines at each attempt keeps the time linear.
                if not self._read_on(ran_out * 2**attempt):
                    # Words the refusal.
                    files.parse_json(" " * self._indent + self._text, self._path, self.number)
                    raise self.unfinished() from None
        number = self.number
        self._move_to(end)
        return number, value
