import collections
import random

import numpy as np
import pytest
import tensorflow as tf

import permutation
from pert_lib.data.examples import masking, sequences
from pert_lib.text.special_tokens import SpecialTokens
from tests import support

CLS, SEP, LENGTH, SLOTS = 1, 2, 128, 19


def make_rows(pack=False):
    """Rows in which every token is unique, with words of one to three pieces."""
    rng = np.random.default_rng(0)
    splits = np.cumsum([0, *rng.choice([1, 2, 5, 40, 300, 900], 900)])
    words = rng.random(splits[-1]) < 0.75
    words[splits[:-1]] = True
    sentences = words & (rng.random(len(words)) < 0.05)
    sentences[splits[:-1]] = True
    text = sequences.Text(np.arange(10, splits[-1] + 10), words, sentences, splits)
    spans = sequences.consecutive_spans(text, LENGTH - 3, 0.1, random.Random(0))
    return text, sequences.build_rows(text, spans, LENGTH, SpecialTokens(CLS, SEP, 0), pack)


def permute(rows, granularity="none", seed=0):
    return permutation.permute(
        rows, SLOTS, permutation.Options(0.15, granularity), np.array([seed, 0])
    )


def selected(selection, shape):
    mask = np.zeros(shape, bool)
    mask[np.nonzero(selection.used)[0], selection.positions[selection.used]] = True
    return mask


@pytest.mark.parametrize("pack", [False, True])
def test_no_text_is_lost_and_no_word_is_cut_between_segments(pack):
    text, rows = make_rows(pack)
    ids = rows["input_ids"]
    np.testing.assert_array_equal(np.sort(ids[ids > SEP]), text.ids)
    opens_segment = (ids[:, 1:] > SEP) & (ids[:, :-1] <= SEP)
    assert text.word_starts[ids[:, 1:][opens_segment] - 10].all()
    np.testing.assert_array_equal(permutation.is_text(rows), ids > SEP)


def test_a_row_is_consecutive_text_of_one_document():
    text, rows = make_rows()
    for ids, segments, mask in zip(
        rows["input_ids"], rows["segment_ids"], rows["input_mask"], strict=True
    ):
        tokens, seps = ids[ids > SEP] - 10, np.flatnonzero(ids == SEP)
        assert ids[0] == CLS and seps[-1] == mask.sum() - 1 and len(seps) <= 2
        assert (np.diff(tokens) == 1).all()
        assert len(set(np.searchsorted(text.document_splits, tokens, "right"))) == 1
        np.testing.assert_array_equal(segments, (np.arange(LENGTH) > seps[0]) * mask)


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("granularity", ["none", "word", "ngram", "sentence"])
def test_labels_undo_a_shuffle_of_whole_words_and_nothing_else_moves(granularity, pack):
    _, rows = make_rows(pack)
    permuted, selection, kept = permute(rows, granularity)
    original = rows["input_ids"]
    np.testing.assert_array_equal(support.unpermuted(permuted), original)
    np.testing.assert_array_equal(permutation.restore(permuted), original)
    chosen = selected(selection, original.shape)
    assert chosen.sum() == selection.used.sum() and (original[chosen] > SEP).all()
    np.testing.assert_array_equal(permuted["input_ids"][~chosen], original[~chosen])
    continues = (rows["word_starts"] == 0)[:, 1:] & (original[:, 1:] > SEP)
    np.testing.assert_array_equal(chosen[:, 1:][continues], chosen[:, :-1][continues])
    np.testing.assert_array_equal(permuted["perlm_labels"][kept], selection.positions[kept])


def test_a_label_is_where_the_token_went_and_every_order_is_equally_likely():
    count = 6000
    rows = {
        "input_ids": tf.tile([[1, 10, 11, 12, 2]], [count, 1]),
        "input_mask": tf.ones((count, 5), tf.int32),
    }
    slots = tf.tile([[1, 2, 3]], [count, 1])
    selection = permutation.Selection(slots, slots > 0, slots, slots)
    labels, kept = permutation.shuffle(rows, selection, permutation.Options(), tf.constant([0, 0]))
    permuted = permutation.move(rows, slots, labels, selection.used)
    free = ~kept.numpy().any(1)
    ids, labels = permuted["input_ids"].numpy()[free], permuted["perlm_labels"].numpy()[free]
    cycle = (ids == [1, 11, 12, 10, 2]).all(1)  # A swap would hide the direction.
    assert {tuple(row) for row in labels[cycle]} == {(3, 1, 2)}
    shares = [n / len(ids) for n in collections.Counter(map(tuple, ids)).values()]
    assert shares == pytest.approx([1 / 6] * 6, abs=0.02)


