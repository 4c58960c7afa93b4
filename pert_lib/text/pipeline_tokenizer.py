"""Runs a pipeline of the `tokenizers` library, and gives its results as an `Encoding`."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import tokenizers
from tokenizers import pre_tokenizers

from pert_lib.files.temporary import blocks_of
from tokenization import Encoding

_TEXTS_AT_ONCE = 1024  # The library's result for a text takes far more memory than ours.
_SURROGATE = re.compile("[\ud800-\udfff]")  # The library refuses a text that has one.


class _Row(NamedTuple):
    """The tokens of one text."""

    ids: list[int]
    word_starts: list[bool]
    offsets: list[tuple[int, int]]


class PipelineTokenizer:
    """It gives the library's own ids, offsets and words, and is safe to share between threads."""

    def __init__(self, pipeline: tokenizers.Tokenizer) -> None:
        self._pipeline = pipeline
        # Byte-level BPE keeps the space before a word in its first token, so a word that opens a
        # text has other tokens. SentencePiece supplies that space by itself.
        once, twice = (row.tolist() for row in self.encode_batch(["a", "a a"]).rows())
        self.leading_space = "" if twice == 2 * once else " "

    def tokenize(self, text: str) -> list[str]:
        return self.convert_ids_to_tokens(self.encode_batch([text]).ids.tolist())

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        return [self._pipeline.id_to_token(x) or "" for x in ids]

    def encode_batch(self, texts: Sequence[str], offsets: bool = False) -> Encoding:
        return _concatenated(
            _row_of(encoded, offsets)
            for block in blocks_of(texts, _TEXTS_AT_ONCE)
            for encoded in self._pipeline.encode_batch(
                list(map(_encodable, block)), add_special_tokens=False
            )
        )

    def encode_words(self, words: Sequence[str], preceding: Iterable[str]) -> Encoding:
        """Gives each word the tokens that it would have after its `preceding` character."""

        @functools.cache
        def row_of(word: str, is_attached: bool, space: str) -> _Row:
            pipeline = self._without_prefix if is_attached else self._pipeline
            row = _row_of(pipeline.encode(space + _encodable(word), add_special_tokens=False), True)
            offsets = [(max(a - len(space), 0), max(b - len(space), 0)) for a, b in row.offsets]
            # A token that holds only the space stands for the word's first character.
            if offsets and offsets[0][0] == offsets[0][1]:
                offsets[0] = 0, 1
            return _Row(row.ids, [index == 0 for index in range(len(row.ids))], offsets)

        return _concatenated(
            row_of(word, bool(before.strip()), self.leading_space * before.isspace())
            for word, before in zip(words, preceding, strict=True)
        )

    @functools.cached_property
    def _without_prefix(self) -> tokenizers.Tokenizer:
        """The same pipeline, but it supplies no space before a text. The two share their model."""
        own, other = self._pipeline, tokenizers.Tokenizer(self._pipeline.model)
        other.normalizer = own.normalizer
        other.pre_tokenizer = own.pre_tokenizer and _without_prefix(own.pre_tokenizer)
        added = own.get_added_tokens_decoder()
        other.add_tokens([added[token_id] for token_id in sorted(added)])
        return other


def _without_prefix(stage: Any) -> Any:
    match stage:
        case pre_tokenizers.Sequence():
            return pre_tokenizers.Sequence(list(map(_without_prefix, cast(Any, stage))))
        case pre_tokenizers.Metaspace():
            return pre_tokenizers.Metaspace(stage.replacement, "never", stage.split)
        case pre_tokenizers.ByteLevel():
            return pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=stage.use_regex)
    return stage


def _encodable(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _row_of(encoded: tokenizers.Encoding, offsets: bool) -> _Row:
    word_starts = [a != b for a, b in itertools.pairwise([None, *encoded.word_ids])]
    return _Row(encoded.ids, word_starts, encoded.offsets if offsets else [])


def _concatenated(rows: Iterable[_Row]) -> Encoding:
    whole, splits = _Row([], [], []), [0]
    for row in rows:
        whole.ids.extend(row.ids)
        whole.word_starts.extend(row.word_starts)
        whole.offsets.extend(row.offsets)
        splits.append(len(whole.ids))
    starts, ends = np.array(whole.offsets, np.int64).reshape(-1, 2).T
    ids, word_starts = np.array(whole.ids, np.int32), np.array(whole.word_starts, bool)
    return Encoding(ids, np.array(splits), word_starts, starts, ends)
