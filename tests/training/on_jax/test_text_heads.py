"""The heads for several labels and for scores, and a new one, on four devices."""

import pytest

import run_classifier
from tests import support
from tests.jobs.test_own_tasks import (
    test_the_loss_is_the_weighted_mean_over_the_real_examples,  # noqa: F401
    training,
    write_animals,
)
from tests.tasks.test_new_head import (  # noqa: F401
    deep_model,
    test_it_learns_and_is_exported_in_every_format,
)


@pytest.mark.slow
def test_float_targets_and_their_weights_reach_every_device(tmp_path):
    write_animals(tmp_path / "all.csv", lambda animals: len(animals) - 1.5)
    support.run(run_classifier, **training(tmp_path, problem_type="regression"))
    results = support.results(tmp_path / "model")
    assert results["eval_pearson"] > 0.95 and results["eval_mae"] < 0.2
