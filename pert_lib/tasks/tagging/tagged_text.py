"""Reads words with their tags: a word on each line, or a sentence and then its tags."""

import collections
import dataclasses
import functools
import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

from pert_lib.messages import UserError, log
from pert_lib.tables import formats
from pert_lib.tables.columns import is_label_header, is_name
from pert_lib.tables.lines import Line, numbered, peek
from pert_lib.tables.report import Report
from pert_lib.tasks.tagging.sentence import Sentence
from tokenization import HAN

ENTITY_TAGS = "O (the letter), or B-, I-, E- or S- and then a type, as in B-PER"
ParseTag = Callable[[str], str | None]
_MOST_KNOWN_LINES = 50_000
_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff]")
_COUNT = re.compile(r"[A-Za-z_]*\d+([-.]\d+)?|")
_WORD_HEADER = re.compile("(word|token|form)s?", re.IGNORECASE)
_SURELY_A_TAG = re.compile(r"[Oo]|[BIbi][-_].+|[SEMLU][-_][A-Z].*")
_WITH_PLACE = re.compile(rf"[{HAN}]\d+")  # A character, and its place in its word.
_ABBREVIATED = re.compile(r"[A-Z][-_].*[a-z.].*\.")  # B-Inc. or B-U.S., but not B-PER.


def fields_of(line: str) -> list[str]:
    """Splits on tabs, or else on spaces. Other white space, like U+3000, may be a word."""
    fields = (
        line.rstrip(" \t").split("\t") if "\t" in line.strip(" \t") else re.findall("[^ \t]+", line)
    )
    return [field.strip(" ") for field in fields] if line.strip() else []


def _fields(text: str) -> list[str]:
    fields = fields_of(text.rstrip() or text)
    # A tag alone after white space means that the word is a space.
    return [" ", *fields] if len(fields) == 1 and text[0] in " \t" else fields


@functools.lru_cache(maxsize=1024)
def _tags_in(field: str) -> Sequence[str]:
    """Splits a field into its tags. A single tag stays whole, even if its type has spaces."""
    field = _INVISIBLE.sub("", field).strip()
    pieces = re.findall(r"[^\s\x02,;|]+", field)
    is_one_name = bool(re.fullmatch(r"[A-Z]-[^\W\d]+ [A-Z]-\d+", field))  # B-Vitamin B-12
    are_tags = any(map(_SURELY_A_TAG.fullmatch, pieces[1:])) and not is_one_name
    are_tags = are_tags or all(len(x) == 1 for x in pieces)
    return pieces if are_tags and len(pieces) > 1 else [field]


def _is_header(text: str) -> bool:
    *others, last = fields_of(text) or [""]
    is_named = bool(others) and is_label_header(last) and not _SURELY_A_TAG.fullmatch(last)
    return is_named and all(map(is_name, others))


def _is_row(text: str) -> bool:
    return bool(text.strip()) and not (text[0] == "-" and text.upper().startswith("-DOCSTART-"))


def _blocks(lines: Iterable[Line]) -> Iterator[list[Line]]:
    groups = itertools.groupby(lines, lambda line: _is_row(line[1]))
    return (list(group) for is_row, group in groups if is_row)


def has_tags(head: Sequence[Line], parse_tag: ParseTag) -> bool:
    """Whether the lines end in tags, and not in words such as "I" or "e-mail"."""
    rows = [_fields(text) for _, text in head if _is_row(text) and not _is_header(text)]
    tags = [_tags_in(row[-1])[0] for row in rows if len(row) > 1]
    tags = list(filter(parse_tag, tags))
    return len(tags) > 0.9 * len(rows) and any(map(_SURELY_A_TAG.fullmatch, tags))


def read(
    path: str,
    parse_tag: ParseTag,
    valid_tags: str = ENTITY_TAGS,
    lines: Iterable[Line] | None = None,
) -> list[Sentence]:
    found = stream(path, lines or numbered(path), parse_tag, valid_tags)
    return with_types_unified(list(found), path)


def stream(
    path: str, lines: Iterable[Line], parse_tag: ParseTag | None, valid_tags: str = ENTITY_TAGS
) -> Iterator[Sentence]:
    """With no `parse_tag`, only the words are read."""
    head, lines = peek(lines)
    if formats.is_json([text for _, text in head]):
        raise UserError(
            f"{path} is JSON, which is not read as tagged text. Write a word and its tag on each "
            "line, and a blank line after each sentence."
        )
    header = head[0][1].strip() if head and _is_header(head[0][1]) else None
    head = [line for line in head if line[1].strip() != header]
    if header:
        lines = (line for line in lines if line[1].strip() != header)
    reader = _Reader(path, parse_tag, valid_tags)
    if any("\t" in text.strip() and len(_tags_in(_fields(text)[-1])) > 1 for _, text in head):
        sentences = reader.sentence_lines(lines, _text_column(head))
    else:
        reader.find_columns(head, fields_of(header or ""))
        sentences = reader.word_lines(lines)
    amounts, tags = collections.Counter({"sentence(s)": 0}), collections.Counter[str]()
    for sentence in sentences:
        amounts.update({"sentence(s)": 1, "word(s)": len(sentence.words)})
        tags.update(sentence.tags or ())
        yield sentence
    columns = {"words": reader.word_column}
    columns |= {"tags": reader.width + reader.tag_column} if parse_tag else {}
    Report(
        path,
        reader.layout + (f", below the header {header!r}" if header else ""),
        amounts,
        {role: f"column {index + 1}" for role, index in columns.items()},
        [f"column {index + 1}" for index in range(reader.width) if index not in columns.values()],
        tags,
    ).log()


