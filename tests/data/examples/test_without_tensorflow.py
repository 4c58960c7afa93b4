"""Records are made with NumPy alone, and are those that TensorFlow's own operations give."""

import numpy as np
import pytest
import tensorflow as tf

import permutation
from permutation import NGRAM_SHARES, Options
from pert_lib import arrays
from pert_lib.arrays import philox
from pert_lib.arrays.hosts import Host
from pert_lib.data.examples import masking, serialization
from pert_lib.data.records import shards
from tests.data.examples.test_permutation import SLOTS, make_rows


def assert_same(ours, theirs):
    def compare(a, b):
        assert isinstance(a, np.ndarray)
        np.testing.assert_array_equal(a, b.numpy(), strict=True)

    tf.nest.map_structure(compare, ours, theirs)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (70, 501)])
def test_random_numbers_are_tensorflows(shape, dtype):
    limits = np.iinfo(dtype)
    for seed in np.array([[0, 0], [limits.max, 7], [-5, limits.min]], dtype):
        assert_same(philox.split(seed, 3), tf.random.split(seed, 3))
        for kind in ("float32", "float64"):
            theirs = tf.random.stateless_uniform(shape, seed, dtype=kind)
            assert_same(philox.uniform(shape, seed, kind), theirs)
        theirs = tf.random.stateless_uniform(shape, seed, 0, 30522, tf.int32)
        assert_same(philox.integers(shape, seed, 30522), theirs)


def test_ties_are_broken_as_tensorflow_breaks_them():
    values = np.random.default_rng(0).choice(np.float32([-1, -0.5, -0.0, 2**-23, 1]), (50, 300))
    ours, theirs = arrays.NumPyOps(), arrays.TensorFlowOps()
    for count in (1, 40, 300):
        assert_same(ours.smallest(values, count), theirs.smallest(values, count))
    assert_same(ours.argsort(values), theirs.argsort(values))
    assert_same(ours.argmax(values), theirs.argmax(values))


def test_the_odds_of_ngram_sizes_round_alike_in_a_graph():
    """A difference in the last bit would change too few rows for the next test to see."""
    rng = np.random.default_rng(0)
    text, opens_word = rng.random((2, 4000, 64)) < [[[0.95]], [[0.7]]]
    inputs = text, opens_word, rng.integers(0, 40, (4000, 1), np.int32)

    def thresholds(*inputs):
        return permutation._size_thresholds(permutation.NGRAM_SHARES, *inputs)

    assert_same(thresholds(*inputs), tf.function(thresholds, autograph=False)(*inputs))


@pytest.mark.slow
@pytest.mark.parametrize("pack", [False, True])
def test_arrays_and_tensors_in_a_dataset_give_the_same_rows(pack):
    def corrupt(rows, seed):
        units = ("none", "word", "ngram", "sentence")
        results = [permutation.permute(rows, SLOTS, Options(0.15, unit), seed) for unit in units]
        results += [permutation.permute(rows, 200, Options(0.5), seed, Host(1, 2))]
        results += [
            masking.mask(rows, SLOTS, 0.15, x, 3, 30522, seed) for x in (None, NGRAM_SHARES)
        ]
        return *results, permutation.restore(results[0][0])

    inputs = make_rows(pack)[1], np.array([2**62 + 5, 0])
    dataset = tf.data.Dataset.from_tensors(inputs).map(
        tf.autograph.experimental.do_not_convert(corrupt)
    )
    assert_same(corrupt(*inputs), next(iter(dataset)))


def test_records_are_framed_and_parsed_as_by_tensorflow(tmp_path):
    features = {"ids": np.array([[0, 127, 128, 70000]] * 2), "weights": np.float32([[1, 0.5]] * 2)}
    records = [*map(bytes, serialization.serialize(features, {"ids": 70000})), b"", b"\xff" * 300]
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for record in records:
            writer.write(record)
    assert b"".join(map(shards.frame, records)) == (tmp_path / "theirs").read_bytes()

    example = tf.train.Example.FromString(records[0])
    assert example.features.feature["ids"].int64_list.value == [0, 127, 128, 70000]
    for record in (records[0], example.SerializeToString()):
        assert serialization.parse(record) == {name: x[0].tolist() for name, x in features.items()}
