"""A tag for every word: what named entities and word order recovery have in common."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from pert_lib.tasks import tagged_text, task
from pert_lib.tasks.tagged_text import ParseTag, Tagged
from pert_lib.tasks.tagged_text import fields_of as fields_of
from pert_lib.tasks.task import NO_TARGET, Features, Setup, Task
from pert_lib.text.lines import numbered
from tokenization import HAN

_LETTER = rf"(?:[^\W{HAN}]|[\u0300-\u036f])"
_WORD = re.compile(rf"{_LETTER}+(?:(?:-|(?<=\d)[.,](?=\d)|['’](?!s\b)){_LETTER}+)*|['’]s\b|\S")


@dataclasses.dataclass(frozen=True)
class Sentence:
    words: Sequence[str]
    text: str
    starts: Sequence[int]  # Of each word in `text`.
    tags: Sequence[str] | None = None
    path: str = ""
    line: int = 0  # Of the first word.
    lines_per_word: int = 1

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
    def from_tagged(cls, tagged: Tagged, path: str) -> "Sentence":
        plain = cls.from_words(tagged.words)
        where = path, tagged.line, tagged.lines_per_word
        return cls(plain.words, plain.text, plain.starts, tagged.tags or None, *where)

    def characters(self, first: int, end: int) -> tuple[int, int]:
        """Where words `first` up to `end` lie in the text."""
        return self.starts[first], self.starts[end - 1] + len(self.words[end - 1])


def read_columns(
    path: str, parse_tag: ParseTag | None, valid_tags: str = tagged_text.ENTITY_TAGS
) -> list[Sentence]:
    """Reads a word per line, its tag last, and a blank line after each sentence."""
    found = list(tagged_text.stream(path, numbered(path), parse_tag, valid_tags))
    tagged_text.unify_types(found, path)
    return [Sentence.from_tagged(tagged, path) for tagged in found]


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
        words = [word for sentence in examples for word in sentence.words]
        encoding = setup.vocabulary.tokenizer.encode_batch(words)
        # A word that tokenizes to nothing, like U+200B, still needs a token to carry its tag.
        counts = np.diff(encoding.row_splits)
        ids = np.insert(
            encoding.ids, encoding.row_splits[:-1][counts == 0], setup.vocabulary.id_of("[UNK]")
        )
        word_splits = np.append(0, np.cumsum(np.maximum(counts, 1)))

        features, capacity, done = Features(setup), setup.max_seq_length - 2, 0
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