@dataclasses.dataclass
class _Reader:
    path: str
    parse_tag: ParseTag | None
    valid_tags: str
    layout: str = "a word on each line"
    width: int = 2
    word_column: int = 0
    tag_column: int = -1
    # Whether ids in the first column divide the sentences, in place of blank lines.
    has_sentence_ids: bool = False

    def _tag(self, field: str, line: Line) -> list[str]:
        if not self.parse_tag:
            return []
        first, *others = _tags_in(field)
        is_punctuated = first.endswith((*".,;\"'",)) and not _ABBREVIATED.fullmatch(first)
        if others or not (tag := self.parse_tag(first)) or is_punctuated:
            raise self._refusal(line, f"{field[:30]!r} is no tag. A tag is {self.valid_tags}")
        return [tag]

    def _refusal(self, line: Line, cause: str) -> UserError:
        return UserError(f"{self.path}, line {line[0]}: {cause}. The line is {line[1][:60]!r}.")

    def _sentence(self, words: list[str], tags: list[str], line: int, step: int) -> Sentence:
        plain = Sentence.from_words(words)
        return Sentence(words, plain.text, plain.starts, tags or None, self.path, line, step)

    def sentence_lines(self, lines: Iterable[Line], column: int) -> Iterator[Sentence]:
        self.layout = "a sentence and its tags on each line"
        for line in lines:
            if not _is_row(line[1]):
                continue
            if len(fields := line[1].rstrip().split("\t")) < 2:
                raise self._refusal(line, "expected a sentence, then a tab, then its tags")
            self.width, self.word_column = len(fields), min(column, len(fields) - 2)
            tags = _tags_in(fields[-1])
            words = _words_in(fields[self.word_column], len(tags))
            if len(words) != len(tags):
                cause = f"{len(words)} word(s) but {len(tags)} tag(s). Each word takes one tag"
                raise self._refusal(line, cause)
            parsed = [tag for field in tags for tag in self._tag(field, line)]
            yield self._sentence([word or " " for word in words], parsed, line[0], 0)

    def word_lines(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        known: dict[str, tuple[str, list[str]]] = {}  # Most lines repeat an earlier one.
        for block in (part for x in _blocks(lines) for part in self._sentences_in(x)):
            if len(known) > _MOST_KNOWN_LINES:
                known.clear()
            words, tags = [], []
            for line in block:
                if line[1] not in known:
                    known[line[1]] = self._word_and_tag(line)
                word, tag = known[line[1]]
                words.append(word)
                tags += tag
            yield self._sentence(words, tags, block[0][0], 1)

    def _word_and_tag(self, line: Line) -> tuple[str, list[str]]:
        fields = _fields(line[1])
        if not self.parse_tag and (self.width == 1 or len(fields) == 1):
            return line[1].strip(" \t"), []
        if len(fields) < 2:
            cause = "expected a word, then spaces or a tab, then its tag"
            raise self._refusal(line, f"{cause}: {self.valid_tags}")
        tag = self._tag(fields[self.tag_column], line)
        if len(fields) != self.width:
            cause = f"{len(fields)} columns, where other lines have {self.width}"
            raise self._refusal(line, f"{cause}. If a word has spaces, use tabs")
        return fields[self.word_column] or " ", tag

    def _sentences_in(self, block: list[Line]) -> Iterable[list[Line]]:
        if not self.has_sentence_ids:
            return [block]
        return (list(x) for _, x in itertools.groupby(block, lambda line: _fields(line[1])[0]))

    def find_columns(self, head: Sequence[Line], header: Sequence[str]) -> None:
        blocks = [[_fields(text) for _, text in block] for block in _blocks(head)]
        if not (rows := [row for block in blocks for row in block]):
            return
        first = next(_blocks(head))[0]
        ends = (_tags_in(row[-1])[0] for row in rows)
        if self.parse_tag and len(rows) > 2 and not any(map(self.parse_tag, ends)):
            cause = (
                "its layout is unknown, since no line ends in a tag. Write a word and then its tag"
            )
            raise self._refusal(first, f"{cause} on each line. A tag is {self.valid_tags}")
        self.width = max(statistics.mode(map(len, rows)), 2 if self.parse_tag else 1)
        if self.width > 3 and all(map(_is_a_sentence, rows)):
            cause = "its layout is unknown, since words and tags are mixed in its columns"
            raise self._refusal(first, f"{cause}. Write one word and then its tag on each line")
        has_tags = bool(self.parse_tag or any(_SURELY_A_TAG.fullmatch(row[-1]) for row in rows))
        candidates = range(self.width - has_tags) if len(rows) > 1 else range(1)
        named = [i for i in candidates if _WORD_HEADER.fullmatch("".join(header[i : i + 1]))]
        uncounted = [i for i in candidates if not _is_index_column(i, blocks)]
        self.word_column = [*named, *uncounted, 0][0]
        words = ["".join(row[self.word_column : self.word_column + 1]) for row in rows]
        if sum(bool(_WITH_PLACE.fullmatch(word)) for word in words) > len(words) / 2:
            cause = "each character has a number after it, which would be learnt too. Remove those"
            raise self._refusal(first, cause)
        repeats = sum(a[0] == b[0] for a, b in itertools.pairwise(rows))
        self.has_sentence_ids = (
            self.word_column > 0 and len(blocks) == 1 and repeats > len(rows) / 3
        )
        if self.parse_tag and self.width > 2:
            self._choose_tags([row for row in rows if len(row) == self.width], first)
        is_constant = all(len({row[0] for row in block}) == 1 for block in blocks)
        if not self.word_column and candidates[1:] and is_constant and len(rows) > len(blocks) + 1:
            raise self._refusal(first, "the first column holds no words, since it never changes")

    def _choose_tags(self, rows: Sequence[Sequence[str]], first: Line) -> None:
        """Chooses between the last two columns, where both hold entity tags.

        GermEval's last column has only nested entities, so the much fuller column before it is
        used.
        """
        before, last = (
            [x[i][2:] for x in rows if _SURELY_A_TAG.fullmatch(x[i]) and x[i][2:]] for i in (-2, -1)
        )
        if set(before) & set(last) and len(before) > 2 * len(last):
            self.tag_column = -2
        elif set(before) & set(last) and len(last) <= 2 * len(before):
            cause = f"columns {self.width - 1} and {self.width} both hold entity tags. Remove one"
            raise self._refusal(first, cause)


def _is_index_column(column: int, blocks: Sequence[Sequence[Sequence[str]]]) -> bool:
    """Whether a column numbers the words or sentences, rather than holding numerals as words."""
    cells = [["".join(row[column : column + 1]) for row in block] for block in blocks]
    if not all(_COUNT.fullmatch(cell) for block in cells for cell in block):
        return False
    if {"".join(row[column + 1 : column + 2]) for x in blocks for row in x} <= {"CD", "NUM"}:
        return False  # The next column tags them as numerals, so they are words.
    numbers = ([float(n[0]) for x in block if (n := re.search(r"\d+", x))] for block in cells)
    return all(a <= b or b <= 1 for block in numbers for a, b in itertools.pairwise(block))


def _words_in(text: str, tags: int) -> list[str]:
    words = text.split("\x02") if "\x02" in text else re.findall("[^ ]+", text)
    # Text without spaces, such as Chinese, has a tag for each character.
    is_unspaced = len(words) == 1 and len(words[0]) == tags and not text.isascii()
    return list(words[0]) if is_unspaced else words


def _text_column(head: Sequence[Line]) -> int:
    """Returns the column that most often has one word for each tag.

    The first column wins a tie, since parts of speech fit equally well but come after the words.
    """
    fitting = collections.Counter[int]()
    for *fields, last in (text.rstrip().split("\t") for _, text in head):
        tags = len(_tags_in(last))
        for index, field in enumerate(fields):
            fitting[index] += len(_words_in(field, tags)) == tags
    return max(fitting, key=lambda index: (fitting[index], -index if fitting[index] else index))


def _is_a_sentence(row: Sequence[str]) -> bool:
    """Whether half of the fields are tags: one after each word, or all after the last word."""
    are_tags, half = [bool(_SURELY_A_TAG.fullmatch(field)) for field in row], len(row) // 2
    in_turns = all(are_tags[1::2]) and (half == 1 or not all(are_tags[2::2]))
    # With four fields, this is also CoNLL's word, part of speech, chunk and entity.
    at_the_end = half > 2 and are_tags == [False] * half + [True] * half
    return len(row) % 2 == 0 and (in_turns or at_the_end)


def with_types_unified(sentences: list[Sentence], path: str) -> list[Sentence]:
    """Unifies entity types that differ only by letter case or a final full stop."""
    firsts: dict[str, str] = {}
    kinds = sorted({kind for sentence in sentences for kind in sentence.types()})
    usual = {kind: firsts.setdefault(kind.casefold().rstrip(".") or kind, kind) for kind in kinds}
    if not (respelt := [kind for kind in kinds if usual[kind] != kind]):
        return sentences
    for kind in respelt:
        log.warning("%s: the type %r is read as %r.", path, kind, usual[kind])
    return [
        dataclasses.replace(
            x,
            tags=x.tags and [tag[:2] + usual[tag[2:]] for tag in x.tags],
            spans=x.spans and [span._replace(type=usual[span.type]) for span in x.spans],
        )
        for x in sentences
    ]
