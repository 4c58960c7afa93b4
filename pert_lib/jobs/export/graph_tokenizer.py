"""`FullTokenizer` as a graph, with the same ids and offsets.

It uses only TensorFlow's core operations, so a SavedModel needs no TF Text, whose BERT tokenizers
follow other rules in any case. All texts are handled as one array of code points, with a
BOUNDARY after each. Shapes: W words, L characters in the longest piece.
"""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

import tokenization
from pert_lib.jobs.export.graph_characters import BOUNDARY, MARK, Characters

_ABSENT = -1


class Tokens(NamedTuple):
    """Each token's id, and the characters `start:end` that it came from."""

    ids: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor

    def at(self, indices: tf.Tensor) -> "Tokens":
        return Tokens(*(tf.gather(x, indices) for x in self))


class GraphTokenizer:
    def __init__(self, tokenizer: tokenization.FullTokenizer) -> None:
        self.vocab, rules = tokenizer.vocab, tokenizer.rules
        self._characters = Characters(tokenizer.do_lower_case, rules)
        kept = (*rules.whole_words, *rules.added_tokens)
        added = {self._characters.form_of(x): self.vocab[x] for x in kept}
        self._whole_words = [self.vocab[x] for x in rules.whole_words]
        self._added = {form: index for form, index in added.items() if form.strip()}
        self._special = {token: self.vocab[token] for token in rules.special_tokens}
        # A SavedModel must keep a reference to these lookup tables in order to save them.
        self.tables = {"pieces": _table(self.vocab)}
        if self._added:
            self.tables["added"] = _table(self._added)

    def tokenize(self, texts: tf.Tensor) -> tuple[Tokens, tf.Tensor]:
        """Returns all tokens in one list, and `splits`: text i has `splits[i]:splits[i + 1]`."""
        edges, points = tf.raw_ops.UnicodeDecode(
            input=texts + " ", input_encoding="UTF-8", errors="ignore", Tsplits=tf.int32
        )
        points = tf.where(points <= BOUNDARY, 0, points)
        points = _blanked(points, edges[1:] - 1, edges[1:])
        found = []
        if self._special:
            found.append(special := _find(self._special, self.tables["pieces"], points))
            points = _blanked(points, special.starts, special.ends)
        if self._added:
            normal, sources = self._characters.normalize(points)
            added = _find(self._added, self.tables["added"], normal)
            in_word = tf.pad((normal != ord(" ")) & (normal != BOUNDARY), [[1, 1]])
            is_inside = tf.gather(in_word, added.starts) | tf.gather(in_word, added.ends + 1)
            is_word = tf.reduce_any(added.ids[:, None] == [_ABSENT, *self._whole_words], 1)
            ids, starts, ends = added.at(_indices(~(is_inside & is_word)))
            found.append(Tokens(ids, tf.gather(sources, starts), tf.gather(sources, ends - 1) + 1))
            points = _blanked(points, found[-1].starts, found[-1].ends)

        normal, sources = self._characters.normalize(points)
        ids, starts, ends = self._word_pieces(normal)
        # End a token where the next kept character begins, so that its offsets include any accents
        # that normalization stripped.
        ends = tf.maximum(tf.gather(sources, ends - 1) + 1, tf.gather(sources, ends))
        tokens = Tokens(ids, tf.gather(sources, starts), ends)
        if found:
            tokens = _in_order(joined(tokens, *found))
        origins = tf.gather(edges, tf.searchsorted(edges, tokens.starts, side="right") - 1)
        relative = Tokens(tokens.ids, tokens.starts - origins, tokens.ends - origins)
        return relative, tf.searchsorted(tokens.starts, edges)

    def _word_pieces(self, points: tf.Tensor) -> Tokens:
        in_word = (points != ord(" ")) & (points != BOUNDARY)
        borders = _indices(in_word != tf.pad(in_word, [[1, 0]])[:-1])
        starts, ends = borders[::2], borders[1::2]
        return self.split(_strings(tf.boolean_mask(points, in_word), ends - starts), starts, ends)

    def split(self, words: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> Tokens:
        """Runs WordPiece on all words at once. Each iteration takes every word's longest prefix."""
        longest = max(map(len, self.vocab))

        def take_pieces(
            mark: tf.Tensor, left: tf.Tensor, at: tf.Tensor, taken: Tokens
        ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, Tokens]:
            """`left` indexes the unfinished words, and `at` holds where their next pieces start.

            `mark` is the pieces' prefix: "" in the first iteration, and "##" after it.
            """
            rest = tf.gather(ends, left) - at
            sizes = tf.range(1, tf.minimum(tf.reduce_max(rest), longest) + 1)
            tails = _characters(tf.gather(words, left), at - tf.gather(starts, left), rest)
            ids = self.tables["pieces"].lookup(
                mark + _characters(tails[:, None], 0, sizes)
            )  # [W, L]
            fits = (ids != _ABSENT) & (sizes <= rest[:, None])
            size = tf.reduce_max(tf.where(fits, sizes, 0), 1)
            chosen = tf.reduce_max(tf.where(sizes == size[:, None], ids, _ABSENT), 1)
            going = _indices((size > 0) & (size < rest))
            taken = joined(taken, Tokens(chosen, at, at + size))
            return tf.constant("##"), tf.gather(left, going), tf.gather(at + size, going), taken

        is_short = ends - starts <= tokenization.MAX_WORD_CHARACTERS
        short, vector = _indices(is_short), tf.TensorShape([None])
        *_, pieces = tf.while_loop(
            lambda mark, left, at, taken: tf.size(left) > 0,
            take_pieces,
            (tf.constant(""), short, tf.gather(starts, short), Tokens(*[short[:0]] * 3)),
            (tf.TensorShape([]), vector, vector, Tokens(*[vector] * 3)),
        )
        owners = tf.searchsorted(starts, pieces.starts, side="right") - 1
        lowest = tf.math.unsorted_segment_min(pieces.ids, owners, tf.size(starts))
        is_known = is_short & (lowest != _ABSENT)
        unknown = Tokens(tf.fill(tf.shape(starts), self.vocab[tokenization.UNKNOWN]), starts, ends)
        known = pieces.at(_indices(tf.gather(is_known, owners)))
        return _in_order(joined(known, unknown.at(_indices(~is_known))))


def _table(ids: Mapping[str, int]) -> tf.lookup.StaticHashTable:
    entries = tf.lookup.KeyValueTensorInitializer(list(ids), list(ids.values()))
    return tf.lookup.StaticHashTable(entries, _ABSENT)


def _find(forms: Mapping[str, int], table: tf.lookup.StaticHashTable, points: tf.Tensor) -> Tokens:
    """Finds the strings `forms` in the code points, preferring the leftmost, then the longest."""
    longest_first = sorted(forms, key=len, reverse=True)
    pattern = "|".join("".join(rf"\x{{{ord(x):x}}}" for x in form) for form in longest_first)
    mark = chr(MARK)
    marked = tf.strings.regex_replace(
        _strings(points, tf.shape(points)), pattern, rf"{mark}\0{mark}"
    )
    parts = tf.raw_ops.StringSplitV2(input=marked, sep=mark).values  # Every second one is a match.
    edges = tf.cumsum(tf.strings.length(parts, unit="UTF8_CHAR"))
    return Tokens(table.lookup(parts[1::2]), edges[:-1:2], edges[1::2])


def _blanked(points: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Overwrites the spans `starts:ends`, which must be sorted, with BOUNDARY."""
    index = tf.range(tf.size(points))
    begun, ended = (tf.searchsorted(x, index, side="right") for x in (starts, ends))
    return tf.where(begun > ended, BOUNDARY, points)


def _strings(points: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    # UnicodeEncode replaces noncharacters such as U+FFFF. Replace them with 0, because the default,
    # U+FFFD, might be in the vocabulary.
    return tf.raw_ops.UnicodeEncode(
        input_values=points,
        input_splits=tf.pad(tf.cumsum(sizes), [[1, 0]]),
        output_encoding="UTF-8",
        replacement_char=0,
    )


def _characters(texts: tf.Tensor, first: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(texts, first + tf.zeros_like(count), count, unit="UTF8_CHAR")


def _indices(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(mask)[:, 0], tf.int32)


def joined(*parts: Tokens) -> Tokens:
    return Tokens(*(tf.concat(column, 0) for column in zip(*parts, strict=True)))


def _in_order(tokens: Tokens) -> Tokens:
    """Sorts the tokens by their start offset.

    `top_k` is stable, so tokens from the same character, such as the pieces of a Hangul syllable,
    keep their order.
    """
    return tokens.at(tf.math.top_k(-tokens.starts, tf.size(tokens.starts)).indices)
