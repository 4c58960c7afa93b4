"""BERT's WordPiece tokenizer: its public classes, and a batch path that also gives offsets.

The classes state the rules one word at a time. `FullTokenizer.encode_batch` applies the same
rules to whole arrays of characters. TensorFlow is imported only to open a path such as gs://.
"""

import dataclasses
import functools
import itertools
import re
import string
import threading
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

__all__ = [
    "BasicTokenizer",
    "Encoding",
    "FullTokenizer",
    "Rules",
    "WordpieceTokenizer",
    "convert_by_vocab",
    "convert_ids_to_tokens",
    "convert_to_unicode",
    "convert_tokens_to_ids",
    "load_vocab",
    "printable_text",
    "validate_case_matches_checkpoint",
    "whitespace_tokenize",
]

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")

UNKNOWN = "[UNK]"
MAX_WORD_CHARACTERS = 200
# The CJK ideographs, each of which BERT treats as a word. Kana and Hangul are not among them.
HAN = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
)
_HAN_PATTERN = re.compile(f"[{HAN}]")
_SPACE = ord(" ")
_FEW_WORDS = 100  # Up to this many words, a Python loop is faster than the vectorised trie.


def convert_to_unicode(text: str | bytes) -> str:
    """Returns `text` as a string, reading bytes as UTF-8."""
    if isinstance(text, bytes):
        return text.decode("utf-8", "ignore")
    if isinstance(text, str):
        return text
    raise ValueError(f"Expected str or bytes, got {type(text).__name__}.")


printable_text = convert_to_unicode


def parse_vocab(lines: Iterable[str]) -> dict[str, int]:
    """Maps each token to its line's index. A repeated token gets its last index, as in BERT."""
    return {line.strip(): index for index, line in enumerate(lines)}


def load_vocab(vocab_file: str) -> dict[str, int]:
    """Reads a `vocab.txt` from any path that `tf.io.gfile` opens."""
    opener = open
    if "://" in str(vocab_file):
        import tensorflow as tf

        opener = tf.io.gfile.GFile
    with opener(vocab_file, "rb") as file:
        text = file.read().decode("utf-8-sig")
    # Not splitlines(): the Chinese vocabulary holds U+2028 as a token.
    return parse_vocab(text.removesuffix("\n").split("\n"))


def convert_by_vocab(vocab: Mapping[_Item, _Value], items: Iterable[_Item]) -> list[_Value]:
    return [vocab[item] for item in items]


def convert_tokens_to_ids(vocab: Mapping[str, int], tokens: Iterable[str]) -> list[int]:
    return convert_by_vocab(vocab, tokens)


def convert_ids_to_tokens(inv_vocab: Mapping[int, str], ids: Iterable[int]) -> list[str]:
    return convert_by_vocab(inv_vocab, ids)


def whitespace_tokenize(text: str) -> list[str]:
    return text.split()


def validate_case_matches_checkpoint(do_lower_case: bool, init_checkpoint: str | None) -> None:
    """Raises ValueError if the folder name of one of Google's models implies the other casing."""
    match = re.search(
        r"(uncased|cased|multilingual|chinese)_L-\d+_H-\d+_A-\d+/bert_model\.ckpt",
        init_checkpoint or "",
    )
    if match and (match[1] != "cased") != do_lower_case:
        raise ValueError(f"{init_checkpoint} needs --do_lower_case={not do_lower_case}.")


def has_han(text: str) -> bool:
    """Whether `text` holds a Chinese character."""
    return not text.isascii() and _HAN_PATTERN.search(text) is not None


def _is_whitespace(char: str) -> bool:
    return char in "\t\n\r" or unicodedata.category(char) == "Zs"


def _is_control(char: str) -> bool:
    return char not in "\t\n\r" and unicodedata.category(char) in ("Cc", "Cf")


def _is_punctuation(char: str) -> bool:
    return char in string.punctuation or unicodedata.category(char).startswith("P")


def is_word_by_itself(char: str) -> bool:
    """Whether BERT's rules part `char` from its neighbours: it is punctuation, or Chinese."""
    return _is_punctuation(char) or has_han(char)


@functools.cache
def _clean(char: str, split_han: bool = True) -> str:
    if char == "\ufffd" or _is_control(char):
        return ""
    if char.isspace():
        return " "
    return f" {char} " if split_han and has_han(char) else char


@functools.cache
def _set_punctuation_apart(char: str) -> str:
    return f" {char} " if _is_punctuation(char) else char


