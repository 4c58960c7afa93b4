"""Each text weighs the same in training, and several labels take only the room that they need."""

import dataclasses
import tracemalloc

import numpy as np
import pytest

from pert_lib.jobs.finetuning import task_data
from pert_lib.tasks.classification.processors import InputExample
from pert_lib.tasks.classification.task import Classification, TextOptions
from pert_lib.tasks.features import Setup
from pert_lib.training import batching
from tests.tasks.test_problems import VOCABULARY


def encoded(rows, labels, run=None, **options):
    task = Classification(options=TextOptions(long_texts="windows", **options))
    if run is not None:
        task.continue_from(task.head, run)
    examples = [InputExample(n, text, None, label) for n, (text, label) in enumerate(rows)]
    return task, task.encode(examples, Setup(VOCABULARY, 8, labels), training=True)


def test_a_huge_text_weighs_as_much_as_a_short_one():
    rows = [("a", "x")] * 39 + [("a " * 400, "y")]
    task, features = encoded(rows, "xy")
    members = batching.plan_training(features, 100, 1, 40, 0, False).members.ravel()
    assert np.bincount(features.owners()[members]).tolist() == [100] * 40
    assert set(members) == set(range(len(features.ids)))  # All of it is read, in time.
    assert features.epoch_size == 40
    assert np.bincount(*features.weighted_targets()) == pytest.approx([39, 1])
    balanced = encoded(rows, "xy", class_weights="balanced")[1]
    assert np.bincount(*balanced.weighted_targets()) == pytest.approx([20, 20])

    # A resumed run goes on as it began, also if release 0.3 began it.
    assert encoded(rows, "xy", task.state.saved())[1].epoch_size == 40
    assert encoded(rows, "xy", {})[1].epoch_size == len(features.ids)


def test_the_commonest_class_is_that_of_most_rows_and_not_of_most_windows():
    task, features = encoded([("a", "x")] * 7 + [("a " * 40, "y")] * 3, "xy")
    assert task.score(features.examples, task.baseline(features), features.setup)["accuracy"] == 0.7


def test_label_ids_give_the_batches_and_the_digest_of_full_rows():
    rows = [("a", "x,z"), ("b", ""), ("c", "x"), ("a b", "y,x")]
    _, features = encoded(rows, "xyz", problem_type="multi_label", class_weights="balanced")
    full = {name: list(np.asarray(x)) for name, x in features.arrays.items()}
    assert np.array(full["targets"]).tolist() == [[1, 0, 1], [0, 0, 0], [1, 0, 0], [1, 1, 0]]
    both = features, dataclasses.replace(features, arrays=full)
    assert task_data.digest(both[0]) == task_data.digest(both[1])
    plan = batching.plan_training(features, 3, 1, 2, 0, True)
    np.testing.assert_equal(*(list(batching.batches(x, plan).as_numpy_iterator()) for x in both))
    np.testing.assert_allclose(*((np.multiply(*x.weighted_targets())).sum(0) for x in both))


def test_many_labels_take_no_room_in_the_rows_that_lack_them():
    labels = [f"l{n}" for n in range(5000)]
    tracemalloc.start()
    _, features = encoded([("a", x) for x in labels[:2000]], labels, problem_type="multi_label")
    features.weighted_targets()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 5000  # Less than a byte for each row and label.
