"""Reads a file as numbered lines in a single pass, with a way to peek at the first lines.

Each row of a Parquet file becomes a line of JSON, and each row of a workbook a line of CSV.
"""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator

from pert_lib import files
from pert_lib.messages import UserError
from pert_lib.tables import formats, parquet, workbook

Line = tuple[int, str]
_PIECE_CHARACTERS = 1 << 14
_LIMIT = files.MAX_LINE_CHARACTERS


def numbered(
    path: str, on_read: Callable[[int], object] | None = None, may_be_json: bool = True
) -> Iterator[Line]:
    """Yields (line number, text). Long lines of a JSON array are cut as in `numbered_pieces`."""
    if parquet.is_parquet(path):
        rows = parquet.records(path, None, on_read)
        return enumerate((json.dumps(row, ensure_ascii=False) for row in rows), 1)
    if workbook.is_workbook(path):
        return workbook.as_csv(path)
    pieces, ahead = itertools.tee(_pieces(path, _PIECE_CHARACTERS, on_read))
    head = list(itertools.islice(filter(str.strip, ahead), 4))
    is_array = bool(head) and head[0].lstrip().startswith("[") and formats.is_json(head)
    return _joined(pieces, path, _PIECE_CHARACTERS if may_be_json and is_array else None)


def numbered_pieces(path: str, size: int = 4 * _PIECE_CHARACTERS) -> Iterator[Line]:
    """Like `numbered`, but cuts long lines after commas, into pieces that share a line number.

    This is for JSON, where one line may hold a whole dataset.
    """
    if parquet.is_parquet(path) or workbook.is_workbook(path):
        return numbered(path)
    return _joined(_pieces(path, size), path, size)


def _pieces(path: str, size: int, on_read: Callable[[int], object] | None = None) -> Iterator[str]:
    return files.read_pieces(path, size, on_read, encoding=files.DATA_ENCODING.get())


def _joined(pieces: Iterable[str], path: str, cut_size: int | None = None) -> Iterator[Line]:
    """Joins pieces into numbered lines.

    If a piece has `cut_size` characters and does not end its line, the text up to its last comma is
    yielded early, under the same line number.
    """
    number, held, is_begun = 1, "", False
    for piece in pieces:
        # Concatenated files may have a BOM at the start of any line.
        held += piece if is_begun else piece.removeprefix("\ufeff")
        is_begun = piece[-1] != "\n"
        if len(held) > _LIMIT and held[_LIMIT] != "\n" and not cut_size:
            raise UserError(f"{path}, line {number}: over {_LIMIT:,} characters. Split it.")
        if not is_begun:
            yield number, held[:-1]
            number, held = number + 1, ""
        elif len(piece) == cut_size and "," in piece:
            before, comma, held = held.rpartition(",")
            yield number, before + comma
    if held:
        yield number, held


def peek(lines: Iterable[Line], count: int = 1000) -> tuple[list[Line], Iterator[Line]]:
    """Returns `count` lines from the first non-blank one on, and an iterator over all the lines."""
    lines, ahead = itertools.tee(lines)
    from_text = itertools.dropwhile(lambda line: not line[1].strip(), ahead)
    return list(itertools.islice(from_text, count)), lines
