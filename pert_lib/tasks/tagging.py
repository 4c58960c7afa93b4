"""A tag for every word: what named entities and word order recovery have in common."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pert_lib.tables.lines import Line, numbered
from pert_lib.tasks import tagged_text, task
from pert_lib.tasks.tagged_text import ParseTag, Tagged
from pert_lib.tasks.task import NO_TARGET, Features, Setup, Task
from pert_lib.text.vocabulary import Vocabulary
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
    starts: Sequence[int]  # Of each word in `text`.
    tags: Sequence[str] | None = None
    path: str = ""
    line: int = 0  # Of the first word.
    lines_per_word: int = 1
    spans: Sequence[Span] | None = None  # If it was annotated so. `tags` may not hold them all.
    fields: Mapping[str, Any] | None = None  # Its row in a file to predict.

    @classmethod
    def from_text(cls, text: str) -> "Sentence":
        """Each Chinese character and each punctuation mark counts as a word."""
        matches = list(_WORD.finditer(text))
        return cls([match[0] for match in matches], text, [match.start() for match in matches])

    @classmethod
    def from_words(cls, words: Sequence[str]) -> "Sentence":
        gap = "" if all(len(word) == 1 for word in words) and not "".join(words).isascii() else " "
        starts = np.cumsum([0, *(len(word) + len(gap) for word in words[:-1])]).tolist()
        return cls(words, gap.join(words), starts)

    @classmethod
    def from_line(cls, text: str) -> "Sentence":
        """PaddleNLP's files divide words by U+0002."""
        return cls.from_words(text.split("\x02")) if "\x02" in text else cls.from_text(text)

    @classmethod
    def from_tagged(cls, tagged: Tagged, path: str) -> "Sentence":
        plain = cls.from_words(tagged.words)
        where = path, tagged.line, tagged.lines_per_word
        return cls(plain.words, plain.text, plain.starts, tagged.tags or None, *where)

    def types(self) -> set[str]:
        """Those of its entities, and "" if a word is outside them."""
        return {tag[2:] for tag in self.tags or ()} | {span.type for span in self.spans or ()}

    def characters(self, first: int, end: int) -> tuple[int, int]:
        """Where words `first` up to `end` lie in the text."""
        return self.starts[first], self.starts[end - 1] + len(self.words[end - 1])


def read_columns(
    path: str,
    parse_tag: ParseTag | None,
    valid_tags: str = tagged_text.ENTITY_TAGS,
    lines: Iterable[Line] | None = None,
) -> list[Sentence]:
    """Reads a word per line, its tag last, and a blank line after each sentence."""
    found = tagged_text.stream(path, lines or numbered(path), parse_tag, valid_tags)
    return with_types_unified([Sentence.from_tagged(tagged, path) for tagged in found], path)


def with_types_unified(sentences: Sequence[Sentence], path: str) -> list[Sentence]:
    """B-PER and I-per are of one type."""
    usual = tagged_text.usual_spellings({kind for x in sentences for kind in x.types()}, path)
    if all(kind == spelling for kind, spelling in usual.items()):
        return list(sentences)
    return [
        dataclasses.replace(
            x,
            tags=x.tags and [tag[:2] + usual[tag[2:]] for tag in x.tags],
            spans=x.spans and [span._replace(type=usual[span.type]) for span in x.spans],
        )
        for x in sentences
    ]


def word_tokens(
    sentences: Sequence[Sentence], vocabulary: Vocabulary
) -> tuple[np.ndarray, np.ndarray]:
    """The ids of all the words' tokens, end to end, and the places that divide the words."""
    encoding = vocabulary.tokenizer.encode_batch([word for x in sentences for word in x.words])
    # A word that tokenizes to nothing, like U+200B, still needs a token to carry its tag.
    counts = np.diff(encoding.row_splits)
    ids = np.insert(encoding.ids, encoding.row_splits[:-1][counts == 0], vocabulary.id_of("[UNK]"))
    return ids, np.append(0, np.cumsum(np.maximum(counts, 1)))


def in_pieces(sentences: Sequence[Sentence], vocabulary: Vocabulary) -> list[Sentence]:
    """The same sentences, with a word for each token of `word_tokens`, and no tags."""
    words = [word for sentence in sentences for word in sentence.words]
    encoding = vocabulary.tokenizer.encode_batch(words, offsets=True)
    offsets = zip(encoding.rows(encoding.starts), encoding.rows(encoding.ends), strict=True)
    result = []
    for sentence in sentences:
        pieces, places = [], []
        for word, at, (starts, ends) in zip(sentence.words, sentence.starts, offsets, strict=False):
            # The outer pieces take in what the tokenizer drops, such as an accent.
            for start, end in zip(
                [0, *starts[1:].tolist()], [*ends[:-1].tolist(), None], strict=True
            ):
                pieces.append(word[start:end])
                places.append(at + start)
        result.append(
            dataclasses.replace(sentence, words=pieces, starts=places, tags=None, lines_per_word=0)
        )
    return result


def format_columns(sentences: Sequence[Sentence], tags: Sequence[Sequence[str]]) -> str:
    return "".join(
        "".join(f"{word}\t{tag}\n" for word, tag in zip(sentence.words, row, strict=True)) + "\n"
        for sentence, row in zip(sentences, tags, strict=True)
    )


class Tagging(Task):
    """Tags a word by its first piece. A long sentence is read in overlapping windows."""

    head = "tagging"

    def label_ids(self, sentence: Sentence, labels: Sequence[str]) -> list[int]:
        return [labels.index(tag) for tag in sentence.tags or ()]

    def encode(
        self, examples: Sequence[Sentence], setup: Setup, training: bool = False
    ) -> Features:
        return self._in_windows(examples, *word_tokens(examples, setup.vocabulary), setup)

    def _in_windows(
        self, examples: Sequence[Sentence], ids: np.ndarray, word_splits: np.ndarray, setup: Setup
    ) -> Features:
        features, capacity, done = Features(setup, per_token=True), setup.max_seq_length - 2, 0
        for index, sentence in enumerate(examples):
            edges = word_splits[done : done + len(sentence.words) + 1]
            done += len(sentence.words)
            tokens, firsts = ids[edges[0] : edges[-1]], edges[:-1] - edges[0]
            gold = np.array(self.label_ids(sentence, setup.labels) if sentence.tags else [])
            starts, owners = task.windows(len(tokens), capacity, capacity // 2)
            for window, start in enumerate(starts):
                piece = tokens[start : start + capacity]
                inside = np.arange(*np.searchsorted(firsts, [start, start + capacity]))
                owned = inside[owners[firsts[inside]] == window]
                positions = firsts[owned] - start + 1
                targets = np.full(len(piece) + 2, NO_TARGET, np.int32)
                if len(gold):
                    targets[positions] = gold[owned]
                features.add(piece, None, targets, (index, owned, positions))
        return features

    def word_logits(
        self, examples: Sequence[Sentence], features: Features, logits: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """[words, labels] for each sentence."""
        by_word = [np.zeros((len(s.words), len(features.setup.labels))) for s in examples]
        for (index, owned, positions), window in zip(features.notes, logits, strict=True):
            by_word[index][owned] = window[positions]
        return by_word
