"""Streams one column of texts from JSON, CSV, TSV or Parquet. A missing value is an empty text."""

import contextlib
import csv
import dataclasses
import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

from pert_lib.messages import UserError, listing, log
from pert_lib.text import delimited, formats, json_records, parquet
from pert_lib.text.delimited import Dialect, Record
from pert_lib.text.lines import Line

_HEADER_WITHIN = 20
_OTHERS_NAMED = 30


@dataclasses.dataclass
class TextColumn:
    """The column that was asked for, and what the files turned out to have."""

    wanted: str = "text"  # A name in any case, or a number from 1.
    chosen: dict[str, None] = dataclasses.field(default_factory=dict)
    ignored: dict[str, None] = dataclasses.field(default_factory=dict)

    def from_json(self, lines: Iterable[Line], path: str) -> Iterator[str]:
        name = None  # The first object settles it, so that none has its title taken for its text.
        for number, record in json_records.read(lines, path):
            text = record
            if isinstance(record, dict):
                keys = list(record)
                if (index := _named(keys, name) if name is not None else self._among(keys)) is None:
                    raise self._refusal(f"{path}, line {number}", keys, name)
                name = keys[index]
                self._note(keys, index)
                text = "" if record[name] is None else record[name]
            if not isinstance(text, str):
                found = repr(name) if isinstance(record, dict) else "the record"
                raise UserError(
                    f"{path}, line {number}: {found} is {repr(text)[:40]}, which is no text. Each "
                    "record must be a string, or an object with one under `text_column`."
                )
            yield json_records.without_surrogates(text)

    def from_parquet(self, path: str, on_read: Callable[[int], object] | None) -> Iterator[str]:
        with parquet.opened(path) as file:
            names = file.schema_arrow.names
            if (index := self._among(names)) is None:
                raise self._refusal(path, names)
            self._note(names, index)
            batches = parquet.batches(file, [names[index]], on_read, path)
            values = (value for batch in batches for value in batch.column(0).to_pylist())
            for number, value in enumerate(values, 1):
                if isinstance(value, bytes):
                    with contextlib.suppress(UnicodeDecodeError):
                        value = value.decode()
                if not isinstance(value, str | None):
                    raise UserError(
                        f"{path}, row {number}: {names[index]!r} is {repr(value)[:40]}, which is "
                        f"no UTF-8 text. Give `text_column` another of {_quoted(names)}."
                    )
                yield value or ""

    def from_delimited(
        self, lines: Iterable[Line], path: str, head: Sequence[Line], separator: str
    ) -> Iterator[str]:
        """`head` is the first of `lines`, and `separator` holds unless they show another."""
        find = self._by_number if self._position is not None else self._by_name
        dialect, header = find(path, head, separator)
        index, start = dialect.needed - 1, header.number if header else 0
        self._note(header.cells if header else [""] * dialect.width, index)
        if start > head[0][0]:
            log.warning("%s: the header is on line %d. What is above it is skipped.", path, start)
        first = header.lines[0] if header else head[0][1]
        dialect = dialect.fitted(first, dialect.sample(line for line in head if line[0] > start))
        for record in dialect.split(itertools.dropwhile(lambda x: x[0] <= start, lines), path):
            cells, place = record.cells, f"{path}, line {record.number}"
            if record.is_empty:
                continue
            if header and cells == header.cells:
                log.warning("%s repeats the header, and is skipped.", place)
                continue
            spare = cells[dialect.width :]
            is_cut = bool(spare) and (any(spare) or dialect.has_spaced_separator(record))
            if is_cut or len(cells) <= index:
                raise UserError(
                    f"{place}: {len(cells)} field(s) where {dialect.width} are expected. A text "
                    f"that holds {dialect.separator!r} or a line break must be in double quotes."
                )
            yield cells[index]

    def heading_separator(self, line: str) -> str | None:
        """The separator of a line that has the wanted name among its cells."""
        separator, cells = _cells(line, ",")
        is_named = self._position is None and _named(cells, self.wanted) is not None
        return separator if is_named and not self.is_default and len(cells) > 1 else None

    @property
    def is_default(self) -> bool:
        return self.wanted == "text"

    @property
    def _position(self) -> int | None:
        return int(self.wanted) - 1 if re.fullmatch(r"0*[1-9][0-9]{0,8}", self.wanted) else None

    def _among(self, names: Sequence[str]) -> int | None:
        if (index := _named(names, self.wanted)) is not None:
            return index
        if self._position is not None:
            return self._position if self._position < len(names) else None
        usual = [
            index
            for index, name in enumerate(names)
            if len(names) == 1 or (formats.names_text(name) and "title" not in name.lower())
        ]
        return usual[0] if self.is_default and len(usual) == 1 else None

    def _by_name(
        self, path: str, head: Sequence[Line], natural: str
    ) -> tuple[Dialect, Record | None]:
        top = [line for line in head if line[1].strip(' \t,;"')][:_HEADER_WITHIN] or head[:1]
        rows = [(line, *_cells(line[1], natural)) for line in top]
        exact = [row for row in rows if _named(row[2], self.wanted) is not None][:1]
        wide = [row for row in rows if any(map(str.strip, row[2][1:]))]  # A title is one cell.
        # Below a full row of names, a cell that says "text" is a value.
        above = [
            row
            for row in wide
            if exact
            and row < exact[0]
            and len(row[2]) == len(exact[0][2])
            and _are_names(row[2])
            and all(row[2][1:])
        ]
        (number, text), separator, cells = [*above, *exact, *wide, *rows][0]
        could_head = bool(exact) or (_are_names(cells) and any(map(formats.names_text, cells)))
        if not could_head or (index := self._among(cells)) is None:
            advice = (
                " If the file is plain text, pass `input_format=sentences`, paragraphs or lines."
            )
            raise UserError(f"{self._refusal(f'{path}, line {number}', cells)}{advice}")
        return Dialect(separator, len(cells), index + 1), Record(number, cells, [text])

    def _by_number(
        self, path: str, head: Sequence[Line], natural: str
    ) -> tuple[Dialect, Record | None]:
        texts, needed = [text for _, text in head], int(self.wanted)
        marks = "\t" if natural == "\t" else natural + formats.SEPARATORS
        separator = max(marks, key=lambda mark: delimited.evenness(texts, mark))
        width = statistics.mode(delimited.widths(texts, separator) or [1])
        if width < needed:
            raise UserError(f"{path} has {width} column(s), so `text_column={needed}` is none.")
        dialect = Dialect(separator, width, needed)
        rows = dataclasses.replace(dialect, quotes_freely=True).sample(head)
        rows = [row for row in rows if len(row.cells) >= needed and row.cells[needed - 1]]
        are_names = [_are_names(row.cells) for row in rows]
        if not rows or not are_names[0]:
            return dialect, None
        if any(are_names[1:]) and not formats.names_text(rows[0].cells[needed - 1]):
            return dialect, None
        log.warning(
            "%s, line %d is taken for a header: %s. If it is a document, put a header above it.",
            path, rows[0].number, _quoted(rows[0].cells),
        )  # fmt: skip
        return dialect, rows[0]

    def _note(self, names: Sequence[str], index: int) -> None:
        shown = [repr(name[:40]) if name else f"column {i}" for i, name in enumerate(names, 1)]
        self.chosen[shown.pop(index)] = None
        if len(self.ignored) < _OTHERS_NAMED:
            self.ignored |= dict.fromkeys(shown)

    def _refusal(self, place: str, names: Sequence[str], settled: str | None = None) -> UserError:
        return UserError(
            f"{place}: no text under {settled or self.wanted!r}. Give `text_column` the name, or "
            f"the number from 1, of one of these: {_quoted(names) or 'there are none'}."
        )


def _named(names: Sequence[str], wanted: str) -> int | None:
    if wanted in names:
        return names.index(wanted)
    folded = [name.strip().casefold() for name in names]
    return folded.index(wanted.casefold()) if wanted.casefold() in folded else None


def _are_names(cells: Sequence[str]) -> bool:
    return all(formats.is_name(cell) or not cell for cell in cells)


def _cells(line: str, natural: str) -> tuple[str, list[str]]:
    """A header's commonest separator, and its cells."""
    separator = min(formats.SEPARATORS, key=lambda mark: (-line.count(mark), mark != natural))
    rows = csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)
    return separator, next(rows)


def _quoted(names: Sequence[str]) -> str:
    return listing(repr(name[:30]) for name in names)
