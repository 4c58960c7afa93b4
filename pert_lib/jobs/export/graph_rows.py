"""`Features.add_texts` as a graph: from texts and pairs to the encoder's inputs.

Shapes: E examples, R rows (more than E only with windows), N positions. An axis of 2 is for the
first text and the second.
"""

from typing import NamedTuple

import tensorflow as tf

from pert_lib.jobs.export.graph_tokenizer import GraphTokenizer, Tokens, joined
from pert_lib.tasks import features
from pert_lib.text.special_tokens import SpecialTokens


class Rows(NamedTuple):
    inputs: dict[str, tf.Tensor]  # [R, N]: the encoder's inputs, and tokens' character offsets.
    owners: tf.Tensor  # [R]: the index of the example that each row came from.
    is_cut: tf.Tensor  # [E]: whether truncation dropped any of the example's tokens.


def lay_out(
    tokenizer: GraphTokenizer,
    special: SpecialTokens,
    texts: tf.Tensor,
    pairs: tf.Tensor,
    length: int,
    way: str,
) -> Rows:
    """Tokenizes `texts` and `pairs` into rows of at most `length` tokens.

    `way` is a value of the `long_texts` setting, which says how to handle a text that is too long.
    """
    message = "text and text_pair must be equally many."
    with tf.control_dependencies(
        [tf.debugging.assert_equal(tf.size(texts), tf.size(pairs), message)]
    ):
        tokens, splits = tokenizer.tokenize(tf.reshape(tf.stack([texts, pairs], 1), [-1]))
    origins, sizes = (tf.reshape(x, [-1, 2]) for x in (splits[:-1], splits[1:] - splits[:-1]))
    room = length - 2 - tf.sign(sizes[:, 1])
    kept_a = tf.minimum(sizes[:, 0], tf.maximum(room - sizes[:, 1], (room + 1) // 2))
    kept = tf.stack([kept_a, tf.minimum(sizes[:, 1], room - kept_a)], 1)  # [E, 2]
    surplus, owners = sizes - kept, tf.range(tf.size(texts))
    if way == "windows":
        slides = tf.one_hot(tf.cast(sizes[:, 0] < sizes[:, 1], tf.int32), 2, dtype=tf.int32)
        owners, starts = _windows(*(tf.reduce_sum(x * slides, 1) for x in (kept, surplus)))
        origins = tf.gather(origins, owners) + tf.gather(slides, owners) * starts[:, None]
        kept, surplus = tf.gather(kept, owners), surplus * (1 - slides)

    kept_a, kept_b = kept[:, :1], kept[:, 1:]
    end_a = kept_a + 2
    end_b = end_a + kept_b + tf.sign(kept_b)
    index = tf.range(tf.maximum(tf.reduce_max(end_b), 2))[None, :]
    # Append padding, [CLS] and [SEP], with offsets of 0, to the list of tokens, so that a single
    # gather can fill every position.
    frame = Tokens([0, special.cls, special.sep], [0] * 3, [0] * 3)
    places = splits[-1] + tf.where(index == 0, 1, tf.where(index < end_b, 2, 0))  # [R, N]
    for side, number in enumerate((index - 1, index - end_a)):
        size, source = kept[:, side, None], origins[:, side, None] + number
        if way == "tail":
            source += surplus[:, side, None]
        elif way == "head_tail":
            in_tail = number >= _share(size, features.HEAD_SHARE)
            source += tf.where(in_tail, surplus[:, side, None], 0)
        places = tf.where((number >= 0) & (number < size), source, places)
    placed = joined(tokens, frame).at(places)
    inputs = {
        "input_ids": placed.ids,
        "input_mask": tf.cast(index < end_b, tf.int32),
        "segment_ids": tf.cast((index >= end_a) & (index < end_b), tf.int32),
        "token_starts": placed.starts,
        "token_ends": placed.ends,
    }
    return Rows(inputs, owners, tf.reduce_any(surplus > 0, 1))


def _windows(sizes: tf.Tensor, lasts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the example index and the first token of each sliding window.

    An example's windows start at even intervals from 0 to its entry in `lasts`, rounded in the same
    way as with `np.linspace`.
    """
    gaps = -(-lasts // tf.maximum(_share(sizes, features.STRIDE), 1))
    owners, numbers = tf.unstack(tf.cast(tf.where(tf.sequence_mask(gaps + 1)), tf.int32), axis=1)
    gaps, lasts = tf.gather(gaps, owners), tf.gather(lasts, owners)
    spread = _share(numbers, lasts / tf.maximum(gaps, 1))
    return owners, tf.where(numbers == gaps, lasts, spread)


def _share(counts: tf.Tensor, share: tf.Tensor | float) -> tf.Tensor:
    return tf.cast(tf.cast(counts, tf.float64) * share, tf.int32)
