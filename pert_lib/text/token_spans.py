"""Gives the tokens of any tokenizer the kind of offsets and words that WordPiece's have.

Other tokenizers count a space as part of a token, or as a token by itself, and may spread one
character over several tokens. Their words are whatever lies between two spaces, even a whole
Chinese sentence.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tokenization import Encoding, is_word_by_itself


def tightened(texts: Sequence[str], encoding: Encoding) -> Encoding:
    """Trims white space from each token's span, and extends it over what no token covers.

    That is usually an accent, which a normaliser has merged into its letter. A token of white space
    alone gets an empty span.
    """
    characters, origins = _joined(texts, encoding)
    starts, ends = encoding.starts + origins, encoding.ends + origins
    is_space = np.char.isspace(characters)
    spaces = np.flatnonzero(is_space)
    visible = np.concatenate([[-1], np.flatnonzero(~is_space), [len(characters)]])
    starts = np.minimum(visible[np.searchsorted(visible, starts)], ends)
    ends = np.maximum(visible[np.searchsorted(visible, ends) - 1] + 1, starts)
    next_starts = np.append(starts[1:], len(characters))
    reach = np.minimum(spaces[np.searchsorted(spaces, ends)], next_starts)
    ends = np.where(starts < ends, np.maximum(ends, reach), ends)
    return dataclasses.replace(encoding, starts=starts - origins, ends=ends - origins)


def with_berts_words(texts: Sequence[str], encoding: Encoding) -> Encoding:
    """Marks the tokens that begin a word by BERT's rule. The offsets must be `tightened`.

    A word ends at a space, a punctuation mark or a Chinese character. Tokens that share a character
    are of one word, and a token of white space goes with the word after it.
    """
    characters, origins = _joined(texts, encoding)
    starts, ends = encoding.starts + origins, encoding.ends + origins
    distinct, which = np.unique(characters, return_inverse=True)
    is_alone = np.array([bool(x) and is_word_by_itself(x) for x in distinct.tolist()], bool)[which]
    opens_word = is_alone | np.roll(is_alone | np.char.isspace(characters), 1)
    is_blank = starts == ends
    word_starts = is_blank | (opens_word[starts] & (starts >= np.roll(ends, 1)))
    word_starts &= ~np.roll(is_blank, 1)
    word_starts[encoding.row_splits[:-1][np.diff(encoding.row_splits) > 0]] = True
    return dataclasses.replace(encoding, word_starts=word_starts)


def _joined(texts: Sequence[str], encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """All the characters, with a space after each text, and where each token's text begins."""
    joined = "".join(f"{text} " for text in texts).encode("utf-32-le", "replace")
    origins = np.cumsum([0, *(len(text) + 1 for text in texts)])[:-1]
    return np.frombuffer(joined, "<U1"), np.repeat(origins, np.diff(encoding.row_splits))
