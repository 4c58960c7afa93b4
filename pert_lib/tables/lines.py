"""Numbered lines, read once, with a look at the first of them.

A Parquet file has a line for each row, which holds it as a JSON object.
"""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator

from pert_lib import files
from pert_lib.messages import UserError
from pert_lib.tables import formats, parquet

Line = tuple[int, str]
_PIECE_CHARACTERS = 1 << 14


def numbered(
    path: str, on_read: Callable[[int], object] | None = None, may_be_json: bool = True
) -> Iterator[Line]:
    """Whole lines, but for those of a JSON array, which come as from `numbered_pieces`."""
    if parquet.is_parquet(path):
        rows = parquet.records(path, None, on_read)
        return enumerate((json.dumps(row, ensure_ascii=False) for row in rows), 1)
    pieces, ahead = itertools.tee(files.read_pieces(path, _PIECE_CHARACTERS, on_read))
    head = list(itertools.islice(filter(str.strip, ahead), 4))
    if may_be_json and head and head[0].lstrip().startswith("[") and formats.is_json(head):
        return _cut_after_commas(pieces, _PIECE_CHARACTERS)
    return _whole(pieces, path)


def numbered_pieces(path: str, size: int = 4 * _PIECE_CHARACTERS) -> Iterator[Line]:
    """For JSON, whose one line may be a whole data set. A long line is cut after commas."""
    if parquet.is_parquet(path):
        return numbered(path)
    return _cut_after_commas(files.read_pieces(path, size), size)


def _whole(pieces: Iterable[str], path: str) -> Iterator[Line]:
    """The lines that the pieces from `files.read_pieces` make up."""
    number, held, limit = 1, "", files.MAX_LINE_CHARACTERS
    for piece in pieces:
        held += piece.removesuffix("\n")
        if len(held) > limit:
            raise UserError(f"{path}, line {number}: over {limit:,} characters. Split it.")
        if piece[-1] == "\n":
            yield number, held.removeprefix("\ufeff")  # Files that were joined each brought a BOM.
            number, held = number + 1, ""
    if held:
        yield number, held.removeprefix("\ufeff")


def _cut_after_commas(pieces: Iterable[str], size: int) -> Iterator[Line]:
    number, held, is_begun = 1, "", False
    for piece in pieces:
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
