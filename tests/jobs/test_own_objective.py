"""A researcher's changes to the objective: by flags, and by the manual's two files."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest
import tensorflow as tf

import create_pretraining_data
import permutation
import run_classifier
import run_pretraining
from pert_lib import api
from pert_lib.arrays.hosts import Host
from pert_lib.data.examples.permuter import Permuter
from pert_lib.data.records import stream
from pert_lib.jobs.pretraining import preparation, repermuting
from pert_lib.settings.pretraining import PretrainingSettings
from tests import support
from tests.data.examples.test_permutation import SLOTS, make_rows
from tests.support import refusal, run

MANUAL = (support.ROOT / "docs/objectives.md").read_text()
FILES = dict(re.findall(r"```python\n# (\S+\.py)\n(.*?)```", MANUAL, re.DOTALL))
RULE, OBJECTIVE = "my_rule.py:reverse", "my_objective.py:SpotTheMoves"
SEED = np.array([5, 0])


@pytest.fixture(autouse=True)
def _manuals_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)


def record_flags(corpus, **changes):
    flags = {"input_file": corpus, "output_file": "records", "vocab_file": support.VOCAB}
    return flags | {"max_seq_length": 64, "dupe_factor": 5, "num_workers": 1} | changes


def share_unmoved(rows):
    return np.average(rows["perlm_labels"] == rows["perlm_positions"], None, rows["perlm_weights"])


def first_batch(**flags):
    """As training would get it."""
    values = support.pretraining_flags("records", "out", **flags)
    job = preparation.prepare(PretrainingSettings.of(values))
    records, settings = job.inputs.training, job.settings
    permuter = repermuting.permuter_for(settings, records) if settings.dynamic_permutation else None
    return next(stream.training_batches(records, 200, 0, permuter=permuter).as_numpy_iterator())


@pytest.mark.parametrize("shares", [(1.0,), (0.0, 0.5, 0.5), (0.2, 0.0, 0.2, 0.2, 0.2, 0.2)])
@pytest.mark.parametrize("stay_put_prob", [0, 0.5])
def test_the_selection_has_the_shares_that_were_asked_for(shares, stay_put_prob):
    _, rows = make_rows()
    options = permutation.Options(ngram_shares=shares, stay_put_prob=stay_put_prob)
    permuted, selection, stays_put = permutation.permute(rows, SLOTS, options, SEED)
    sizes = np.bincount(selection.ngram_words.ravel())[1:]
    assert sizes / sizes.sum() == pytest.approx(shares, abs=0.03)
    assert stays_put.sum() / selection.used.sum() == pytest.approx(stay_put_prob, abs=0.01)
    np.testing.assert_array_equal(support.unpermuted(permuted), rows["input_ids"])


def test_records_follow_the_flags_and_so_does_permuting_them_afresh(corpus, capsys):
    run(create_pretraining_data, **record_flags(corpus, stay_put_prob=1, ngram_shares="0,7"))
    assert "N-grams of 1 / 2 words: 0.0% / 100.0%." in capsys.readouterr().err
    assert share_unmoved(support.read_records("records")) == 1
    assert share_unmoved(first_batch(dynamic_permutation=True)) == 1
    assert share_unmoved(first_batch(stay_put_prob=0)) < 0.4  # The flag turns that on.

    flags = support.pretraining_flags("records", "out", dynamic_permutation=False)
    message = refusal(capsys, run_pretraining, **flags, stay_put_prob=0)
    assert "--stay_put_prob is 0.0, but the records were made with 1.0" in message


@pytest.mark.slow
@pytest.mark.parametrize("flags", [{"stay_put_prob": 1}, {"permutation_rule": "still.py:rule"}])
def test_records_are_scored_under_the_permutation_that_is_asked_for(
    flags, records, plain, tmp_path
):
    (tmp_path / "still.py").write_text("def rule(row, rng):\n    return {1: 1}\n")
    scored = {"input_file": records, "init_checkpoint": plain, "output_dir": "out", "do_eval": True}
    run(run_pretraining, **scored, **flags)
    assert support.results(plain)["perlm_identity_baseline"] < 0.9
    assert support.results("out")["perlm_identity_baseline"] == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"ngram_shares": "a,b"}, "--ngram_shares=a,b must be 1 to 8 numbers"),
        ({"ngram_shares": "0,0"}, "not all 0"),
        ({"ngram_shares": "2,-1"}, "none below 0"),
        ({"ngram_shares": "1", "objective": "mlm"}, "has no effect on mlm"),
        ({"stay_put_prob": 0.2, "objective": "mlm_no_nsp"}, "needs --objective=perlm"),
        ({"stay_put_prob": 0.2, "permutation_rule": RULE}, "--stay_put_prob would have no effect"),
        ({"permutation_rule": "my_rule.py:other"}, "my_rule.py defines no other. It has: reverse."),
        ({"permutation_rule": "no_such.py:reverse"}, "no_such.py"),
        ({"permutation_rule": OBJECTIVE}, "must name a function"),
    ],
)
def test_a_wrong_flag_is_refused(flags, message, corpus, capsys):
    assert message in refusal(capsys, create_pretraining_data, **record_flags(corpus, **flags))


@pytest.mark.parametrize(
    ("moves", "message"),
    [
        ("None", "must return a dict"),
        ("{}", "returned no position to predict"),
        ("row.ngram", "raised AttributeError at bad.py, line 2"),
        ("(", "SyntaxError ('(' was never closed (bad.py, line 2)"),
        ("{1.0: 1.0}", "whole numbers"),
        ("{1: 2}", "would lose a token"),
        ("{0: 1, 1: 0}", "moves position 0, which holds no text"),
        ("{x: x for x in row.is_text.nonzero()[0]}", "Raise --max_predictions_per_seq"),
    ],
)
def test_a_rule_that_would_give_wrong_labels_is_refused(moves, message, corpus, tmp_path, capsys):
    (tmp_path / "bad.py").write_text(f"def rule(row, rng):\n    return {moves}\n")
    flags = record_flags(corpus, permutation_rule="bad.py:rule")
    assert message in refusal(capsys, create_pretraining_data, **flags)


def test_a_rule_that_fails_during_training_is_named_with_its_line(records, tmp_path, capsys):
    (tmp_path / "bad.py").write_text("def rule(row, rng):\n    return row.ngrams[99]\n")
    flags = support.pretraining_flags(records, "out", permutation_rule="bad.py:rule")
    assert "raised IndexError at bad.py, line 2" in refusal(capsys, run_pretraining, **flags)


def test_the_manuals_rule_reverses_each_ngram():
    _, rows = make_rows(pack=True)
    _, papers, _ = Permuter()(rows, SLOTS, SEED)
    permuted, _, _ = Permuter(rule=RULE)(rows, SLOTS, SEED)
    wanted = rows["input_ids"].copy()
    for ids, positions, used, ngrams in zip(wanted, *papers[:3], strict=True):
        for number in set(ngrams[used]):
            places = positions[used & (ngrams == number)]
            ids[places] = ids[places[::-1]]
    np.testing.assert_array_equal(permuted["input_ids"], wanted)
    np.testing.assert_array_equal(support.unpermuted(permuted), rows["input_ids"])


def test_a_random_rule_gives_the_same_rows_in_a_dataset_and_on_each_host(tmp_path):
    (tmp_path / "dice.py").write_text(
        "def rule(row, rng):\n"
        "    return {a: b for x in row.ngrams for a, b in zip(x, rng.permutation(x))}\n"
    )
    permuter = Permuter(rule="dice.py:rule")
    rows = {name: x[:40] for name, x in make_rows()[1].items()}
    whole = permuter(rows, SLOTS, SEED)[0]
    half = tf.data.Dataset.from_tensors(({name: x[20:] for name, x in rows.items()}, SEED))
    (found,) = half.map(lambda rows, seed: permuter(rows, SLOTS, seed, Host(1, 2))[0])
    assert 0.3 < share_unmoved(whole) < 0.7
    for name, values in whole.items():
        np.testing.assert_array_equal(found[name], values[20:])


def test_records_of_a_rule_are_never_permuted_afresh_without_it(corpus, capsys):
    run(create_pretraining_data, **record_flags(corpus, permutation_rule=RULE, dupe_factor=1))
    made = {tuple(row) for row in support.read_records("records")["input_ids"]}
    assert {tuple(row) for row in first_batch(num_train_steps=1000)["input_ids"]} <= made
    flags = support.pretraining_flags("records", "out", dynamic_permutation=True)
    assert "made with a --permutation_rule" in refusal(capsys, run_pretraining, **flags)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("objectives.PerLM", "objectives.MaskedLM", "must be a subclass of objectives.PerLM"),
        ('("spotting_accuracy",)', "()", "computes spotting_accuracy"),
        ('("spotting_accuracy",)', '("spotting_accuracy", "f1")', "must both give f1"),
        ('("spotting_accuracy",)', '("perlm_loss",)', "a name that is not taken"),
        ("self.shifts(batch)", 'batch["masked_lm_ids"]', "KeyError at my_objective.py, line 16"),
        ('self.extra_head("spotter", ', "(", "with self.extra_head"),
        ("self.spotter(states), has_moved", "self.spotter(states)[:, 0], has_moved[:, 0]", "shape"),
    ],
)
def test_a_slip_in_an_objective_is_refused(old, new, message, records, tmp_path, capsys):
    (tmp_path / "my_objective.py").write_text(FILES["my_objective.py"].replace(old, new))
    flags = support.pretraining_flags(records, "out", objective_class=OBJECTIVE)
    assert message in refusal(capsys, run_pretraining, **flags)


@pytest.mark.slow
def test_the_manuals_command_trains_evaluates_resumes_and_gives_a_model(tmp_path, capsys):
    (tmp_path / "corpus.txt").write_text(support.as_text(support.documents(300)))
    (command,) = re.findall(r"python run_pretraining.py ([^`]*SpotTheMoves[^`]*)```", MANUAL)
    arguments = shlex.split(command.replace("\\\n", ""))
    brief = {"init_checkpoint": support.CHECKPOINT, "num_train_steps": 30, "learning_rate": 3e-3}
    brief |= {"num_workers": 1, "eval_every_steps": 15}
    run(run_pretraining, *arguments, **brief, output_dir="whole")
    scores = support.results("whole")
    first, last = map(json.loads, (tmp_path / "whole/eval_history.jsonl").read_text().splitlines())
    assert last["spotting_loss"] < first["spotting_loss"] < np.log(2)
    assert scores["spotting_accuracy"] > 0.8
    parts = 0.3 * scores["perlm_loss"] + scores["masked_lm_loss"] + 0.5 * scores["spotting_loss"]
    assert scores["loss"] == pytest.approx(parts)

    shutil.copytree("whole", "resumed")
    for path in (tmp_path / "resumed").glob("model.ckpt-30.*"):
        path.unlink()
    without = [x for x in arguments if not x.startswith("--objective_class")]
    message = refusal(capsys, run_pretraining, *without, **brief, output_dir="resumed")
    assert f"trained with --objective_class={OBJECTIVE}" in message
    message = refusal(
        capsys, run_pretraining, *without, **brief, output_dir="resumed", objective_class=""
    )
    assert "began with another --objective_class" in message
    run(run_pretraining, *arguments, **brief, output_dir="resumed")
    assert "Resuming resumed at step 15 of 30" in capsys.readouterr().err
    support.assert_same_state("whole", "resumed")

    run(run_pretraining, *arguments, **brief, output_dir="resumed", do_train=False, do_eval=True)
    assert support.results("resumed") == scores
    (tmp_path / "my_rule.py").write_text(FILES["my_rule.py"] + "# Edited.\n")
    message = refusal(capsys, run_pretraining, *arguments, **brief, output_dir="resumed")
    assert "the rule's file has changed" in message

    if not support.ON_JAX:
        support.write_table(tmp_path / "train.csv", 20)
        flags = {"train_file": "train.csv", "do_train": True, "num_train_steps": 1}
        run(run_classifier, **flags, init_checkpoint="whole", output_dir="tuned")
        assert "Warning" not in capsys.readouterr().err
        api.load("whole").export("exported")
        assert "my_objective.py" not in (tmp_path / "exported/README.md").read_text()
        np.testing.assert_array_equal(
            api.load("exported").embed("ox"), api.load("whole").embed("ox")
        )
