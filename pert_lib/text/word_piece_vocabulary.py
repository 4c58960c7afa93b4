"""A `vocab.txt` with its tokenizer settings, run by `tokenization.py`."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

import tokenization
from pert_lib import files
from pert_lib.messages import UserError, listing, log
from pert_lib.text.special_tokens import SpecialTokens
from pert_lib.text.vocabulary import MASK, Vocabulary, digest_of
from tokenization import Encoding

_UNUSED = re.compile(r"\[unused\d+\]")


@dataclasses.dataclass(frozen=True)
class WordPieceVocabulary(Vocabulary):
    FILE = "vocab.txt"

    tokens: tuple[str, ...]
    do_lower_case: bool = True
    rules: tokenization.Rules = tokenization.BERT_RULES

    @classmethod
    def read(cls, path: str, do_lower_case: bool | None = True) -> Self:
        """Reads a `vocab.txt`. With `do_lower_case=None`, casing is inferred from the tokens."""
        tokens = _read_tokens(path)
        if do_lower_case is None:
            do_lower_case = not cls(tokens).is_cased
        return cls(tokens, do_lower_case).checked(path)

    def checked(self, origin: str) -> Self:
        for token in ("[UNK]", "[CLS]", "[SEP]"):
            if token not in self.tokenizer.vocab:
                raise UserError(f"{origin} has no {token}. Give a BERT vocab.txt, a token a line.")
        if absent := sorted(self.rules.kept - self.tokenizer.vocab.keys()):
            raise UserError(
                f"{origin} has no {listing(absent, 3)} to keep whole. Name tokens that it holds, "
                "such as [unused1], or write yours in their place."
            )
        return self

    @property
    def settings(self) -> dict[str, Any]:
        """The casing, and the tokenizer's rules where they are not BERT's."""
        rules = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in vars(self.rules).items()
            if value != getattr(tokenization.BERT_RULES, name)
        }
        return {"do_lower_case": self.do_lower_case, "tokenizer": rules}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        rules = self.rules
        if "tokenizer" in settings:
            saved = settings["tokenizer"].items()
            values: Any = {name: tuple(x) if isinstance(x, list) else x for name, x in saved}
            rules = tokenization.Rules(**values)
        do_lower_case = settings.get("do_lower_case", self.do_lower_case)
        return dataclasses.replace(self, do_lower_case=do_lower_case, rules=rules)

    def with_casing(self, do_lower_case: bool | None) -> Self:
        if do_lower_case in (None, self.do_lower_case):
            return self
        if self.is_cased == do_lower_case:
            has = "has capitals" if do_lower_case else "has no capitals"
            log.warning("`do_lower_case` is %s, though the vocabulary %s.", do_lower_case, has)
        return dataclasses.replace(self, do_lower_case=bool(do_lower_case))

    def extends(self, other: Self) -> bool:
        """Whether this vocabulary is `other` followed only by tokens that are kept whole."""
        size, kept = len(other.tokens), self.rules.kept
        is_prefix = digest_of(self.tokens[:size]) == other.digest
        return is_prefix and kept.issuperset(self.tokens[size:])

    @property
    def unused_ids(self) -> list[int]:
        """The ids of BERT's reserved `[unusedN]` tokens, except those kept whole as markers."""
        kept, tokens = self.rules.kept, enumerate(map(str.strip, self.tokens))
        return [index for index, token in tokens if _UNUSED.fullmatch(token) and token not in kept]

    def with_tokens(self, new: Sequence[str], slots: Sequence[int]) -> Self:
        """Returns a copy with the `new` tokens at the ids in `slots`, and any more appended."""
        placed = dict(zip(slots, new, strict=False))
        tokens = (placed.get(index, token) for index, token in enumerate(self.tokens))
        return dataclasses.replace(self, tokens=(*tokens, *new[len(slots) :]))

    def ids_added_to(self, old: Self) -> list[int]:
        """The ids of the tokens that replace `old`'s unused tokens or are appended to `old`.

        The list is empty unless every other token of `old` has kept its id.
        """
        pairs = enumerate(zip(self.tokens, old.tokens, strict=False))
        changed = [index for index, (now, before) in pairs if now.strip() != before.strip()]
        if len(self.tokens) < len(old.tokens) or not set(changed).issubset(old.unused_ids):
            return []
        return [*changed, *range(len(old.tokens), len(self.tokens))]

    @property
    def kept_tokens(self) -> Sequence[str]:
        return sorted(self.rules.kept)

    def with_kept_tokens(self, tokens: Sequence[str]) -> Self:
        """Returns a copy whose tokenizer never splits `tokens`.

        A marker such as "[E1]", which has no letter or digit at either end, is matched exactly,
        anywhere in the text. Other tokens are normalised like the text and match only as whole
        words, except that a token with a Chinese character matches anywhere.
        """
        rules = self.rules
        for token in sorted(set(tokens) - rules.kept):
            kind = "special_tokens"
            if token[0].isalnum() or token[-1].isalnum():
                kind = "added_tokens" if tokenization.has_han(token) else "whole_words"
            values: Any = {kind: tuple(sorted((*getattr(rules, kind), token)))}
            rules = dataclasses.replace(rules, **values)
        if rules == self.rules:
            return self
        return dataclasses.replace(self, rules=rules).checked("`keep_tokens`: the vocabulary")

    @property
    def text(self) -> str:
        return "".join(f"{token}\n" for token in self.tokens)

    @functools.cached_property
    def tokenizer(self) -> tokenization.FullTokenizer:
        ids = tokenization.parse_vocab(self.tokens)
        return tokenization.FullTokenizer(ids, self.do_lower_case, self.rules)

    @functools.cached_property
    def special(self) -> SpecialTokens:
        ids = self.tokenizer.vocab
        return SpecialTokens(
            ids["[CLS]"], ids["[SEP]"], ids["[UNK]"], ids.get("[PAD]", 0), ids.get(MASK)
        )

    # WordPiece splits a word in the same way wherever it stands, and its offsets hold no spaces. So
    # these three need nothing but the tokenizer.

    def encode_spans(self, texts: Sequence[str]) -> Encoding:
        return self.tokenizer.encode_batch(texts, offsets=True)

    def encode_sentences(self, sentences: Sequence[str], offsets: bool) -> Encoding:
        return self.tokenizer.encode_batch(sentences, offsets)

    def encode_words(
        self, words: Sequence[str], preceding: Iterable[str], offsets: bool = False
    ) -> Encoding:
        return self.tokenizer.encode_batch(words, offsets)

    def encode_masked(self, texts: Sequence[str]) -> list[np.ndarray]:
        return self._keeping_masks.encode_batch(texts).rows()

    @functools.cached_property
    def _keeping_masks(self) -> tokenization.FullTokenizer:
        return self.with_kept_tokens([MASK]).tokenizer

    def text_of(self, token_id: int) -> str:
        return self.tokens[token_id].strip()

    def id_of(self, token: str) -> int:
        return self.tokenizer.vocab[token]

    @property
    def is_cased(self) -> bool:
        return sum(token[:1].isupper() for token in self.tokens) > len(self.tokens) / 100


