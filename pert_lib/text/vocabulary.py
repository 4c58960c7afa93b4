"""What records, tasks, the API and the exports need of a tokenizer, whichever kind it is."""

import abc
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from pert_lib.messages import UserError, log
from pert_lib.text.special_tokens import SpecialTokens
from tokenization import Encoding

MASK = "[MASK]"  # How users spell the mask token, for every model.


class Tokenizer(Protocol):
    """Splits text into tokens. It adds no special tokens, and never truncates."""

    def encode_batch(self, texts: Sequence[str], offsets: bool = False) -> Encoding: ...

    def tokenize(self, text: str) -> list[str]: ...

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]: ...


class Vocabulary(abc.ABC):
    """A model's tokens, with the tokenizer that finds them in a text."""

    FILE: ClassVar[str]  # The name under which `text` is saved beside a model.

    tokens: tuple[str, ...]  # By id.
    do_lower_case: bool

    @classmethod
    @abc.abstractmethod
    def read(cls, path: str) -> Self:
        """Reads a file that holds a vocabulary's `text`."""

    @property
    @abc.abstractmethod
    def tokenizer(self) -> Tokenizer: ...

    @property
    @abc.abstractmethod
    def special(self) -> SpecialTokens: ...

    @abc.abstractmethod
    def encode_spans(self, texts: Sequence[str]) -> Encoding:
        """Encodes texts with offsets at which they can be cut, to quote an answer.

        A token's span has no white space at its edges, and includes the accents on its last letter.
        """

    @abc.abstractmethod
    def encode_sentences(self, sentences: Sequence[str], offsets: bool) -> Encoding:
        """Encodes sentences that will stand one after another in a row, and marks their words."""

    @abc.abstractmethod
    def encode_words(
        self, words: Sequence[str], preceding: Iterable[str], offsets: bool = False
    ) -> Encoding:
        """Encodes the words of a text one by one, so that no token spans two of them.

        `preceding` has the character before each word, or "" for a word that opens its text.
        """

    @abc.abstractmethod
    def encode_masked(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Returns each text's ids, with `special.mask` wherever it spells `MASK`."""

    @abc.abstractmethod
    def text_of(self, token_id: int) -> str:
        """A token as a person would read it, without the space before it."""

    @property
    @abc.abstractmethod
    def text(self) -> str:
        """The content of the vocabulary's file."""

    @property
    @abc.abstractmethod
    def settings(self) -> dict[str, Any]:
        """What the file does not say of the tokenizer, in a form that can be saved as JSON."""

    @abc.abstractmethod
    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Returns a copy with the saved `settings` applied. A missing key keeps its value."""

    @abc.abstractmethod
    def with_casing(self, do_lower_case: bool | None) -> Self:
        """Applies the user's `do_lower_case`. None keeps the vocabulary's own casing."""

    @property
    @abc.abstractmethod
    def kept_tokens(self) -> Sequence[str]:
        """The tokens that `with_kept_tokens` would give another copy of this vocabulary."""

    @abc.abstractmethod
    def with_kept_tokens(self, tokens: Sequence[str]) -> Self:
        """Returns a copy whose tokenizer never splits `tokens`."""

    @property
    def digest(self) -> str:
        return digest_of(self.tokens)

    @property
    def stamp(self) -> str:
        return _stamp_of(self.tokens)

    def has_prefix(self, stamp: str) -> bool:
        """Whether this vocabulary starts with the one that `stamp` was taken from.

        Only the prefix is compared, because other programs may have appended tokens since.
        """
        return _stamp_of(self.tokens[: int(stamp.partition("-")[0])]) == stamp


def digest_of(tokens: Sequence[str]) -> str:
    stripped = "\n".join(token.strip() for token in tokens).rstrip()
    return hashlib.sha256(stripped.encode()).hexdigest()[:16]


def _stamp_of(tokens: Sequence[str]) -> str:
    return f"{len(tokens)}-{digest_of(tokens)}"


def check_unknown_rate(unknown: int, total: int, most: float) -> None:
    said = f"{unknown / max(total, 1):.0%} of the text's tokens are [UNK]"
    if unknown > most * total:
        raise UserError(
            f"{said}. Use a model for this language, or add the text's characters with "
            "create_vocabulary.py. To go on all the same, raise `max_unknown`."
        )
    if unknown > total / 20:
        log.warning("%s. Is the vocabulary meant for this language?", said)
