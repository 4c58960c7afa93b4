"""Chooses a vocabulary's tokens from the counts of a text's words."""

import collections
import itertools
from collections.abc import Collection, Iterable, Iterator

import tokenizers

from pert_lib.text.vocabulary import Vocabulary
from tokenization import MAX_WORD_CHARACTERS, UNKNOWN

Counts = collections.Counter[str]
CONTROL_TOKENS = ("[PAD]", UNKNOWN, "[CLS]", "[SEP]", "[MASK]")
_BATCH_CHARACTERS = 8_000_000
# The trainer takes text and not counts, and sums its pairs in 32 bits.
_MOST_WORDS_REPLAYED = 100_000_000
_COVERAGE = 0.9999  # Of the text's characters, where the alphabet would crowd out the words.
_PIECES_PER_UNKNOWN = 10  # An [UNK] loses its word, which is worse than a long spelling.


def count_words(texts: Iterable[str], vocabulary: Vocabulary) -> Counts:
    """The words as `vocabulary` would see them, before it cuts them into pieces."""
    counts: Counts = collections.Counter()
    for batch in _between_spaces(texts):
        for text, count in batch.items():
            for word in vocabulary.tokenizer.basic_tokenizer.tokenize(text):
                if len(word) <= MAX_WORD_CHARACTERS:  # No vocabulary can spell a longer one.
                    counts[word] += count
    return counts


def _between_spaces(texts: Iterable[str]) -> Iterator[Counts]:
    """Counts raw text, so that a spelling is normalised once a batch and not at each use."""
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
    """At most `size` tokens, none of them `taken`: the alphabet, then the learnt pieces."""
    alphabet = _alphabet(counts, size)
    known = set(alphabet)
    # The trainer would number ## characters in the order of a hash table, and it breaks ties by
    # number. Handing it the whole alphabet makes it give the same vocabulary every time.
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
    """Every character if they fill at most half of `size`, or else the commonest."""
    uses: Counts = collections.Counter()
    for word, count in counts.items():
        for character in _characters(word):
            uses[character] += count
    needed = _COVERAGE * uses.total()
    alphabet: dict[str, None] = {}
    for character in _best_first(uses):
        if needed <= 0 and len(alphabet) >= size // 2:
            break
        alphabet |= dict.fromkeys([character[-1], character])  # Any of them may open a word.
        needed -= uses[character]
    return sorted(itertools.islice(alphabet, size), key=lambda token: (len(token), token))


def _as_text(counts: dict[str, int]) -> Iterator[str]:
    """Each word as often as it occurred or, of a very large corpus, an even sample."""
    step = sum(counts.values()) // _MOST_WORDS_REPLAYED + 1
    carried = 0
    for word, count in counts.items():
        repeats, carried = divmod(carried + count, step)
        for done in range(0, repeats, 1000):
            yield f"{word} " * min(1000, repeats - done)


def worth_adding(
    counts: Counts, vocabulary: Vocabulary, size: int, taken: Collection[str] = ()
) -> list[str]:
    """At most `size` words and missing characters, by the pieces that each would save."""
    tokenizer = vocabulary.tokenizer
    savings: Counts = collections.Counter()
    for word, count in counts.items():
        pieces = tokenizer.wordpiece_tokenizer.tokenize(word)
        if pieces == [UNKNOWN]:
            pieces = _characters(word)
            for character in set(pieces).difference(tokenizer.vocab):
                savings[character] += count * _PIECES_PER_UNKNOWN
        if count > 1 and len(pieces) > 1:  # A row cannot be learnt from one use.
            savings[word] += count * (len(pieces) - 1)
    return [token for token in _best_first(savings) if token not in taken][:size]


def _best_first(scores: Counts) -> list[str]:
    return sorted(scores, key=lambda token: (-scores[token], token))


def unknown_and_total(counts: Counts, vocabulary: Vocabulary) -> tuple[int, int]:
    """How many [UNK]s the words make, and how many pieces in all."""
    unknown = total = 0
    for word, count in counts.items():
        pieces = vocabulary.tokenizer.wordpiece_tokenizer.tokenize(word)
        unknown += count * (pieces == [UNKNOWN])
        total += count * len(pieces)
    return unknown, total
