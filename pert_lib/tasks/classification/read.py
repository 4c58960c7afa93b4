"""Reads texts and their labels from a data set or the user's table, and knows its columns."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pert_lib import fields
from pert_lib.messages import UserError, listing, log
from pert_lib.tables import annotation_tools, delimited, formats, layout, parquet
from pert_lib.tables.columns import (
    Columns,
    is_index_header,
    is_label_header,
    is_position,
    is_text_header,
    key,
)
from pert_lib.tables.lines import Line, numbered, peek
from pert_lib.tables.reader import Cells, Table, preview
from pert_lib.tables.writer import Shape
from pert_lib.tasks import plain_texts
from pert_lib.tasks.classification import class_labels, datasets, label_sets
from pert_lib.tasks.classification.processors import InputExample
from tokenization import HAN

_NO_GOLD_LABEL = "-"
_PROSE = re.compile(rf"([^\W\d]+,? ){{3}}[^\W\d]|[{HAN}]{{8}}")
_SURELY_LABELS = ("label", "labels", "gold_label")


class TextTable:
    """Reads a task's tables, and keeps the choice of columns consistent across them.

    `chosen` maps some roles (text, text_b, label) to a column's name or number.
    """

    def __init__(self, dataset: datasets.Dataset | None, chosen: Mapping[str, str]) -> None:
        self._dataset, self._is_published = dataset or datasets.Dataset(), bool(dataset)
        self._chosen = {**self._dataset.columns, **chosen}
        self._remembered: dict[str, str] = {}
        self._is_pair: bool | None = None
        # The columns of the first labelled file, by role, in the same form as `chosen`.
        self.columns: dict[str, str] = {}
        self.shape = Shape("")  # The format and header of the file to predict.

    def remember(self, columns: Mapping[str, str]) -> None:
        """Makes later reads try the columns that a model was trained on before the usual names."""
        if columns and not self._is_published:
            self._remembered, self._is_pair = dict(columns), "text_b" in columns

    def examples(self, path: str, labelled: bool) -> Iterator[InputExample]:
        head, lines = peek(numbered(path))
        is_numbered = any(map(is_position, (self._remembered | self._chosen).values()))
        if annotation_tools.is_fasttext(head) and not is_numbered:
            head, lines = peek(annotation_tools.from_fasttext(lines))
        if not labelled and self._is_plain_text(path, head):
            self.shape = Shape(path, "\t", ["text"], 1)
            for number, text in enumerate(plain_texts.from_lines(path, lines), 1):
                yield InputExample(f"{path}, line {number}", text, row=(number, [text]))
            return
        table = Table(path, self._find_columns(path, head, labelled))
        left_out, empty, first_empty = collections.Counter[str](), 0, ""
        for index, (number, row, whole) in enumerate(table.rows(lines)):
            if not index:
                self._note(table, row, labelled)
                published_as = self._numbers_of_classes(path, table.names) if labelled else {}
            example = InputExample(f"{path}, line {number}", row["text"], row.get("text_b"))
            if labelled:
                self._add_label(example, row, table.names)
                example.label = published_as.get(example.label, example.label)
            else:
                example.row = number, whole
            if (language := self._dataset.language) and row.get("language", language) != language:
                left_out["in other languages"] += 1
            elif example.label == _NO_GOLD_LABEL and self._dataset.labels:
                left_out['with no gold label ("-")'] += 1
            else:
                if not row["text"].strip():
                    empty, first_empty = empty + 1, first_empty or example.guid
                yield example
        if labelled and empty > max(index / 2, 1):
            raise UserError(f"{path}: {empty:,} rows have an empty text. Check `text_column`.")
        if empty:
            log.warning("%d row(s) have an empty text, first at %s.", empty, first_empty)
        for reason, count in left_out.items():
            log.info("%s: left out %d rows %s.", path, count, reason)

    def _numbers_of_classes(self, path: str, names: Mapping[str, str]) -> dict[str, str]:
        """Maps class names to "0" and "1": Hugging Face names the classes that GLUE numbers."""
        if tuple(self._dataset.labels) != ("0", "1") or not parquet.is_parquet(path):
            return {}
        return {name: str(i) for i, name in enumerate(parquet.class_names(path, names["label"]))}

    def _note(self, table: Table, first_row: Mapping[str, object], labelled: bool) -> None:
        self._is_pair = "text_b" in first_row  # Later files must also hold pairs, or single texts.
        if not labelled:
            self.shape = table.shape
        elif not self.columns:
            self.columns = {role: x for role, x in table.names.items() if role.startswith("text")}
            self.columns["label"] = ",".join(table.names[x] for x in _label_roles(table.names))

    def _add_label(self, example: InputExample, row: Cells, names: Mapping[str, str]) -> None:
        cell = row["label"]
        if len(roles := _label_roles(row)) > 1:
            cell = {names[role]: str(row[role]) for role in roles}
        elif isinstance(cell, str) and len(annotation_tools.FASTTEXT_LABEL.findall(cell)) > 1:
            cell = cell.split()
        label = class_labels.plain(cell if isinstance(cell, str) else ",".join(cell))
        is_xnli_spelling = label == "contradictory" and self._dataset.labels
        example.label, example.label_cell = "contradiction" if is_xnli_spelling else label, cell

    def _find_columns(self, path: str, head: Sequence[Line], labelled: bool) -> Columns:
        chosen = dict(self._chosen)
        if "," in (several := self._remembered.get("label", "")):
            chosen.setdefault("label", several)
        if preview(path, head, self._columns(chosen, labelled=False)) is None:
            chosen = {role: x for role, x in self._remembered.items() if is_position(x)} | chosen
        if labelled and not self._is_published and "label" not in chosen:
            chosen |= self._label_column(path, preview(path, head, self._columns(chosen, False)))
        columns = self._columns(chosen, labelled)
        if labelled and self._is_pair is None and not (self._is_published or "text" in chosen):
            _check_one_text(path, preview(path, head, columns), columns)
        if not labelled or preview(path, head, columns) is not None:
            return columns
        labels = fields.comma_list(chosen.get("label"))
        if not labels and not self._is_published:
            unlabelled = self._columns(chosen, False)
            labels = _columns_of_labels(path, preview(path, head, unlabelled), unlabelled)
        if len(labels) < 2:
            return columns
        roles = ["label", *(f"label {number}" for number in range(2, len(labels) + 1))]
        return self._columns(chosen | dict(zip(roles, labels, strict=True)), labelled)

    def _label_column(self, path: str, rows: Sequence[Mapping[str, str]] | None) -> dict[str, str]:
        """Chooses the label column, and refuses a table with several candidates.

        A column that is called "label", or has the name that it had in training, always wins.
        """
        if not rows:
            return {}
        headers = list(rows[0])
        sure = (self._remembered.get("label") or self.columns.get("label", ""), *_SURELY_LABELS)
        if set(map(key, filter(None, headers))) & set(map(key, sure)):
            return {"label": sure[0]} if sure[0] and sure[0] in headers else {}
        usual = set(map(key, datasets.LABEL_NAMES))
        found = [x for x in headers if key(x) in usual or is_label_header(x)]
        if not usual & set(map(key, found)) and len(_binary_columns(rows)) > 1:
            return {}
        # A "score" column is often only the confidence in a label, so look for other candidates.
        if list(map(key, found)) == ["score"]:
            others = (
                x for x in headers if not (x in found or is_index_header(x) or is_text_header(x))
            )
            found += [x for x in others if 1 < len(_values(rows, x)) <= len(rows) / 2]
        if len(found) > 1:
            raise UserError(
                f"{path}: {listing(map(repr, found))} could each be the label. Say which, as in "
                f"`label_column={found[0]}`."
            )
        return {"label": found[0]} if found else {}

    def _columns(self, chosen: Mapping[str, str], labelled: bool) -> Columns:
        dataset = self._dataset
        names: dict[str, Sequence[str]] = {
            "text": plain_texts.TEXT_NAMES,
            "text_b": datasets.TEXT_B_NAMES,
            "label": datasets.LABEL_NAMES,
            "language": ("language",),
        }
        for role, name in self._remembered.items():
            if role in names and not is_position(name):
                names[role] = tuple(dict.fromkeys((name, *names[role])))
        names |= {role: (column,) for role, column in chosen.items()}
        is_pair = self._wants_pairs(chosen)
        if not is_pair and (self._is_published or "text" in chosen or self._is_pair is False):
            del names["text_b"]
        required = ["text", *["text_b"] * is_pair, *_label_roles(names) * labelled]
        is_known = "text" in chosen or is_position(self._remembered.get("text", ""))
        return Columns(
            names,
            required,
            dataset.positions,
            guesses_text=not is_known and not self._is_published,
            needs_every_row=not labelled,
            literal_quotes=self._is_published,
        )

    def _wants_pairs(self, chosen: Mapping[str, str]) -> bool:
        return self._dataset.is_pair or "text_b" in chosen or bool(self._is_pair)

    def _is_plain_text(self, path: str, head: Sequence[Line]) -> bool:
        texts = [text for _, text in head]
        if not texts or "text" in self._chosen or self._wants_pairs(self._chosen):
            return False
        if formats.is_json(texts) or formats.table_separator(path, texts):
            return False
        if formats.has_suffix(path, "tsv") or any(_delimits(x, texts) for x in formats.SEPARATORS):
            return False
        columns = dataclasses.replace(self._columns(self._chosen, False), guesses_text=False)
        found = layout.by_name(head, columns, "\t")
        # A header counts only on the first line. Further down, a line that says "review" is a text,
        # and taking it for a header would drop the lines above it.
        return not found or (found.dialect.width == 1 and found.start > head[0][0])


def _values(rows: Sequence[Mapping[str, str]], name: str) -> set[str]:
    return {row.get(name, "").strip() for row in rows} - {"", "[]", "None"}


def _check_one_text(path: str, rows: Sequence[Mapping[str, str]] | None, columns: Columns) -> None:
    headers = list(rows[0]) if rows else []
    if not rows or "text_b" in (taken := columns.find(headers)):
        return
    for index, name in enumerate(headers):
        values = _values(rows, name)
        is_prose = 2 * sum(bool(_PROSE.search(x[:200])) for x in values) > len(values)
        is_text = len(values) > len(rows) / 2 and (is_prose or is_text_header(name))
        if is_text and index not in taken.values() and "title" not in name.lower():
            raise UserError(
                f"{path}: {headers[taken['text']]!r} and {name!r} both look like texts. For "
                f"pairs, pass `text_b_column={name}`, or name one with `text_column`."
            )


def _label_roles(roles: Iterable[str]) -> list[str]:
    """Returns the label roles in order: "label", "label 2", and so on."""
    return sorted((x for x in roles if x.startswith("label")), key=lambda role: (len(role), role))


def _delimits(mark: str, texts: Sequence[str]) -> bool:
    """Whether `mark` splits every line into equally many fields, and is never punctuation."""
    widths = delimited.widths(texts, mark)
    is_even = len(widths) > 1 and min(widths) == max(widths) > 1
    return is_even and not delimited.is_spaced(texts, mark)


def _columns_of_labels(
    path: str, rows: Sequence[Mapping[str, str]] | None, columns: Columns
) -> list[str]:
    """The columns of 0 and 1, unless another column could as well hold each row's class."""
    if not rows or len(binary := _binary_columns(rows)) < 2:
        return []
    texts = columns.find(headers := list(rows[0])).values()
    for index, name in enumerate(headers):
        is_other = not (name in binary or index in texts or is_index_header(name))
        if is_other and 1 < len(_values(rows, name)) < len(rows):
            raise UserError(
                f"{path}: the label could be {name!r}, or the columns of 0 and 1. Say which: "
                f"`label_column={name}` or `label_column={fields.with_commas(binary)}`."
            )
    return binary


def _binary_columns(rows: Sequence[Mapping[str, str]] | None) -> list[str]:
    """Returns the names of the columns that mostly hold 0 or 1, true or false, yes or no.

    A column with a few other values is included, so that those cells are later reported as errors.
    """
    found = []
    for name in rows[0] if rows else ():
        marks = [label_sets.mark(x[name]) for x in rows or () if x.get(name, "").strip()]
        if 2 * marks.count(None) < len(marks) and not is_index_header(name):
            found.append(name)
    return found
