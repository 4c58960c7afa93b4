"""A small file is scored by cross-validation, and its model is trained on all the rows."""

import collections
import csv
import json
import random

import pytest

import run_classifier
import run_ner
from pert_lib.checkpoints import bundle
from pert_lib.jobs.finetuning import cross_validation
from pert_lib.jobs.finetuning.splits import read_splits
from pert_lib.jobs.finetuning.splits.history import History
from pert_lib.messages import UserError
from pert_lib.tasks.classification.task import Classification
from tests import support
from tests.jobs.test_finetuning_defaults import parsed, rare_label, write_rows


def splits_of(path, *flags, history=None):
    return read_splits(Classification(), parsed(f"--train_file={path}", *flags), history)


@pytest.mark.parametrize(
    ("rows", "flag", "folds"),
    [(300, "--do_train", 5), (900, "--do_train", 3), (1000, "--do_train", 0), (60, "--do_eval", 5),
     (1000, "--num_folds=4", 4), (300, "--num_folds=0", 0), (300, "--eval_fraction=0.1", 0),
     (300, "--best_metric=loss", 0), (300, "--recipe=bert", 0)],
)  # fmt: skip
def test_folds_are_chosen_for_a_small_file_unless_a_flag_needs_a_dev_set(
    rows, flag, folds, tmp_path
):
    support.write_table(path := tmp_path / "all.csv", rows)
    splits = splits_of(path, flag)
    assert (splits.folds.saved["count"] if splits.folds else 0) == folds
    assert not folds or len(splits.training) == len(splits.scored["dev"]) == rows


def test_each_fold_has_its_share_of_a_rare_class_and_no_row_is_kept_for_thresholds(tmp_path):
    splits = splits_of(write_rows(tmp_path / "all.csv", 500, rare_label))
    rare = [Classification().key_of(x) for x in splits.training if x.label == "yes"]
    counts = collections.Counter(splits.folds.by_key[key] for key in rare)
    assert len(counts) == 5 and max(counts.values()) - min(counts.values()) <= 1
    assert len(splits.training) == 500 and splits.tuning is splits.scored["dev"]


def test_a_model_that_has_seen_a_row_is_not_cross_validated_on_it(tmp_path):
    support.write_table(path := tmp_path / "all.csv", 200)
    history = History(trained_texts=frozenset(list(splits_of(path).trained_texts)[:1]))
    assert not splits_of(path, history=history).folds
    with pytest.raises(UserError, match="may have been trained on these texts"):
        splits_of(path, "--num_folds=3", history=history)


@pytest.mark.parametrize("flag", ["--eval_file=dev.csv", "--eval_fraction=0.2", "--num_folds=1"])
def test_flags_that_contradict_folds_are_refused(flag, capsys):
    given = ("--num_folds=3", flag, "--output_dir=out", "--do_train")
    assert "--num_folds" in support.refusal(capsys, run_classifier, *given)


def flags_for(folder, path, **flags):
    given = {"init_checkpoint": support.CHECKPOINT, "train_file": path, "do_train": True}
    return given | {"output_dir": folder, "num_folds": 2} | flags


@pytest.mark.slow
def test_no_row_is_scored_by_a_model_that_saw_it_and_a_killed_run_resumes(tmp_path, monkeypatch):
    rng = random.Random(0)  # The labels are noise, which can only be learnt by heart.
    texts = [" ".join(rng.choices(support.WORDS, k=8)) for _ in range(60)]
    with (path := tmp_path / "noise.csv").open("w") as file:
        csv.writer(file).writerows([("text", "label"), *((x, rng.choice("abc")) for x in texts)])
    flags = flags_for(model := tmp_path / "model", path, learning_rate=3e-3, num_train_steps=60)
    learn, folds = cross_validation._Learner.learn, []

    def learn_once(self, fold):
        folds.append(fold)
        if folds == [0, 1]:
            raise SystemExit(137)
        return learn(self, fold)

    monkeypatch.setattr(cross_validation._Learner, "learn", learn_once)
    with pytest.raises(SystemExit):
        support.run(run_classifier, **flags)
    support.run(run_classifier, **flags)
    assert folds == [0, 1, 1] and support.results(model)["eval_accuracy"] < 0.5

    later = {"init_checkpoint": model, "do_eval": True}
    support.run(run_classifier, **later, train_file=path, output_dir=tmp_path / "again")
    assert support.results(tmp_path / "again") == support.results(model)
    support.run(run_classifier, **later, eval_file=path, output_dir=tmp_path / "seen")
    assert support.results(tmp_path / "seen")["eval_accuracy"] > 0.7


@pytest.mark.slow
def test_the_encoder_stays_frozen_where_the_folds_show_that_training_harms(tmp_path, monkeypatch):
    monkeypatch.setattr("pert_lib.jobs.finetuning.recipe._TINY_RATE", 10)
    support.write_table(path := tmp_path / "all.csv", 100)
    support.run(run_classifier, **flags_for(model := tmp_path / "model", path))
    assert support.results(model)["eval_accuracy"] > 0.7 and bundle.steps_in(str(model)) == [1]
    assert json.loads((model / "pert_run.json").read_text())["chosen"]["learning_rate"] == 0
    replayed = support.task_settings(run_classifier, f"--flagfile={model}/flags.txt")
    assert read_splits(Classification(), replayed).folds.saved["count"] == 2


@pytest.mark.slow
def test_each_sentence_gets_its_own_tags_back_from_its_fold(tmp_path):
    path = support.write_tagged(tmp_path / "all.txt", 120)
    support.run(
        run_ner, **flags_for(tmp_path / "model", path, learning_rate=3e-3, num_train_steps=40)
    )
    assert support.results(tmp_path / "model")["eval_f1"] > 0.8