@dataclasses.dataclass(frozen=True)
class Rules:
    """Departures from BERT's rules, as Hugging Face's tokenizers allow them."""

    strip_accents: bool | None = None  # None strips accents only when lower-casing.
    tokenize_chinese_chars: bool = True
    # The tokens below are never split. Special and added tokens match even inside a word.
    special_tokens: tuple[str, ...] = ()  # Matched exactly as written.
    added_tokens: tuple[str, ...] = ()  # Matched after lower-casing and stripping accents.
    whole_words: tuple[str, ...] = ()  # Matched like `added_tokens`, but only as whole words.

    @property
    def kept(self) -> set[str]:
        return {*self.special_tokens, *self.added_tokens, *self.whole_words}


BERT_RULES = Rules()


def _normalize(text: str, do_lower_case: bool, rules: Rules = BERT_RULES) -> str:
    """Rewrites `text` so that splitting it on spaces gives BERT's words."""
    text = "".join(map(_clean, text, itertools.repeat(rules.tokenize_chinese_chars)))
    if do_lower_case:
        text = text.lower()
    if do_lower_case if rules.strip_accents is None else rules.strip_accents:
        decomposed = unicodedata.normalize("NFD", text)
        text = "".join(char for char in decomposed if unicodedata.category(char) != "Mn")
    return "".join(map(_set_punctuation_apart, text))


class BasicTokenizer:
    """Splits text into words and punctuation marks, optionally in lower case without accents."""

    def __init__(self, do_lower_case: bool = True, rules: Rules = BERT_RULES) -> None:
        self.do_lower_case, self.rules = do_lower_case, rules

    def tokenize(self, text: str | bytes) -> list[str]:
        return _normalize(convert_to_unicode(text), self.do_lower_case, self.rules).split()


class WordpieceTokenizer:
    """Splits words into the longest pieces that the vocabulary holds, from the left."""

    def __init__(
        self,
        vocab: Mapping[str, int],
        unk_token: str = UNKNOWN,
        max_input_chars_per_word: int = MAX_WORD_CHARACTERS,
    ) -> None:
        self.vocab = vocab
        self.unk_token = unk_token
        self.max_input_chars_per_word = max_input_chars_per_word

    def tokenize(self, text: str | bytes) -> list[str]:
        return [piece for word in convert_to_unicode(text).split() for piece in self._split(word)]

    def _split(self, word: str) -> list[str]:
        if len(word) > self.max_input_chars_per_word:
            return [self.unk_token]
        pieces: list[str] = []
        while word:
            mark = "##" if pieces else ""
            size = next((n for n in range(len(word), 0, -1) if mark + word[:n] in self.vocab), 0)
            if not size:
                return [self.unk_token]
            pieces.append(mark + word[:size])
            word = word[size:]
        return pieces


@dataclasses.dataclass(frozen=True)
class Encoding:
    """The tokens of several texts, concatenated. Text `i` is `row_splits[i]:row_splits[i + 1]`."""

    ids: np.ndarray
    row_splits: np.ndarray
    word_starts: np.ndarray  # False for a piece that continues a word.
    starts: np.ndarray  # A token came from text[start:end]. Empty unless offsets were asked for.
    ends: np.ndarray

    def rows(self, values: np.ndarray | None = None) -> list[np.ndarray]:
        """Cuts the ids, or another array with a value per token, into one array per text."""
        values = self.ids if values is None else values
        return [values[start:end] for start, end in itertools.pairwise(self.row_splits.tolist())]


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def _text_of(points: np.ndarray) -> str:
    return points.tobytes().decode("utf-32-le", "replace")


def _lower_sigma(text: str) -> str:
    """Lower-cases each capital sigma, the only letter whose lower case depends on its context.

    Σ becomes ς at the end of a word and σ elsewhere, which a per-character table cannot express.
    """
    if "Σ" not in text:
        return text
    # Each character gets exactly one stand-in, so that positions do not change. A character that
    # `_clean` deletes becomes a combining accent, which `str.lower` ignores as context.
    stand_ins = "".join((_clean(char) or "\u0301")[0] for char in text.replace("İ", "I"))
    lowered = stand_ins.lower()
    return re.sub("Σ", lambda match: lowered[match.start()], text)


