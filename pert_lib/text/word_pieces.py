"""Chooses a vocabulary's tokens from the counts of a text's words."""

import collections
import itertools
from collections.abc import Collection, Iterable, Iterator

import tokenizers

from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary
from tokenization import MAX_WORD_CHARACTERS, UNKNOWN

Counts = collections.Counter[str]
CONTROL_TOKENS = ("[PAD]", UNKNOWN, "[CLS]", "[SEP]", "[MASK]")
_BATCH_CHARACTERS = 8_000_000
# The `tokenizers` trainer takes text and not counts, so each word is repeated for it. It counts
# pairs in 32-bit integers, so the total number of words is capped.
_MOST_WORDS_REPLAYED = 100_000_000
# The share of the text's characters that the alphabet must cover, when including every character
# would leave too little room for words.
_COVERAGE = 0.9999
# The cost of an [UNK], in pieces. Losing a word is worse than splitting it into many pieces.
_PIECES_PER_UNKNOWN = 10


def count_words(texts: Iterable[str], vocabulary: WordPieceVocabulary) -> Counts:
    """Counts the words that `vocabulary`'s basic tokenizer produces, before WordPiece splitting."""
    counts: Counts = collections.Counter()
    for batch in _count_raw_words(texts):
        for text, count in batch.items():
            for word in vocabulary.tokenizer.basic_tokenizer.tokenize(text):
                if len(word) <= MAX_WORD_CHARACTERS:  # A longer word always becomes [UNK].
                    counts[word] += count
    return counts


def _count_raw_words(texts: Iterable[str]) -> Iterator[Counts]:
    """Counts space-separated strings in batches, so that each is normalised once per batch."""
    batch: Counts = collections.Counter()
    size = 0
    for text in texts:
        batch.update(text.split(" "))
        size += len(text)
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = collections.Counter(), 0
    yield batch


def learn(counts: Counts, size: int, taken: Collection[str] = ()) -> list[str]:
    """Learns at most `size` tokens that are not in `taken`: the alphabet, then longer pieces."""
    alphabet = _alphabet(counts, size)
    known = set(alphabet)
    # The trainer would assign ids to ## characters in hash table order, and it breaks ties by id.
    # Passing it the whole alphabet up front makes the vocabulary deterministic.
    trainer = tokenizers.trainers.WordPieceTrainer(
        vocab_size=size + len(taken), special_tokens=alphabet, show_progress=False
    )
    learner = tokenizers.Tokenizer(tokenizers.models.WordPiece(unk_token=UNKNOWN))
    learner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words = {
        word: counts[word]
        for word in sorted(counts)
        if len(word) > 1 and known.issuperset(word) and known.issuperset(_characters(word))
    }
    learner.train_from_iterator(_as_text(words), trainer)
    ids = learner.get_vocab()
    return [token for token in sorted(ids, key=ids.__getitem__) if token not in taken][:size]


def _characters(word: str) -> list[str]:
    return [word[0], *(f"##{character}" for character in word[1:])]


def _alphabet(counts: Counts, size: int) -> list[str]:
    """Returns the single-character tokens, with and without ##.

    All characters are included if they fill at most half of `size`. Otherwise the most frequent
    ones are added until they both fill that half and cover `_COVERAGE` of the text.
    """
    uses: Counts = collections.Counter()
    for word, count in counts.items():
        for character in _characters(word):
            uses[character] += count
    needed = _COVERAGE * uses.total()
    alphabet: dict[str, None] = {}
    for character in _best_first(uses):
        if needed <= 0 and len(alphabet) >= size // 2:
            break
        # Add the form without ## too, because any character may start a word.
        alphabet |= dict.fromkeys([character[-1], character])
        needed -= uses[character]
    return sorted(itertools.islice(alphabet, size), key=lambda token: (len(token), token))


def _as_text(counts: dict[str, int]) -> Iterator[str]:
    """Repeats each word as often as it occurred, scaled down evenly for a very large corpus."""
    step = sum(counts.values()) // _MOST_WORDS_REPLAYED + 1
    carried = 0
    for word, count in counts.items():
        repeats, carried = divmod(carried + count, step)
        for done in range(0, repeats, 1000):
            yield f"{word} " * min(1000, repeats - done)


def worth_adding(
    counts: Counts, vocabulary: WordPieceVocabulary, size: int, taken: Collection[str] = ()
) -> list[str]:
    """Returns at most `size` words and missing characters, ranked by the pieces each would save."""
    tokenizer = vocabulary.tokenizer
    savings: Counts = collections.Counter()
    for word, count in counts.items():
        pieces = tokenizer.wordpiece_tokenizer.tokenize(word)
        if pieces == [UNKNOWN]:
            pieces = _characters(word)
            for character in set(pieces).difference(tokenizer.vocab):
                savings[character] += count * _PIECES_PER_UNKNOWN
        if count > 1 and len(pieces) > 1:  # An embedding cannot be learnt from one occurrence.
            savings[word] += count * (len(pieces) - 1)
    return [token for token in _best_first(savings) if token not in taken][:size]


def _best_first(scores: Counts) -> list[str]:
    return sorted(scores, key=lambda token: (-scores[token], token))


def unknown_and_total(counts: Counts, vocabulary: WordPieceVocabulary) -> tuple[int, int]:
    """Returns the number of [UNK] tokens that the words produce, and the total number of tokens."""
    unknown = total = 0
    for word, count in counts.items():
        pieces = vocabulary.tokenizer.wordpiece_tokenizer.tokenize(word)
        unknown += count * (pieces == [UNKNOWN])
        total += count * len(pieces)
    return unknown, total
