"""Tags a word by its first piece. A long sentence is read in overlapping windows."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from pert_lib.tasks.features import NO_TARGET, Features, Setup, windows
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.text.vocabulary import Vocabulary
from tokenization import Encoding


def _encode_words(
    sentences: Sequence[Sentence], vocabulary: Vocabulary, offsets: bool = False
) -> Encoding:
    words = [word for sentence in sentences for word in sentence.words]
    preceding = (x.text[at - 1 : at] for x in sentences for at in x.starts[: len(x.words)])
    return vocabulary.encode_words(words, preceding, offsets)


def word_tokens(
    sentences: Sequence[Sentence], vocabulary: Vocabulary
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the token ids of all the words, concatenated, and the offsets between the words."""
    encoding = _encode_words(sentences, vocabulary)
    # A word that tokenizes to nothing, like U+200B, still needs a token to carry its tag.
    counts = np.diff(encoding.row_splits)
    ids = np.insert(encoding.ids, encoding.row_splits[:-1][counts == 0], vocabulary.special.unknown)
    return ids, np.append(0, np.cumsum(np.maximum(counts, 1)))


def in_pieces(sentences: Sequence[Sentence], vocabulary: Vocabulary) -> list[Sentence]:
    """Returns the sentences without tags, with each token of `word_tokens` as a word of its own."""
    encoding = _encode_words(sentences, vocabulary, offsets=True)
    offsets = zip(encoding.rows(encoding.starts), encoding.rows(encoding.ends), strict=True)
    result = []
    for sentence in sentences:
        pieces, places = [], []
        for word, at, (starts, ends) in zip(sentence.words, sentence.starts, offsets, strict=False):
            # A word's first and last pieces extend to its edges, to cover characters that the
            # tokenizer drops, such as an accent.
            for start, end in zip(
                [0, *starts[1:].tolist()], [*ends[:-1].tolist(), None], strict=True
            ):
                pieces.append(word[start:end])
                places.append(at + start)
        result.append(
            dataclasses.replace(sentence, words=pieces, starts=places, tags=None, lines_per_word=0)
        )
    return result


def encode(
    sentences: Sequence[Sentence],
    label_ids: Iterable[Sequence[int]],
    ids: np.ndarray,
    word_splits: np.ndarray,
    setup: Setup,
) -> Features:
    """`label_ids` has a row for each sentence, which is empty if it has no tags."""
    features = Features(setup, sentences, per_token=["targets"])
    capacity, done = setup.max_seq_length - 2, 0
    for index, (sentence, gold) in enumerate(zip(sentences, label_ids, strict=True)):
        edges = word_splits[done : done + len(sentence.words) + 1]
        done += len(sentence.words)
        tokens, firsts = ids[edges[0] : edges[-1]], edges[:-1] - edges[0]
        starts, owners = windows(len(tokens), capacity, capacity // 2)
        for window, start in enumerate(starts):
            piece = tokens[start : start + capacity]
            inside = np.arange(*np.searchsorted(firsts, [start, start + capacity]))
            owned = inside[owners[firsts[inside]] == window]
            positions = firsts[owned] - start + 1
            targets = np.full(len(piece) + 2, NO_TARGET, np.int32)
            if gold:
                targets[positions] = np.take(gold, owned)
            features.add(piece, None, (index, owned, positions), targets=targets)
    return features


def word_logits(
    sentences: Sequence[Sentence], features: Features, logits: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Gathers the logits of the windows into an array [words, labels] for each sentence."""
    by_word = [np.zeros((len(x.words), len(features.setup.labels))) for x in sentences]
    for (index, owned, positions), window in zip(features.origins, logits, strict=True):
        by_word[index][owned] = window[positions]
    return by_word
