"""A sentence as its words, with their places in its text."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tokenization import HAN

_LETTER = rf"(?:[^\W{HAN}]|[\u0300-\u036f])"
_WORD = re.compile(rf"{_LETTER}+(?:(?:-|(?<=\d)[.,](?=\d)|['’](?!s\b)){_LETTER}+)*|['’]s\b|\S")


class Span(NamedTuple):
    """An entity, by its characters."""

    type: str
    start: int
    end: int


@dataclasses.dataclass(frozen=True)
class Sentence:
    words: Sequence[str]
    text: str
    starts: Sequence[int]  # The character offset of each word in `text`.
    tags: Sequence[str] | None = None
    path: str = ""
    line: int = 0  # The line number of the first word.
    lines_per_word: int = 1
    # The entities, if the file gave them as character spans. `tags` may not express all of them.
    spans: Sequence[Span] | None = None
    fields: Mapping[str, Any] | None = None  # The sentence's row in a file to predict.

    @classmethod
    def from_text(cls, text: str) -> "Sentence":
        """Each Chinese character and each punctuation mark counts as a word."""
        matches = list(_WORD.finditer(text))
        return cls([match[0] for match in matches], text, [match.start() for match in matches])

    @classmethod
    def from_words(cls, words: Sequence[str]) -> "Sentence":
        sizes = list(map(len, words))
        gap = "" if sizes.count(1) == len(sizes) and not "".join(words).isascii() else " "
        starts = list(itertools.accumulate((size + len(gap) for size in sizes[:-1]), initial=0))
        return cls(words, gap.join(words), starts)

    @classmethod
    def from_line(cls, text: str) -> "Sentence":
        """PaddleNLP's files divide words by U+0002."""
        return cls.from_words(text.split("\x02")) if "\x02" in text else cls.from_text(text)

    def types(self) -> set[str]:
        """Returns the sentence's entity types, plus "" if any word is tagged O."""
        return {tag[2:] for tag in self.tags or ()} | {span.type for span in self.spans or ()}

    def joined(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """Returns an output row: the user's own fields, then the text and `results`.

        A field whose name clashes with an output's is renamed, as in "entities" to
        "input_entities".
        """
        theirs, row = dict(self.fields or {}), {}
        for key, value in theirs.items():
            is_taken = key in results or (key == "text" and value != self.text)
            while is_taken:
                is_taken = (key := f"input_{key}") in theirs
            row[key] = value
        return row | {"text": self.text, **results}

    def characters(self, first: int, end: int) -> tuple[int, int]:
        """Where words `first` up to `end` lie in the text."""
        return self.starts[first], self.starts[end - 1] + len(self.words[end - 1])


def format_columns(sentences: Sequence[Sentence], tags: Sequence[Sequence[str]]) -> str:
    return "".join(
        "".join(f"{word}\t{tag}\n" for word, tag in zip(sentence.words, row, strict=True)) + "\n"
        for sentence, row in zip(sentences, tags, strict=True)
    )
