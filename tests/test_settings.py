"""Settings take a user's values in any spelling, check them, and know who decided each."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from pert_lib import cli, fields
from pert_lib.messages import UserError
from pert_lib.tasks.classification.settings import ClassificationSettings as Settings


def test_flags_and_keywords_give_equal_settings():
    flags = "--output_dir=out --preset=mrpc --do_train --learning_rate=2e-5 --precision=BFLOAT16"
    keywords = {"output_dir": Path("out"), "preset": "mrpc", "do_train": np.True_}
    keywords |= {"learning_rate": np.float32(2e-5), "precision": "bfloat16", "labels": ["a", 1]}
    typed, called = cli.parse(Settings, [*flags.split(), "--labels=a,1"]), Settings.of(keywords)
    assert typed == called and typed.given == called.given
    assert (called.learning_rate, called.train_batch_size, called.labels) == (2e-5, 64, "a,1")


def test_an_item_keeps_its_comma_when_it_is_saved_as_a_flag():
    settings = Settings.of({"output_dir": "out", "labels": ["a, b", "c"]})
    again = cli.parse(Settings, fields.as_arguments(fields.flag_values(settings)))
    assert again == settings and again.named_labels == ["a, b", "c"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"train_batch_size": 0}, "`train_batch_size=0` must be at least 1"),
        ({"eval_fraction": 0.7}, "`eval_fraction=0.7` must be at most 0.5"),
        ({"learning_rate": float("inf")}, "`learning_rate` must be a finite number"),
        ({"precision": "half"}, "`precision=half` must be one of float32"),
    ],
)
def test_settings_check_themselves_however_they_are_made(values, message):
    with pytest.raises(UserError, match=message):
        Settings.of({"output_dir": "out", **values})
    with pytest.raises(UserError, match=message):
        dataclasses.replace(Settings(), **values)


def test_a_choice_is_not_taken_for_the_users_and_neither_is_overruled():
    given = Settings.of({"output_dir": "out", "train_batch_size": Settings.train_batch_size})
    chosen = given.choosing({"train_batch_size": 8, "learning_rate": 1e-3})
    again = chosen.choosing({"learning_rate": 1.0})
    assert (again.train_batch_size, again.learning_rate) == (32, 1e-3)
    assert again.is_given("train_batch_size") and again.chosen == {"learning_rate"}
    assert again.is_decided("learning_rate") and not again.is_given("learning_rate")
