"""A vocabulary with its casing, and the checks that both fit the text."""

import dataclasses
import functools
import hashlib

import tokenization
from pert_lib import files
from pert_lib.messages import UserError, log

_MANY_UNKNOWN = 0.05


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    tokens: tuple[str, ...]
    do_lower_case: bool = True

    @classmethod
    def read(cls, path: str, do_lower_case: bool | None = True) -> "Vocabulary":
        """Reads a `vocab.txt`. With `do_lower_case=None` the tokens' own case decides."""
        tokens = tuple(files.read_text(path).rstrip(" \t\n").split("\n"))
        if do_lower_case is None:
            do_lower_case = not cls(tokens).is_cased
        return cls(tokens, do_lower_case).checked(path)

    def checked(self, origin: str) -> "Vocabulary":
        for token in ("[UNK]", "[CLS]", "[SEP]"):
            if token not in self.tokenizer.vocab:
                raise UserError(f"{origin} has no {token}. Give a BERT vocab.txt, a token a line.")
        return self

    @property
    def text(self) -> str:
        return "".join(f"{token}\n" for token in self.tokens)

    @property
    def digest(self) -> str:
        stripped = "\n".join(token.strip() for token in self.tokens).rstrip()
        return hashlib.sha256(stripped.encode()).hexdigest()[:16]

    @functools.cached_property
    def tokenizer(self) -> tokenization.FullTokenizer:
        return tokenization.FullTokenizer(tokenization.parse_vocab(self.tokens), self.do_lower_case)

    def id_of(self, token: str) -> int:
        return self.tokenizer.vocab[token]

    @property
    def is_cased(self) -> bool:
        return sum(token[:1].isupper() for token in self.tokens) > len(self.tokens) / 100

    def warn_if_unsuited(self, unknown: int, total: int) -> None:
        """Warns of the wrong casing, or of text in which `unknown` of `total` tokens are [UNK]."""
        share = unknown / max(total, 1)
        found = f"{share:.2%} of the tokens are [UNK]"
        if self.is_cased and self.do_lower_case:
            log.warning(
                "The vocabulary is cased, but the text is lower-cased (%s). "
                "Pass --do_lower_case=False.", found,
            )  # fmt: skip
        elif not self.is_cased and not self.do_lower_case:
            log.warning(
                "The vocabulary has no capitals, but the text keeps its case (%s). "
                "--do_lower_case=True makes capitalised words readable.", found,
            )  # fmt: skip
        elif share > _MANY_UNKNOWN:
            log.warning("%s. Is the vocabulary meant for this language?", found)
