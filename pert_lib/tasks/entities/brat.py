"""Reads brat's annotations: a .ann file beside each .txt."""

import codecs
import itertools
import re
from collections.abc import Iterator
from typing import Any

from pert_lib import files
from pert_lib.messages import UserError, log
from pert_lib.tasks.split import files_of

_ENTITY = re.compile(r"T\d+\t(\S+) (\d+ \d+(?:;\d+ \d+)*)\t(.*)")
_TRIGGER = re.compile(r"^E\d+\t[^\s:]+:(T\d+)", re.MULTILINE)


def is_brat(path: str) -> bool:
    return path.endswith(".ann") or files.is_folder(path)


def records(path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields a record for each line of text. Lines that an entity spans form one record.

    `path` is a .ann file, or a folder of them.
    """
    left_out = 0
    for name in (x for x in files_of(path) if not x.endswith(".txt")):
        annotations = _read(name, newline=None)
        # The word that signals an event has the form of an entity, but is none.
        left_out += len(triggers := set(_TRIGGER.findall(annotations)))
        lines = enumerate(annotations.split("\n"), 1)
        listed = [(n, x) for n, x in lines if x[:1] == "T" and x.split("\t")[0] not in triggers]
        text, entities = _in_text(name, listed)
        yield from _by_line(text, sorted(entities, reverse=True))
    if left_out:
        log.info(
            "%s: %d event trigger(s) are left out, since they are no entities.", path, left_out
        )


def _in_text(path: str, lines: list[tuple[int, str]]) -> tuple[str, list[tuple[int, int, str]]]:
    """Reads the .txt beside the .ann file at `path`. Returns its text and the entities in it.

    brat counts a byte order mark and carriage returns as characters, but an editor or git may have
    added them afterwards. So the offsets are tried with and without each. An annotation repeats
    its entity's words, which shows whether its offsets fit.
    """
    text_file = path.removesuffix(".ann") + ".txt"
    marks = ["", " "] if files.begins_with(text_file, codecs.BOM_UTF8) else [""]
    faults = []
    for newline, mark in itertools.product(("", None), marks):
        text, shift = _read(text_file, newline), len(mark)
        try:
            found = list(_entities(path, lines, mark + text))
            return text, [(start - shift, end - shift, kind) for start, end, kind in found]
        except UserError as error:
            faults.append(error)
    raise faults[0]


def _by_line(text: str, entities: list[tuple[int, int, str]]) -> Iterator[tuple[int, Any]]:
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


def _read(path: str, newline: str | None) -> str:
    encoding = files.DATA_ENCODING.get()
    return "".join(files.read_pieces(path, 1 << 20, newline=newline, encoding=encoding))


def _entities(path: str, lines: list[tuple[int, str]], text: str) -> Iterator[tuple[int, int, str]]:
    """Yields (start, end, type). Each fragment of a discontinuous entity counts as an entity."""
    for number, line in lines:
        match = _ENTITY.match(line)
        stretches = [tuple(map(int, x.split())) for x in match[2].split(";")] if match else []
        covered = "".join(text[start:end] for start, end in stretches)
        if not match or "".join(covered.split()) != "".join(match[3].split()):
            raise UserError(
                f"{path}, line {number}: this is no entity whose offsets give its words in the "
                f".txt beside it. Has that file changed? The line is {line[:60]!r}."
            )
        yield from ((start, end, match[1]) for start, end in stretches)
