"""The manual's own objective and rule, run again on this back end."""

# ruff: noqa: F401

from tests.jobs.test_own_objective import (
    _manuals_files,
    test_the_manuals_command_trains_evaluates_resumes_and_gives_a_model,
)