class _CharacterTable:
    """Caches the result of `_normalize` for each code point, computed when it is first seen."""

    def __init__(self, do_lower_case: bool, rules: Rules) -> None:
        self._do_lower_case, self._rules = do_lower_case, rules
        self._learning = threading.Lock()
        self._sizes = np.full(0x110000, -1, np.int8)
        self._offsets = np.zeros(0x110000, np.int32)
        self._pool = np.zeros(0, np.uint32)

    def normalize(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the normalised code points, and the index in `text` that each came from."""
        points = _code_points(text).astype(np.intp)
        sizes = self._sizes.take(points)
        if sizes.min() < 0:
            with self._learning:
                self._learn(np.unique(points[self._sizes.take(points) < 0]))
            sizes = self._sizes.take(points)
        sources = np.repeat(np.arange(len(points)), sizes)
        shifts = self._offsets.take(points) - np.cumsum(sizes, dtype=np.int32) + sizes
        return self._pool.take(shifts.take(sources) + np.arange(len(sources))), sources

    def _learn(self, points: np.ndarray) -> None:
        forms = [_normalize(chr(x), self._do_lower_case, self._rules) for x in points.tolist()]
        sizes = np.array([len(form) for form in forms], np.int64)
        self._offsets[points] = len(self._pool) + np.cumsum(sizes) - sizes
        self._pool = np.concatenate([self._pool, _code_points("".join(forms))])
        # Set the sizes last: they mark the entries as ready for threads that read without the lock.
        self._sizes[points] = sizes


def _find_words(text: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the words' start and end indices in an array of code points or bytes.

    The array must begin and end with a space.
    """
    is_space = text == _SPACE
    edges = np.flatnonzero(is_space[1:] != is_space[:-1]) + 1
    return edges[::2], edges[1::2]


class _Trie:
    """A double-array trie over the tokens' UTF-8 bytes, so that NumPy matches all words at once.

    Node 0 is the root for pieces that start a word, and node 1 is the root for ## pieces. The child
    of `node` for `byte` is at `_bases[node] + byte`. That child exists only if the entry of
    `_parents` at the same index is `node`.
    """

    def __init__(self, vocab: Mapping[str, int]) -> None:
        self._unknown = vocab[UNKNOWN]
        tokens = [token for token in vocab if token not in ("", "##") and " " not in token]
        text = np.frombuffer(" ".join(["", *tokens, ""]).encode(errors="surrogatepass"), np.uint8)
        nodes = np.array([token.startswith("##") for token in tokens], np.intp)
        at, ends = _find_words(text)
        at = at + 2 * nodes
        # Both arrays are indexed by piece. Their last entry, at index -1, stands for "no match".
        self._ids = np.array([*map(vocab.get, tokens), self._unknown], np.int32)
        self._sizes = np.append(ends - at, 0)

        # Build the trie one level at a time. Each node reserves a run of slots for its children,
        # one for each value from their smallest byte to their largest.
        pieces, first = np.arange(len(tokens)), 0
        bases, parents, longest = [], [np.full(2, -1)], [np.full(2, -1)]
        while count := len(parents[-1]):
            least, greatest = np.full(count, 255), np.full(count, -1)
            np.minimum.at(least, nodes, letters := text[at].astype(np.intp))
            np.maximum.at(greatest, nodes, letters)
            widths = np.maximum(greatest - least + 1, 0)
            offsets = np.cumsum(widths) - widths - least
            children = offsets[nodes] + letters
            bases.append(first + count + offsets)
            parents.append(np.full(widths.sum(), -1))
            parents[-1][children] = first + nodes
            longest.append(longest[-1].repeat(widths))
            goes_on = text[at + 1] != _SPACE
            longest[-1][children[~goes_on]] = pieces[~goes_on]
            nodes, at, pieces = children[goes_on], at[goes_on] + 1, pieces[goes_on]
            first += count
        self._bases = np.concatenate(bases)
        # The final -1 makes a clipped, out-of-range lookup fail, as the root's -1 does at index 0.
        self._parents = np.concatenate([*parents, [-1]])
        # For each node, the longest piece that ends on the path from the root to that node.
        self._longest = np.concatenate(longest)

    def split(self, words: str, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the piece ids of the space-separated `words`, and each word's number of pieces.

        A word whose entry in `allowed` is False becomes [UNK].
        """
        text = np.frombuffer(words.encode(), np.uint8)
        waiting, is_known = np.flatnonzero(allowed), allowed.copy()
        at, counts = _find_words(text)[0].take(waiting), np.ones(len(allowed), np.intp)
        # Each round matches the next piece of every unfinished word.
        rounds: list[tuple[np.ndarray, np.ndarray]] = []
        while len(waiting):
            pieces = self._match(text, at, root=1 if rounds else 0)
            rounds.append((waiting, pieces))
            is_known[waiting[pieces < 0]] = False
            at += self._sizes.take(pieces)
            unfinished = np.flatnonzero((text.take(at) != _SPACE) & (pieces >= 0))
            waiting, at = waiting.take(unfinished), at.take(unfinished)
            counts[waiting] += 1
        counts[~is_known] = 1
        firsts = np.cumsum(counts) - counts
        ids = np.full(counts.sum(), self._unknown, np.int32)
        for place, (owners, pieces) in enumerate(rounds):
            known = is_known.take(owners)
            ids[firsts.take(owners[known]) + place] = self._ids.take(pieces[known])
        return ids, counts

    def _match(self, text: np.ndarray, at: np.ndarray, root: int) -> np.ndarray:
        """Returns the longest piece that starts at each position in `at`, or -1 if none does."""
        reached = np.full(len(at), root)
        nodes, walkers = reached, np.arange(len(at))
        while len(at):
            children = self._bases.take(nodes) + text.take(at)
            found = (self._parents.take(children, mode="clip") == nodes).nonzero()[0]
            nodes, at, walkers = children.take(found), at.take(found) + 1, walkers.take(found)
            reached[walkers] = nodes
        return self._longest.take(reached)


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of `texts`, or nothing at all if there are none."""
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")


class FullTokenizer:
    """Splits text into word pieces. `vocab_file` is a path, or a mapping from token to id.

    A tokenizer is safe to share between threads.
    """

    def __init__(
        self,
        vocab_file: str | Mapping[str, int],
        do_lower_case: bool = True,
        rules: Rules = BERT_RULES,
    ) -> None:
        is_mapping = isinstance(vocab_file, Mapping)
        self.vocab = dict(vocab_file) if is_mapping else load_vocab(str(vocab_file))  # type: ignore[arg-type]
        self.inv_vocab = {index: token for token, index in self.vocab.items()}
        self.do_lower_case, self.rules = do_lower_case, rules
        self.basic_tokenizer = BasicTokenizer(do_lower_case, rules)
        self.wordpiece_tokenizer = WordpieceTokenizer(self.vocab)
        self._characters = _CharacterTable(do_lower_case, rules)
        self._keeps_tokens = bool(rules.kept)
        added = (*rules.whole_words, *rules.added_tokens)
        self._added = {_normalize(x, do_lower_case, rules): x for x in added}
        self._whole_words = set(rules.whole_words)
        self._special_pattern = _any_of(rules.special_tokens)
        self._added_pattern = _any_of(filter(str.strip, self._added))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vocab, self.do_lower_case, self.rules)

    def tokenize(self, text: str | bytes) -> list[str]:
        text, tokens = convert_to_unicode(text), []
        for start, end, token, _ in self._stretches(text):
            words = self.basic_tokenizer.tokenize(text[start:end])
            tokens += self.wordpiece_tokenizer.tokenize(" ".join(words)) + [token] * bool(token)
        return tokens

    def _stretches(self, text: str) -> Iterator[tuple[int, int, str, int]]:
        """Splits `text` at the tokens that are kept whole, yielding (start, end, token, after).

        `text[start:end]` is ordinary text, and `text[end:after]` is the match for `token`. In the
        last tuple, `token` is "".
        """
        start = 0
        specials = [(m.start(), m[0], m.end()) for m in self._special_pattern.finditer(text)]
        for end, special, after in [*specials, (len(text), "", len(text))]:
            if self._added and start < end:
                plain = _lower_sigma(text[start:end]) if self.do_lower_case else text[start:end]
                points, sources = self._characters.normalize(plain)
                places = (sources + start).tolist()
                for match in self._added_pattern.finditer(normal := _text_of(points)):
                    beside = (
                        normal[match.start() - 1 : match.start()]
                        + normal[match.end() : match.end() + 1]
                    )
                    if self._added[match[0]] in self._whole_words and beside.strip(" "):
                        continue
                    first, last = places[match.start()], places[match.end() - 1]
                    yield start, first, self._added[match[0]], last + 1
                    start = last + 1
            yield start, end, special, after
            start = after

    def convert_tokens_to_ids(self, tokens: Iterable[str]) -> list[int]:
        return convert_by_vocab(self.vocab, tokens)

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        return convert_by_vocab(self.inv_vocab, ids)

    def tokenize_with_offsets(self, text: str) -> list[tuple[str, int, int]]:
        """Returns (token, start, end), where the token came from `text[start:end]`."""
        encoding = self.encode_batch([text], offsets=True)
        tokens = self.convert_ids_to_tokens(encoding.ids.tolist())
        return list(zip(tokens, encoding.starts.tolist(), encoding.ends.tolist(), strict=True))

    def encode_batch(self, texts: Sequence[str], offsets: bool = False) -> Encoding:
        """Gives the ids that `tokenize` would, for many texts at once."""
        if not self._keeps_tokens:
            return self._encode_plain(texts, offsets)
        by_text = [list(self._stretches(text)) for text in texts]
        stretches = [stretch for row in by_text for stretch in row]
        plain = self._encode_plain(
            [text[a:b] for text, row in zip(texts, by_text, strict=True) for a, b, *_ in row],
            offsets,
        )
        start, end, token_id, after = (
            np.array(
                [(a, b, self.vocab[token] if token else -1, c) for a, b, token, c in stretches],
                np.int64,
            )
            .reshape(-1, 4)
            .T
        )
        is_kept, counts = token_id >= 0, np.diff(plain.row_splits)

        def spliced(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
            return np.insert(values, plain.row_splits[1:][is_kept], kept[is_kept])

        starts, ends = plain.starts, plain.ends
        if offsets:
            shifts = np.repeat(start, counts)
            starts, ends = spliced(starts + shifts, end), spliced(ends + shifts, after)
        splits = np.append(0, np.cumsum(counts + is_kept))[np.cumsum([0, *map(len, by_text)])]
        word_starts = spliced(plain.word_starts, is_kept)
        return Encoding(spliced(plain.ids, token_id), splits, word_starts, starts, ends)

    def _encode_plain(self, texts: Sequence[str], offsets: bool) -> Encoding:
        # Encoding in blocks keeps the working arrays in the CPU's cache, and bounds their memory.
        blocks = np.cumsum([len(text) + 1 for text in texts], dtype=np.int64) >> 17
        cuts = [0, *(np.flatnonzero(np.diff(blocks)) + 1), len(texts)]
        parts = [self._encode_block(texts[a:b], offsets) for a, b in itertools.pairwise(cuts)]
        ids, counts, word_starts, starts, ends = map(np.concatenate, zip(*parts, strict=True))
        return Encoding(ids, np.append(0, np.cumsum(counts)), word_starts, starts, ends)

    def _encode_block(self, texts: Sequence[str], offsets: bool) -> tuple[np.ndarray, ...]:
        text_starts = np.cumsum([1, *(len(text) + 1 for text in texts)])
        joined = " ".join(["", *(map(_lower_sigma, texts) if self.do_lower_case else texts), " "])
        points, sources = self._characters.normalize(joined)
        word_begins, word_ends = _find_words(points)

        ids, splits = self._split_words(_text_of(points), word_ends - word_begins)
        word_starts = np.zeros(len(ids), bool)
        word_starts[splits[:-1]] = True
        counts = np.diff(splits[np.searchsorted(sources[word_begins], text_starts)])
        if not offsets:
            return ids, counts, word_starts, ids[:0], ids[:0]

        words = np.cumsum(word_starts) - 1
        sizes = self._piece_sizes[ids]
        before = np.cumsum(sizes) - sizes
        begins = word_begins[words] + before - before[splits[:-1]][words]
        ends = np.where(ids == self.vocab[UNKNOWN], word_ends[words], begins + sizes)
        # A token's span extends to the next character that survived normalisation, so that it
        # includes any accents that were stripped from its end.
        source_ends = np.maximum(sources[ends - 1] + 1, sources[ends])
        origin = np.repeat(text_starts[:-1], counts)
        return ids, counts, word_starts, sources[begins] - origin, source_ends - origin

    def _split_words(self, text: str, word_sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the piece ids of the space-separated words, and their row splits by word."""
        if len(word_sizes) > _FEW_WORDS:
            ids, counts = self._trie.split(text, word_sizes <= MAX_WORD_CHARACTERS)
        else:
            by_word = list(map(self.wordpiece_tokenizer._split, text.split()))
            ids = np.array([self.vocab[piece] for word in by_word for piece in word], np.int32)
            counts = np.array(list(map(len, by_word)), np.intp)
        return ids, np.append(0, np.cumsum(counts))

    @functools.cached_property
    def _trie(self) -> _Trie:
        return _Trie(self.vocab)

    @functools.cached_property
    def _pieces(self) -> list[str]:
        """Lists the tokens by id.

        Libraries reject empty tokens, so each is replaced by a placeholder that matches no word.
        """
        tokens = (self.inv_vocab.get(index, "") for index in range(max(self.inv_vocab) + 1))
        return [token if token not in ("", "##") else f"no {i}" for i, token in enumerate(tokens)]

    @functools.cached_property
    def _piece_sizes(self) -> np.ndarray:
        return np.array([len(piece.removeprefix("##")) for piece in self._pieces])
