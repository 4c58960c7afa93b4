"""A fitted head and frozen layers, on four devices."""

from tests.jobs.test_head_fitting import (
    test_training_that_does_harm_leaves_the_frozen_model,  # noqa: F401
)