def require_word_pieces(vocabulary: Vocabulary, feature: str, advice: str) -> WordPieceVocabulary:
    """Refuses any other kind of vocabulary. `feature` names what needs WordPiece."""
    if not isinstance(vocabulary, WordPieceVocabulary):
        raise UserError(
            f"{feature} needs a WordPiece vocabulary, but this model has another tokenizer, in its "
            f"{vocabulary.FILE}. {advice}"
        )
    return vocabulary


def has_accents(text: str) -> bool:
    """Whether BERT's accent stripping would change `text`. It also decomposes Hangul into jamo."""
    return not unicodedata.is_normalized("NFD", text) or "Mn" in map(unicodedata.category, text)


def _read_tokens(path: str) -> tuple[str, ...]:
    """Reads one token per line, and checks for stray line breaks.

    A token's id is the index of its line, so a stray line break would shift every later id.
    """
    text = "\n".join(files.read_lines(path, newline="\n")).rstrip(" \t\r\n")
    tokens = tuple(line.removesuffix("\r") for line in text.split("\n" if "\n" in text else "\r"))
    for number, token in enumerate(tokens, 1):
        if "\r" in token:
            raise UserError(
                f"{path}, line {number}: a stray carriage return (\\r) makes the tokens' ids "
                "ambiguous. Save the file with plain line ends, a token a line."
            )
    # Some published vocabularies have a few empty lines, each in place of a whitespace token.
    if text and (empty := [number for number, token in enumerate(tokens, 1) if not token]):
        problem = f"{path}, line {empty[0]}: {len(empty)} empty line(s) shift the later tokens' ids"
        if empty[0] == 1 or len(empty) > len(tokens) / 20:
            raise UserError(f"{problem}. Remove them.")
        log.warning("%s. Remove them, unless the model was trained with them.", problem)
    return tokens
