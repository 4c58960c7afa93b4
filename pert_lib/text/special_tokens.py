"""The ids of a tokenizer's special tokens, and how they frame one text or a pair."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class SpecialTokens:
    """BERT frames a pair as `[CLS] A [SEP] B [SEP]`, and RoBERTa as `<s> A </s> </s> B </s>`.

    The fields have BERT's names for these tokens, however the tokenizer spells them.
    """

    cls: int
    sep: int
    unknown: int
    padding: int = 0
    mask: int | None = None
    separators: int = 1  # How many `sep` tokens stand between the two texts of a pair.
    marks_segments: bool = True  # Whether text B has the segment id 1. Otherwise all have 0.

    def count(self, is_pair: bool) -> int:
        """The number of positions that the frame takes."""
        return 2 + self.separators * is_pair

    def start_of_b(self, length_of_a: int) -> int:
        return 1 + length_of_a + self.separators

    def framed(self, a: np.ndarray, b: np.ndarray | None = None) -> np.ndarray:
        rest = () if b is None else ([self.sep] * self.separators, b)
        return np.concatenate([[self.cls], a, *rest, [self.sep]], dtype=np.int32)
