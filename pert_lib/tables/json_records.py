"""Streams records from JSON Lines, a JSON array, or a sequence of multi-line JSON values."""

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
    """Yields each record with the number of the line on which it begins.

    `nested` lists keys, outermost first, whose arrays may be too large for memory. A record with
    such a key is yielded once per item, and finally with an empty array. With `nested=["data"]`,
    {"data": [1, 2]} yields {"data": [1]}, {"data": [2]} and {"data": []}.
    """
    cursor = _Cursor(iter(lines), path)
    arrays = 0
    while cursor.next_character():
        arrays += (is_array := cursor.take("["))
        if not is_array:
            yield from _parts(cursor, nested)
            continue
        values = (x for _ in cursor.items("]") for x in _parts(cursor, nested))
        # JSON Lines of pairs: the array that has begun is itself a record.
        first = list(itertools.islice(values, 3 if cursor.next_character() == '"' else 0))
        if isinstance(pair := _from_pair([value for _, value in first]), dict):
            yield first[0][0], pair
            continue
        for number, value in itertools.chain(first, values):
            if arrays > 1 and not isinstance(value, dict):
                raise UserError(
                    f"{path}, line {number}: this is JSON with an array on each line, whose "
                    'values have no names. Write each record as an object: {"text": "…"}.'
                )
            yield number, _from_pair(value)


def _from_pair(value: Any) -> Any:
    """Turns spaCy's pair of a text and its annotations into one record, and keeps other values."""
    match value:
        case [str(text), dict(annotations)] if annotations.keys() & {"entities", "cats"}:
            return {"text": text, **annotations}
    return value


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
    """Drops lone surrogates, which JSON can escape but which are not valid characters."""
    return text if text.isascii() else text.encode(errors="ignore").decode()


def replace_surrogates(text: str) -> str:
    """Replaces lone surrogates with U+FFFD, for texts where dropping them would shift offsets."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


class _Cursor:
    """A read position in JSON text that arrives as numbered lines.

    A long line may arrive in several pieces, cut after commas, which share one line number.
    """

    def __init__(self, lines: Iterator[Line], path: str) -> None:
        self._lines, self._path = lines, path
        self.number, self._text, self._position = 1, "", 0
        self._last_number = 1  # The number of the line on which `_text` ends.
        self._indent = 0  # The column at which `_text` starts in its first line.

    def _move_to(self, position: int) -> None:
        self.number += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self, count: int) -> bool:
        """Drops the consumed text and appends up to `count` lines. Returns whether it added any."""
        line_start = self._text.rfind("\n", 0, self._position) + 1
        self._indent = self._position - line_start + (0 if line_start else self._indent)
        pieces = [self._text[self._position :]]
        for number, text in itertools.islice(self._lines, count):
            pieces += ["\n" * (number - self._last_number), text]
            self._last_number = number
        self._text, self._position = "".join(pieces), 0
        return len(pieces) > 1

    def next_character(self) -> str:
        """Skips whitespace and peeks at the next character, which is "" at the end of the file."""
        while not (found := _NOT_SPACE.search(self._text, self._position)):
            self._move_to(len(self._text))
            if not self._read_more(1):
                return ""
        self._move_to(found.start())
        return found[0]

    def take(self, character: str) -> bool:
        is_next = self.next_character() == character
        self._position += is_next
        return is_next

    def items(self, closing: str) -> Iterator[None]:
        """Yields once before each item of an array or object. The caller must read the item."""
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
                # Doubling the number of lines at each attempt keeps the total time linear.
                if not self._read_more(ran_out * 2**attempt):
                    # Parse again only to raise an error that gives the line and column.
                    files.parse_json(" " * self._indent + self._text, self._path, self.number)
                    raise self.unfinished() from None
        number = self.number
        self._move_to(end)
        return number, value
