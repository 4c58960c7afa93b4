"""Fits a checkpoint's weights to a vocabulary that adds tokens to its own."""

from collections.abc import Mapping

import numpy as np

from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary
from tokenization import UNKNOWN, WordpieceTokenizer

WORDS = "bert/embeddings/word_embeddings"
# The weights that have one entry per token, and their vocabulary axis. The last two are copies of
# the first two that transformers saves for the MLM head, and must stay equal to them.
_BY_TOKEN = {
    WORDS: 0,
    "cls/predictions/output_bias": 0,
    "cls/predictions/decoder/kernel": 1,
    "cls/predictions/decoder/bias": 0,
}


def grown(
    arrays: Mapping[str, np.ndarray], old: WordPieceVocabulary, new: WordPieceVocabulary, size: int
) -> dict[str, np.ndarray]:
    """Returns the per-token weights, resized to `size` tokens.

    An added token starts as the mean of the pieces into which the `old` vocabulary splits it.
    """
    splitter = _PieceSplitter(old)
    pieces = {index: splitter.ids_of(new.tokens[index]) for index in new.ids_added_to(old)}
    result = {}
    for name in _BY_TOKEN.keys() & arrays.keys():
        before = np.moveaxis(arrays[name], _BY_TOKEN[name], 0)
        after = np.zeros((size, *before.shape[1:]), before.dtype)
        after[: len(before)] = before[:size]
        for index, ids in pieces.items():
            after[index] = before[ids].mean(0, dtype=np.float64)
        result[name] = np.moveaxis(after, 0, _BY_TOKEN[name])
    return result


class _PieceSplitter:
    """Splits a new token into the WordPieces of a vocabulary that lacks it."""

    def __init__(self, vocabulary: WordPieceVocabulary) -> None:
        self._tokenizer = vocabulary.tokenizer
        inner = {x: n for x, n in self._tokenizer.vocab.items() if x.startswith("##")}
        # A token such as "##ing" continues a word, so its first piece must be a "##" piece too.
        self._inside = WordpieceTokenizer({x[2:]: n for x, n in inner.items()} | inner)

    def ids_of(self, token: str) -> list[int]:
        text = token.strip().removeprefix("##")
        if text != token.strip():
            pieces = self._inside.tokenize(" ".join(self._tokenizer.basic_tokenizer.tokenize(text)))
            if pieces and UNKNOWN not in pieces:
                return [self._inside.vocab[piece] for piece in pieces]
        return self._tokenizer.convert_tokens_to_ids(self._tokenizer.tokenize(text) or [UNKNOWN])
