"""Tests that hold for either back end, run again on this one."""

# ruff: noqa: F401

from tests.jobs.test_pretraining import (
    test_the_script_follows_the_originals_ten_updates_on_its_records,
    test_the_vocabulary_head_learns_during_its_warm_up_only,
)
from tests.training.test_devices import (
    test_fine_tuning_on_two_replicas_equals_one_with_a_partial_last_batch,
    test_the_log_shows_utilisation_where_the_peak_is_known,
)
from tests.training.test_interruptions import (
    test_kills_and_signals_at_any_moment_change_no_bit,
    test_two_workers_equal_one_device_and_outlive_a_kill,
    worker,
)
