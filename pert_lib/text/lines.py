"""Numbered lines, read once, with a look at the first of them."""

import itertools
from collections.abc import Callable, Iterable, Iterator

from pert_lib import files

Line = tuple[int, str]


def numbered(
    path: str,
    on_read: Callable[[int], object] | None = None,
    limit: int = files.MAX_LINE_CHARACTERS,
) -> Iterator[Line]:
    for number, text in enumerate(files.read_lines(path, on_read, limit), 1):
        yield number, text.removeprefix("\ufeff")  # Files that were joined each brought a BOM.


def numbered_pieces(path: str, size: int = 1 << 16) -> Iterator[Line]:
    """For JSON, whose one line may be a whole data set. A long line is cut after commas."""
    number, held, is_begun = 1, "", False
    for piece in files.read_pieces(path, size):
        held += piece if is_begun else piece.removeprefix("\ufeff")
        if is_begun := not piece.endswith("\n"):
            if "," in piece and len(piece) == size:
                before, comma, held = held.rpartition(",")
                yield number, before + comma
        else:
            yield number, held[:-1]
            number, held = number + 1, ""
    if held:
        yield number, held


def peek(lines: Iterable[Line], count: int = 1000) -> tuple[list[Line], Iterator[Line]]:
    """Returns `count` lines from the first that has text, and all the lines, none used up."""
    lines, ahead = itertools.tee(lines)
    from_text = itertools.dropwhile(lambda line: not line[1].strip(), ahead)
    return list(itertools.islice(from_text, count)), lines
