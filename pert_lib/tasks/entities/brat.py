"""Reads brat's annotations: a .ann file beside each .txt."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from pert_lib import files
from pert_lib.messages import UserError

_ENTITY = re.compile(r"T\d+\t(\S+) (\d+ \d+(?:;\d+ \d+)*)\t(.*)")


def is_brat(path: str) -> bool:
    return path.endswith(".ann") or files.is_folder(path)


def records(path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields a record for each line of text. Lines that an entity spans form one record.

    `path` is a .ann file, or a folder of them.
    """
    names = [files.join(path, x) for x in files.names_in(path) if x.endswith(".ann")]
    for name in names or [path]:
        text = "".join(_pieces(name.removesuffix(".ann") + ".txt"))
        entities = sorted(_entities(name, text), reverse=True)
        start, reach, own = 0, 0, list[dict[str, Any]]()
        for number, end in enumerate(itertools.accumulate(map(len, text.splitlines(True))), 1):
            while entities and entities[-1][0] < end:
                first, last, kind = entities.pop()
                own.append({"start": first - start, "end": last - start, "label": kind})
                reach = max(reach, last)
            if reach <= end:
                if text[start:end].strip():
                    yield number, {"text": text[start:end].rstrip("\r\n"), "entities": own}
                start, own = end, []


def _pieces(path: str) -> Iterator[str]:
    """Reads a file without translating newlines, since brat's offsets count carriage returns."""
    return files.read_pieces(path, 1 << 20, newline="", encoding=files.DATA_ENCODING.get())


def _entities(path: str, text: str) -> Iterator[tuple[int, int, str]]:
    """Yields (start, end, type) for each entity, skipping relations, events and notes.

    Each fragment of a discontinuous entity counts as an entity of its own.
    """
    for number, line in enumerate("".join(_pieces(path)).split("\n"), 1):
        if not line.startswith("T"):
            continue
        match = _ENTITY.match(line)
        stretches = [tuple(map(int, x.split())) for x in match[2].split(";")] if match else []
        covered = "".join(text[start:end] for start, end in stretches)
        if not match or "".join(covered.split()) != "".join(match[3].split()):
            raise UserError(
                f"{path}, line {number}: this is no entity whose offsets give its words in the "
                f".txt beside it. Has that file changed? The line is {line[:60]!r}."
            )
        yield from ((start, end, match[1]) for start, end in stretches)
