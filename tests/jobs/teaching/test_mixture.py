"""The student's batches hold both kinds of rows, each with its own targets."""

import collections

import numpy as np
import pytest

from pert_lib.jobs.teaching import mixture
from pert_lib.tasks.classification.processors import InputExample
from pert_lib.tasks.features import Setup
from pert_lib.training.update import Schedule
from tests.tasks.test_teaching import WORD_PIECES, teaching_of


@pytest.mark.parametrize("problem", ["single_label", "multi_label"])
def test_rounds_of_one_shape_take_every_row_in_turn_with_its_targets(problem, monkeypatch):
    """A text is known by its length: 1 to 4 words if it is labelled, and otherwise 5 to 28."""
    monkeypatch.setattr(mixture, "_MOST_FEATURES_PER_ROUND", 16)
    teaching = teaching_of("classification", problem_type=problem, class_weights="balanced")
    setup = Setup(WORD_PIECES, 32, ("x", "y"))
    rows = [InputExample(None, "a " * n, label=x, label_cell=x) for n, x in enumerate("xxxy", 1)]
    labelled = teaching.task.encode(rows, setup, training=True)
    taught = (
        teaching.encode(
            [InputExample(None, "a " * n) for n in sizes],
            [np.array([[n / 32, 1 - n / 32]]) for n in sizes], setup.labels, setup,
        )
        for sizes in (range(5, 15), range(15, 25), range(25, 29))
    )  # fmt: skip
    schedule = Schedule(8, 1, 1e-3, 8, 0, 0, random_seed=1)
    mixed = mixture.Mixture(teaching, labelled, taught, 0.25, schedule, 8)

    batches = [x for step in range(0, 8, 2) for x in mixed.batches(step).as_numpy_iterator()]
    assert len(batches) == 8 and len({x["input_ids"].shape for x in batches}) == 1
    words = np.concatenate([x["lengths"] - 2 for x in batches])
    assert collections.Counter(words.tolist()) == {n: 4 if n < 5 else 2 for n in range(1, 29)}
    first = np.where(words < 5, words < 4, words / 32)
    found = np.concatenate([x["soft_targets"] for x in batches])
    np.testing.assert_allclose(found, np.stack([first, 1 - first], 1))
    weights = np.concatenate([x["target_weights"] for x in batches]).reshape(64, -1)[:, 0]
    np.testing.assert_allclose(weights, np.select([words < 4, words == 4], [2 / 3, 2], 1), 1e-6)
