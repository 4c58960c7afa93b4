"""What is chosen for pre-training where the flags are silent. Nothing is trained here."""

import dataclasses
import itertools

import numpy as np
import pytest

from pert_lib import cli, fields
from pert_lib.checkpoints import model_config
from pert_lib.jobs.pretraining import recipe
from pert_lib.jobs.pretraining.recipe import DataSummary, Start
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.training import precision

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


def test_from_random_weights_the_best_start_needs_no_token_loss():
    ours = chosen(start=Start.RANDOM)
    assert ours.local_attention_init and ours.cooccurrence_init and not ours.sinusoidal_init
    assert (ours.vocab_warmup_steps, ours.decay_proportion) == (0, 0.4)
    assert (ours.initial_selection_rate, ours.optimizer) == (0.3, "adam")


def test_the_small_budget_is_the_recipe_with_the_simpler_start():
    simpler = "--sinusoidal_init", "--decay_proportion=1", "--initial_selection_rate=0.15"
    ours = fields.flag_values(chosen("--num_train_steps=8000", *simpler, start=Start.RANDOM))
    preset = fields.flag_values(chosen("--preset=small_budget", start=Start.RANDOM))
    assert ours == preset | {"initial_selection_rate": 0.15}
    assert preset == fields.flag_values(parsed("--preset=small_budget"))


def test_a_model_with_narrow_embeddings_gets_the_simpler_start_and_the_token_loss():
    ours = chosen(config=dataclasses.replace(BASE, embedding_size=128), start=Start.RANDOM)
    assert ours.sinusoidal_init and ours.vocab_warmup_steps and not ours.local_attention_init


def test_a_larger_batch_raises_a_new_models_rate_to_at_most_twice():
    batches = [f"--train_batch_size={rows}" for rows in (8, 64, 640, 6400)]
    rates = [chosen(batch, start=Start.RANDOM).learning_rate for batch in batches]
    assert rates == [1.5e-3, 1.5e-3, 3e-3, 3e-3]
    assert {chosen(batch).learning_rate for batch in batches} == {1e-3}


def test_muon_is_chosen_where_each_replicas_batch_dwarfs_its_cost():
    found = [chosen("--train_batch_size=512", start=Start.RANDOM, replicas=n) for n in (1, 8)]
    assert [x.optimizer for x in found] == ["muon", "adam"]
    assert chosen("--train_batch_size=512").optimizer == "adam"


def test_a_users_own_selection_is_kept():
    other_rate = dataclasses.replace(RECORDS, selection_rate=0.2)
    assert chosen(start=Start.RANDOM, data=other_rate).initial_selection_rate is None
    assert chosen("--max_predictions_per_seq=4", start=Start.RANDOM).initial_selection_rate is None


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
    names, data = set(), DataSummary(9, can_permute=True)
    for start, can_mask in itertools.product(Start, (True, False)):
        for config in (TINY, dataclasses.replace(TINY, embedding_size=64)):
            settings = recipe.for_text(PretrainingSettings(), config, start, 10**6)
            summary = dataclasses.replace(data, can_mask=can_mask)
            settings = recipe.for_training(settings, config, start, summary, 1)
            names |= precision.chosen(recipe.for_watching(settings, True, True), True, BASE).chosen
    assert names - {"objective"} == set(PretrainingSettings.CHOSEN)
