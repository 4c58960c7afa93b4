"""A vocabulary with its tokenizer settings, and checks that they suit the text."""

import dataclasses
import functools
import hashlib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import tokenization
from pert_lib import files
from pert_lib.messages import UserError, listing, log

_UNUSED = re.compile(r"\[unused\d+\]")


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    tokens: tuple[str, ...]
    do_lower_case: bool = True
    rules: tokenization.Rules = tokenization.BERT_RULES

    @classmethod
    def read(cls, path: str, do_lower_case: bool | None = True) -> "Vocabulary":
        """Reads a `vocab.txt`. With `do_lower_case=None`, casing is inferred from the tokens."""
        tokens = _read_tokens(path)
        if do_lower_case is None:
            do_lower_case = not cls(tokens).is_cased
        return cls(tokens, do_lower_case).checked(path)

    def checked(self, origin: str) -> "Vocabulary":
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
        """The casing and the non-default tokenizer rules, in a form that can be saved as JSON."""
        rules = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in vars(self.rules).items()
            if value != getattr(tokenization.BERT_RULES, name)
        }
        return {"do_lower_case": self.do_lower_case, "tokenizer": rules}

    def with_settings(self, settings: Mapping[str, Any]) -> "Vocabulary":
        """Returns a copy with the saved `settings` applied. A missing key keeps its value."""
        rules = self.rules
        if "tokenizer" in settings:
            saved = settings["tokenizer"].items()
            values: Any = {name: tuple(x) if isinstance(x, list) else x for name, x in saved}
            rules = tokenization.Rules(**values)
        return Vocabulary(self.tokens, settings.get("do_lower_case", self.do_lower_case), rules)

    def extends(self, other: "Vocabulary") -> bool:
        """Whether this vocabulary is `other` followed only by tokens that are kept whole."""
        size, kept = len(other.tokens), self.rules.kept
        is_prefix = Vocabulary(self.tokens[:size]).digest == other.digest
        return is_prefix and kept.issuperset(self.tokens[size:])

    @property
    def unused_ids(self) -> list[int]:
        """The ids of BERT's reserved `[unusedN]` tokens, except those kept whole as markers."""
        kept, tokens = self.rules.kept, enumerate(map(str.strip, self.tokens))
        return [index for index, token in tokens if _UNUSED.fullmatch(token) and token not in kept]

    def with_tokens(self, new: Sequence[str], slots: Sequence[int]) -> "Vocabulary":
        """Returns a copy with the `new` tokens at the ids in `slots`, and any more appended."""
        placed = dict(zip(slots, new, strict=False))
        tokens = (placed.get(index, token) for index, token in enumerate(self.tokens))
        return dataclasses.replace(self, tokens=(*tokens, *new[len(slots) :]))

    def ids_added_to(self, old: "Vocabulary") -> list[int]:
        """The ids of the tokens that replace `old`'s unused tokens or are appended to `old`.

        The list is empty unless every other token of `old` has kept its id.
        """
        pairs = enumerate(zip(self.tokens, old.tokens, strict=False))
        changed = [index for index, (now, before) in pairs if now.strip() != before.strip()]
        if len(self.tokens) < len(old.tokens) or not set(changed).issubset(old.unused_ids):
            return []
        return [*changed, *range(len(old.tokens), len(self.tokens))]

    def with_kept_tokens(self, tokens: Sequence[str]) -> "Vocabulary":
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

    @property
    def digest(self) -> str:
        stripped = "\n".join(token.strip() for token in self.tokens).rstrip()
        return hashlib.sha256(stripped.encode()).hexdigest()[:16]

    @functools.cached_property
    def tokenizer(self) -> tokenization.FullTokenizer:
        ids = tokenization.parse_vocab(self.tokens)
        return tokenization.FullTokenizer(ids, self.do_lower_case, self.rules)

    def id_of(self, token: str) -> int:
        return self.tokenizer.vocab[token]

    @property
    def is_cased(self) -> bool:
        return sum(token[:1].isupper() for token in self.tokens) > len(self.tokens) / 100

    @property
    def stamp(self) -> str:
        return f"{len(self.tokens)}-{self.digest}"

    def has_prefix(self, stamp: str) -> bool:
        """Whether this vocabulary starts with the one that `stamp` was taken from.

        Only the prefix is compared, because other programs may have appended tokens since.
        """
        return Vocabulary(self.tokens[: int(stamp.partition("-")[0])]).stamp == stamp


def has_accents(text: str) -> bool:
    """Whether BERT's accent stripping would change `text`. It also decomposes Hangul into jamo."""
    return not unicodedata.is_normalized("NFD", text) or "Mn" in map(unicodedata.category, text)


def check_unknown_rate(unknown: int, total: int, most: float) -> None:
    said = f"{unknown / max(total, 1):.0%} of the text's tokens are [UNK]"
    if unknown > most * total:
        raise UserError(
            f"{said}. Use a model for this language, or add the text's characters with "
            "create_vocabulary.py. To go on all the same, raise `max_unknown`."
        )
    if unknown > total / 20:
        log.warning("%s. Is the vocabulary meant for this language?", said)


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
