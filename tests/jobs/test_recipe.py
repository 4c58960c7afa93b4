"""What is chosen for pre-training where the flags are silent. Nothing is trained here."""

import dataclasses

import numpy as np
import pytest

from pert_lib import cli, fields
from pert_lib.checkpoints import model_config
from pert_lib.jobs.pretraining import recipe
from pert_lib.jobs.pretraining.recipe import DataSummary, Start
from pert_lib.settings.pretraining import PretrainingSettings

TINY, BASE = (model_config.read(name) for name in ("pert_tiny_zh", "pert_base_zh"))
RECORDS = DataSummary(rows=60_000, can_permute=True)


def parsed(*arguments):
    common = ["--input_file=x", "--output_dir=y", "--objective=perlm", "--max_seq_length=32"]
    return cli.parse(PretrainingSettings, [*common, *arguments])


def chosen(*arguments, config=TINY, start=Start.TRAINED, data=RECORDS, replicas=1):
    return recipe.for_training(parsed(*arguments), config, start, data, replicas)


def test_a_trained_model_goes_on_predicting_tokens():
    assert chosen().mask_rate > 0 and chosen().vocab_warmup_steps == 0
    without_mask = chosen(data=dataclasses.replace(RECORDS, can_mask=False))
    assert (without_mask.mask_rate, without_mask.prediction_space) == (0, "both")


def test_from_random_weights_the_recipe_is_the_small_budget():
    ours = chosen("--num_train_steps=8000", start=Start.RANDOM)
    assert fields.flag_values(ours) == fields.flag_values(parsed("--preset=small_budget"))


def test_a_larger_model_gets_a_lower_rate_and_more_text_more_steps():
    assert (chosen(config=BASE).learning_rate, chosen().learning_rate) == (1.1e-4, 1e-3)
    steps = [chosen(data=DataSummary(rows)).num_train_steps for rows in (1, 10**4, 10**5, 10**9)]
    assert steps == sorted(set(steps)) and steps[-1] == 100_000


@pytest.mark.parametrize("start", Start)
def test_a_flag_is_obeyed_even_at_its_plain_default(start):
    flags = "--learning_rate=5e-5", "--train_batch_size=32", "--mask_rate=0", "--nosinusoidal_init"
    found = chosen(*flags, start=start)
    assert (found.learning_rate, found.train_batch_size, found.mask_rate) == (5e-5, 32, 0)
    assert not found.sinusoidal_init


@pytest.mark.parametrize("start", Start)
def test_one_who_names_the_losses_gets_no_others(start):
    found = chosen("--prediction_space=local", start=start)
    assert (found.mask_rate, found.vocab_warmup_steps, found.position_loss_weight) == (0, 0, 1)


@pytest.mark.parametrize("objective", ["perlm", "mlm"])
@pytest.mark.parametrize("start", Start)
def test_no_warm_up_outlasts_a_short_run(objective, start):
    found = chosen("--num_train_steps=60", f"--objective={objective}", config=BASE, start=start)
    assert 0 < found.num_warmup_steps <= 6


@pytest.mark.parametrize("start", Start)
@pytest.mark.parametrize(
    "flag",
    [
        "--objective=mlm",
        *(f"--preset=pert_{x}" for x in ("base_en", "base_zh", "large_en", "large_zh")),
    ],
)
def test_nothing_is_chosen_for_berts_records_or_the_papers_presets(flag, start):
    assert chosen(flag, config=BASE, start=start) == parsed(flag)


def test_the_batch_divides_among_devices_and_parts():
    assert chosen("--gradient_accumulation_steps=5", replicas=8).train_batch_size == 80


def test_a_run_from_before_a_setting_existed_resumes_without_it():
    saved = {"learning_rate": 3e-5, "num_train_steps": 70, "train_batch_size": 8}
    settings = recipe.resumed(parsed("--num_train_steps=90"), saved)
    found = recipe.for_training(settings, TINY, Start.TRAINED, RECORDS, 1)
    assert (found.learning_rate, found.num_train_steps, found.train_batch_size) == (3e-5, 90, 8)
    assert (found.mask_rate, found.dynamic_permutation) == (0, False)


def test_a_token_head_that_was_saved_untrained_does_not_count():
    name = "cls/predictions/output_bias"
    assert Start.of({name: np.array([0, 0.1])}) is Start.TRAINED
    assert Start.of({name: np.zeros(2)}) is Start.of({}) is Start.NO_TOKEN_HEAD


def test_help_marks_exactly_the_settings_that_can_be_chosen():
    names = set()
    for start in Start:
        for can_mask in (True, False):
            settings = recipe.for_text(PretrainingSettings(), TINY, start, 10**6)
            settings = recipe.for_training(
                settings, TINY, start, DataSummary(9, can_mask=can_mask), 1
            )
            names |= recipe.for_watching(settings, True, True).chosen
    assert names - {"objective"} == set(PretrainingSettings.CHOSEN)
