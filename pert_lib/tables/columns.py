"""The columns that a caller needs, and the names that such columns usually have."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from pert_lib.messages import UserError, listing

NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
NO_COLUMN = "no {role} column ({names}) among {headers}."
_TOO_NARROW = (
    f"{NO_COLUMN} This layout is unknown. Give each text and each label a column of CSV, TSV, "
    "Excel or Parquet, or a key of JSON, or write fastText's lines: __label__tea some text."
)
_TEXT_HEADER = re.compile(
    r"(.*[\s_-])?(text|sentence|review|content|body|tweet|comment|question|query|message|document"
    r"|article|story|passage|abstract|title|premise|hypothesis|utterance|文本|句子|内容|评论|正文)s?"
    r"[\s_-]?([ab\d]|pair)?",
    re.IGNORECASE,
)
_LABEL_HEADER = re.compile(
    r"(.*[\s_-])?(label|class|category|target|tag|ner|sentiment|polarity|rating|score|intent"
    r"|topic|choice|cat|emotion|标签|类别)s?",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class Columns:
    # For each role, such as "text" or "label": its accepted headers, or its 1-based column number.
    names: Mapping[str, Sequence[str]]
    required: Sequence[str]
    positions: Mapping[str, int] | None = None  # Each role's index in a file with no header.
    # If no header matches the text's names, use the only column with a typical name for text.
    guesses_text: bool = False
    needs_every_row: bool = False  # Every row gets a prediction, so empty rows are kept too.
    literal_quotes: bool = False
    # A corpus needs only the text, which must be a string. Other cells are not checked.
    is_corpus: bool = False
    refusal: str = (
        NO_COLUMN + " Give `{role}_column` one of these names, or a number from 1. If the file "
        "has no header, add one."
    )

    @property
    def is_labelled(self) -> bool:
        return "label" in self.required

    @property
    def numbered(self) -> dict[str, int]:
        """The positions of the roles that were given by number."""
        return {role: int(x[0]) - 1 for role, x in self.names.items() if is_position(x[0])}

    def preferring(self, headers: Mapping[str, str]) -> "Columns":
        first = {role: (name, *self.names[role]) for role, name in headers.items()}
        return dataclasses.replace(self, names={**self.names, **first})

    def are_among(self, positions: Mapping[str, int]) -> bool:
        return set(self.required) <= set(positions)

    def named(self, headers: Sequence[str]) -> dict[str, int]:
        """Returns the column index of each role that `headers` name.

        Matching ignores case, spaces, hyphens and underscores, but prefers an exact match.
        """
        keys, found = [key(header) for header in headers], {}
        for role, names in self.names.items():
            if (name := next((x for x in names if key(x) in keys), None)) is not None:
                found[role] = headers.index(name) if name in headers else keys.index(key(name))
        return found

    def find(self, headers: Sequence[str]) -> dict[str, int]:
        """The positions of the roles, by name, by number or by a guess."""
        found = {role: index for role, index in self.numbered.items() if index < len(headers)}
        found |= self.named(headers)
        # A first JSON record that lacks its text may have only an id, which is no text.
        is_lone = len(headers) == 1 and not (headers[0] and is_index_header(headers[0]))
        usual = [
            index
            for index, name in enumerate(headers)
            if is_lone or (is_text_header(name) and "title" not in name.lower())
            if index not in found.values()
        ]
        return {"text": usual[0]} | found if self.guesses_text and len(usual) == 1 else found

    def needed(self, positions: Mapping[str, int]) -> int:
        """The fewest cells that a row may have."""
        return 1 + max(i for role, i in positions.items() if role in (*self.required, "text_b"))

    def missing(self, place: str, headers: Sequence[str], found: Mapping[str, int]) -> UserError:
        role = next((role for role in self.required if role not in found), self.required[0])
        is_too_narrow = self.is_labelled and len(headers) < len(self.required)
        problem = (_TOO_NARROW if is_too_narrow else self.refusal).format(
            # With one column per label, the roles are "label", "label 2" and so on.
            role=role.split()[0],
            name=self.names[role][0],
            names=" or ".join(list(dict.fromkeys(self.names[role]))[:3]),
            headers=listing(repr(header[:30]) for header in headers) or "none",
        )
        return UserError(f"{place}: {problem}")


def key(header: str) -> str:
    return re.sub(r"[\s_-]", "", header).casefold()


def is_position(column: str) -> bool:
    return bool(re.fullmatch(r"0*[1-9][0-9]{0,8}", column))


def is_index_header(header: str) -> bool:
    return bool(re.fullmatch(r"|id|idx|index|unnamed:\d+", key(header)))


def is_name(cell: str) -> bool:
    """Whether a cell could be a column name: up to three words, and not a number or a sentence."""
    return len(cell) <= 30 and bool(re.fullmatch(r"\s*#?[^\W\d][\w.-]*( [\w.-]+){0,2}\s*", cell))


def are_names(cells: Sequence[str]) -> bool:
    return all(is_name(cell) or not cell for cell in cells)


def is_text_header(cell: str) -> bool:
    return is_name(cell) and bool(_TEXT_HEADER.fullmatch(cell.strip()))


def is_label_header(cell: str) -> bool:
    return is_name(cell) and bool(_LABEL_HEADER.fullmatch(cell.strip()))
