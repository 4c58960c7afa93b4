"""A user's own table, from one file to joined predictions."""

import csv
import json
import random

import numpy as np
import pytest
import scipy.special

import run_classifier
from pert_lib.checkpoints import sources
from pert_lib.tasks import saved_head
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.model import TaskModel
from pert_lib.training import batching
from pert_lib.training.run_folder.results import read_history
from tests import support

LOSSES = {
    "classification": lambda x, y: -scipy.special.log_softmax(x, 1)[np.arange(len(y)), y],
    "multi_label": lambda x, y: (
        -np.log(np.where(y, scipy.special.expit(x), scipy.special.expit(-x)))
    ),
    "regression": lambda x, y: (x - y) ** 2,
}


@pytest.mark.parametrize("head", LOSSES)
def test_the_loss_is_the_weighted_mean_over_the_real_examples(head):
    source, rng = sources.open_source(str(support.CHECKPOINT)), np.random.default_rng(0)
    targets = {
        "classification": rng.integers(3, size=5),
        "multi_label": rng.integers(2, size=(5, 3)),
        "regression": np.append(rng.normal(size=(4, 3)), [[-1, -1, -1]], 0),
    }[head]
    weights = rng.random(targets.shape)
    features = Features(Setup(source.vocabulary, 16))
    for target, weight in zip(targets, weights, strict=True):
        features.add(rng.integers(5, 90, 4), None, targets=target, target_weights=weight)
    model = support.with_large_weights(TaskModel(source.config, head, 3))
    (batch,) = batching.batches(
        features, batching.plan_prediction(features, 1, 4, True)
    ).as_numpy_iterator()
    assert len(batch["targets"]) > 5
    wanted = np.average(LOSSES[head](np.array(model.logits(batch))[:5], targets), weights=weights)
    assert model.means(model.measure(batch, None, ()), ["loss"])["loss"] == pytest.approx(
        wanted, 1e-5
    )


def write_animals(path, label_of):
    rng, rows = random.Random(0), [("id", "Blurb", "Verdict")]
    for number in range(300):
        animals = [name for name in ("cat", "ox") if rng.random() < 0.5]
        words = rng.choices(support.WORDS[:9], k=rng.randint(3, 6)) + animals
        rows.append((f"n{number}", " ".join(words), label_of(animals)))
    with path.open("w") as file:
        csv.writer(file, delimiter=";").writerows(rows)


def training(folder, **changes):
    flags = {"train_file": folder / "all.csv", "text_column": "Blurb", "label_column": "Verdict"}
    flags["num_folds"] = 0
    flags |= {"init_checkpoint": support.CHECKPOINT, "output_dir": folder / "model"}
    flags |= {"bert_config_file": support.config_with(folder, num_hidden_layers=1)}
    flags |= {"learning_rate": 3e-3, "num_train_steps": 200, "adam_bias_correction": True}
    return flags | {"do_train": True, "do_eval": True, "max_seq_length": 16} | changes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "label_of", "metric"),
    [
        ("multi_label", ",".join, "eval_micro_f1"),
        ("regression", lambda x: len(x) - 1 + random.Random(len(x)).random() / 9, "eval_pearson"),
    ],
)
def test_one_file_is_learned_scored_and_joined(head, label_of, metric, tmp_path, capsys):
    write_animals(path := tmp_path / "all.csv", label_of)
    stated = {"problem_type": head} if head == "regression" else {"class_weights": "balanced"}
    support.run(run_classifier, **training(tmp_path, **stated))
    results, model = support.results(tmp_path / "model"), tmp_path / "model"
    assert results[metric] > 0.95 and saved_head.name_in(sources.open_source(str(model))) == head

    # The model knows its problem, its columns, and the rows that it has not seen.
    flags = {"init_checkpoint": model, "output_dir": tmp_path / "out", "train_file": path}
    support.run(run_classifier, **flags, do_eval=True, do_predict=True, predict_file=path)
    assert support.results(tmp_path / "out") == results
    with (tmp_path / "out/test_predictions.csv").open() as file:
        rows = list(csv.DictReader(file, delimiter=";"))
    assert [row["id"] for row in rows] == [f"n{number}" for number in range(300)]
    if head == "regression":
        assert np.mean([abs(float(x["predicted_score"]) - float(x["Verdict"])) for x in rows]) < 0.2
    else:
        assert np.mean([row["predicted_labels"] == row["Verdict"] for row in rows]) > 0.95

    path.write_text(path.read_text().replace(" the ", " of "))
    assert "not the one" in support.refusal(capsys, run_classifier, **flags, do_eval=True)
    flags |= {"predict_file": tmp_path / "out/test_predictions.csv", "do_predict": True}
    assert "would overwrite" in support.refusal(capsys, run_classifier, **flags)


@pytest.mark.slow
def test_early_stopping_counts_across_a_resume_and_keeps_the_lowest_loss(tmp_path, capsys):
    write_animals(tmp_path / "all.csv", lambda animals: "cat" in animals)
    write_animals(tmp_path / "dev.csv", lambda animals: "cat" not in animals)  # Learning hurts.
    flags = training(tmp_path, eval_file=tmp_path / "dev.csv", eval_every_steps=20)
    flags |= {"early_stopping_patience": 1, "max_eval_examples": 40}
    model = tmp_path / "model"
    message = support.refusal(capsys, run_classifier, **flags, best_metric="auc")
    assert "one of accuracy, macro_f1, roc_auc" in message and not model.exists()

    support.run(run_classifier, **flags, best_metric="eval_loss")
    first = len(read_history(str(model)))
    support.run(run_classifier, **flags | {"early_stopping_patience": 2})
    losses = [entry["eval_loss"] for entry in read_history(str(model))]
    assert first + 1 == len(losses) == np.argmin(losses) + 3 < 10
    assert support.results(model)["eval_loss"] == min(losses)
    assert json.loads((model / "pert_run.json").read_text())["best_metric"] == "loss"
    assert "another metric" in support.refusal(
        capsys, run_classifier, **flags, best_metric="accuracy"
    )