@pytest.mark.parametrize(
    ("granularity", "may_leave"),
    [
        ("word", set()),
        ("ngram", {"word", "sentence"}),
        ("sentence", {"word", "ngram"}),
        ("none", {"word", "ngram", "sentence", "segment"}),
    ],
)
def test_a_token_leaves_only_the_units_that_its_granularity_allows(granularity, may_leave):
    _, rows = make_rows(pack=True)
    permuted, selection, _ = permute(rows, granularity)
    row, positions = np.nonzero(selection.used)[0], selection.positions[selection.used]
    labels = permuted["perlm_labels"][selection.used]
    ngrams = np.zeros_like(rows["input_ids"])
    ngrams[row, positions] = selection.ngrams[selection.used]
    units = {
        "word": rows["word_starts"].cumsum(1),
        "ngram": ngrams,
        "sentence": rows["sentence_starts"].cumsum(1),
        "document": rows["document_ids"],
    }
    if granularity != "sentence":  # One sentence may fill both segments.
        units["segment"] = rows["segment_ids"]
    assert (labels != positions).any()
    assert {
        name for name, x in units.items() if (x[row, labels] != x[row, positions]).any()
    } == may_leave


def test_the_accepted_ngrams_have_the_papers_shares():
    _, rows = make_rows()
    _, selection, kept = permute(rows)
    sizes = np.bincount(selection.ngram_words.ravel())[1:]
    assert sizes / sizes.sum() == pytest.approx([0.4, 0.3, 0.2, 0.1], abs=0.02)
    assert selection.used.sum() / (rows["input_ids"] > SEP).sum() == pytest.approx(0.15, abs=0.005)
    assert kept.sum() / selection.used.sum() == pytest.approx(0.1, abs=0.01)
    words = (selected(selection, rows["input_ids"].shape) & (rows["word_starts"] > 0)).sum(1)
    np.testing.assert_array_equal(words, selection.ngram_words.sum(1))


def test_the_matched_baseline_masks_whole_word_ngrams_80_10_10():
    _, rows = make_rows()
    tensors = {name: tf.constant(x) for name, x in rows.items()}
    result = masking.mask(
        tensors, SLOTS, 0.15, permutation.NGRAM_SHARES, 3, 10**7, tf.constant([0, 0])
    )
    masked, selection, _ = tf.nest.map_structure(np.asarray, result)
    sizes = np.bincount(selection.ngram_words.ravel())[1:]
    assert sizes / sizes.sum() == pytest.approx([0.4, 0.3, 0.2, 0.1], abs=0.02)
    chosen = selected(selection, rows["input_ids"].shape)
    shown, original = masked["input_ids"][chosen], rows["input_ids"][chosen]
    np.testing.assert_array_equal(masked["masked_lm_ids"][selection.used], original)
    assert [(shown == 3).mean(), (shown == original).mean()] == pytest.approx([0.8, 0.1], abs=0.01)


def test_a_word_longer_than_a_row_continues_in_the_next():
    starts = np.arange(30) == 0
    text = sequences.Text(np.arange(10, 40), starts, starts, np.array([0, 30]))
    spans = sequences.consecutive_spans(text, 8, 0.5, random.Random(0))
    ids = sequences.build_rows(text, spans, 11, SpecialTokens(CLS, SEP, 0), False)["input_ids"]
    np.testing.assert_array_equal(ids[ids > SEP], text.ids)


def test_pairs_are_truncated_as_by_taking_from_the_longer():
    for first in range(12):
        for second in range(12):
            for capacity in (4, 9):
                lengths = [first, second]
                while sum(lengths) > capacity:
                    lengths[lengths[0] <= lengths[1]] -= 1
                assert sequences.truncated_lengths(first, second, capacity) == tuple(lengths)
