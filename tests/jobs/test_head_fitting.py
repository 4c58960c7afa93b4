"""A new classifier is fitted to the frozen encoder first, and then trained until it has learnt."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import sklearn.linear_model

import export_model
import modeling
import run_classifier
from pert_lib import api
from pert_lib.checkpoints import bundle, loading, mean_pooling, sentence_embedding, sources
from pert_lib.jobs.finetuning import head_fitting
from pert_lib.pooling import Pooling
from pert_lib.tasks.classification import probe
from pert_lib.tasks.heads import HEADS
from pert_lib.tasks.model import TaskModel
from tests import support
from tests.jobs.test_serving import INPUTS, export, saved

REFERENCE = sources.open_source(str(support.CHECKPOINT))


@pytest.mark.parametrize("link", [probe.softmax, probe.sigmoid, probe.identity])
def test_the_fit_is_that_of_scikit_learn(link, monkeypatch):
    monkeypatch.setattr(probe, "_PENALTIES", (2.0,))
    rng = np.random.default_rng(0)
    vectors = rng.normal(1, 0.5, (600, 5)).astype(np.float32)
    scores = (vectors - 1) @ rng.normal(size=(5, 3)) + rng.normal(size=(600, 3))
    weights, logistic = rng.uniform(0.5, 2, 600), sklearn.linear_model.LogisticRegression(C=0.5)
    if link is probe.softmax:
        targets = np.eye(3)[scores.argmax(1)]
        wanted = logistic.fit(vectors, scores.argmax(1), weights).predict_proba(vectors)
    elif link is probe.sigmoid:
        targets = scores[:, :1] > 0
        wanted = logistic.fit(vectors, targets[:, 0], weights).predict_proba(vectors)[:, 1:]
    else:
        targets = scores
        wanted = sklearn.linear_model.Ridge(2).fit(vectors, scores, weights).predict(vectors)
    rows = probe.Rows(vectors, targets.astype(np.float32), weights[:, None], np.arange(600))
    prior = targets.mean(0) if link is probe.identity else np.zeros(targets.shape[1])
    kernel, bias = probe.fit(rows, link, prior)
    np.testing.assert_allclose(link(vectors @ kernel.T + bias, targets)[1], wanted, atol=0.01)


def test_the_fit_learns_nothing_from_noise():
    rng = np.random.default_rng(0)
    vectors, targets = rng.normal(0, 0.5, (90, 200)), np.eye(3)[np.arange(90) % 3]
    rows = probe.Rows(vectors, targets, np.ones((90, 1)), np.arange(90))
    kernel, bias = probe.fit(rows, probe.softmax, np.zeros(3))
    assert probe.softmax(vectors @ kernel.T + bias, targets)[1].max() < 0.6


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_a_plain_bert_with_one_more_layer_gives_the_same_logits(family):
    config = dataclasses.replace(REFERENCE.config, family=family)
    model = support.with_large_weights(TaskModel(config, "classification", 3, pools_mean=True))
    arrays = {name: x.numpy() for name, x in modeling.named_variables(model).items()}
    plain_arrays, plain_config = mean_pooling.as_extra_layer(arrays, config)
    plain = TaskModel(plain_config, "classification", 3)
    loading.assign(dataclasses.replace(REFERENCE, arrays=plain_arrays), plain)
    np.testing.assert_allclose(plain.logits(INPUTS), model.logits(INPUTS), atol=2e-4)

    again, config_again = mean_pooling.without_extra_layer(plain_arrays, plain_config)
    assert config_again == config
    np.testing.assert_equal(again, arrays)


def test_an_export_is_read_back_beside_its_own_config_file(tmp_path):
    saved(tmp_path, "classification", pools_mean=True)
    folder = export(tmp_path, tmp_path / "tf1", format="tf1")
    again = api.load(folder, bert_config_file=str(folder / "bert_config.json"))
    assert again.classify("a cat") == api.load(tmp_path).classify("a cat")


def test_a_sentence_model_is_read_through_its_own_pooling():
    def pools_mean(modes, *flags):
        run = sentence_embedding.as_entry(Pooling(modes)) if modes else {}
        settings = support.task_settings(run_classifier, "--output_dir=out", *flags)
        source = dataclasses.replace(REFERENCE, run=run)
        return head_fitting.pools_mean(settings, HEADS["classification"], source, is_fitted=True)

    assert pools_mean(()) and pools_mean(("mean",)) and not pools_mean(("cls",))
    assert pools_mean(("cls",), "--pooling=mean") and not pools_mean((), "--pooling=cls")


def train(folder, **flags):
    support.write_table(folder / "train.csv", 200)
    support.write_table(folder / "dev.csv", 60, seed=1)
    given = {"init_checkpoint": support.CHECKPOINT, "data_dir": folder, "do_train": True}
    support.run(run_classifier, **given | flags, output_dir=folder / "model")
    return folder / "model"


def changed_weights(model):
    state = support.state(model)
    encoder = (x for x in REFERENCE.arrays if x.startswith(("bert/embeddings", "bert/encoder")))
    return {x for x in encoder if not np.array_equal(state[x], REFERENCE.arrays[x])}


@pytest.mark.slow
def test_a_frozen_encoder_gets_its_head_without_training(tmp_path, capsys):
    model = train(tmp_path, freeze_layers="all")
    assert support.results(model)["eval_accuracy"] > 0.9 and not changed_weights(model)
    flags = {"output_dir": model, "data_dir": tmp_path, "do_eval": True}
    assert "with --pooling=mean" in support.refusal(capsys, run_classifier, **flags, pooling="cls")
    assert "only 2 layers" in support.refusal(capsys, run_classifier, **flags, freeze_layers=3)


@pytest.mark.slow
def test_training_that_does_harm_leaves_the_frozen_model(tmp_path):
    model = train(tmp_path, learning_rate=1, num_train_steps=5, freeze_layers=1)
    results = support.results(model)
    assert results["global_step"] == 0 and results["eval_accuracy"] > 0.9
    assert {name.split("/")[2] for name in changed_weights(model)} == {"layer_1"}


@pytest.mark.slow
def test_a_run_ends_once_it_has_learnt_and_resumes_to_the_same_end(tmp_path, capsys):
    model = train(tmp_path, learning_rate=1e-3, eval_every_steps=25, keep_checkpoint_max=99)
    chosen, state = (
        json.loads((model / "pert_run.json").read_text())["chosen"],
        support.state(model),
    )
    assert chosen["target_loss"] == pytest.approx(0.01 * np.log(2), 0.02)
    assert state["global_step"] == 2 * state["pert/learnt_at"] < chosen["num_train_steps"]
    assert f"the run ends at step {state['global_step']}." in capsys.readouterr().err
    support.run(export_model, init_checkpoint=model, export_dir=tmp_path / "hub")
    assert f"`at most {chosen['num_train_steps']}`" in (tmp_path / "hub/README.md").read_text()

    resumed = shutil.copytree(model, tmp_path / "resumed")
    for step in bundle.steps_in(str(resumed))[1:]:
        bundle.remove(bundle.prefix_for(str(resumed), step))
    support.run(run_classifier, data_dir=tmp_path, output_dir=resumed, do_train=True)
    support.assert_same_state(model, resumed)
