"""What fine-tuning does with only its required flags."""

import csv
import json
import random
import shutil

import numpy as np
import pytest
import sklearn.metrics

import run_classifier
import run_squad
import run_wor
from pert_config import BertConfig
from pert_lib import api, configs
from pert_lib.checkpoints import bundle, sources
from pert_lib.jobs.finetuning import baseline_check, recipe
from pert_lib.jobs.finetuning.splits import read_splits
from pert_lib.messages import UserError
from pert_lib.tasks.classification import thresholds
from pert_lib.tasks.classification.task import Classification
from pert_lib.tasks.heads import HEADS
from pert_lib.tasks.questions.options import SpanOptions
from pert_lib.tasks.questions.task import ReadingComprehension
from pert_lib.tasks.task import FOR_SPARSE_TARGETS, TrainingDefaults
from tests import support
from tests.jobs.test_serving import export
from tests.tasks.test_problems import judged

TINY = BertConfig(100, hidden_size=128, num_hidden_layers=2, num_attention_heads=2)
BASE = BertConfig(100)


def parsed(*arguments, script=run_classifier, run=None):
    flags = support.task_settings(script, "--output_dir=out", "--do_train", *arguments)
    return recipe.settled(flags, run or {}, is_resumed=run is not None)


def chosen(*arguments, config=TINY, defaults=None, rows=2000, length=64, replicas=1):
    return recipe.for_training(
        parsed(*arguments), config, defaults or TrainingDefaults(), rows, length, replicas
    )


def test_berts_commands_presets_and_earlier_runs_keep_berts_defaults():
    assert parsed().recipe == parsed(script=run_squad).recipe == "chosen"
    assert parsed("--task_name=cola", "--recipe=chosen").recipe == "chosen"
    kept = [parsed("--task_name=cola"), parsed("--processor=a.py:A"), parsed(run={"job": "x"})]
    kept.append(parsed("--vocab_file=v", "--bert_config_file=c", script=run_squad))
    for name in configs.names(".flags"):
        if (script := configs.script_of(name)[:-3]) in ("run_ner", "run_squad", "run_wor"):
            kept.append(parsed(f"--preset={name}", script=__import__(script)))
    assert len(kept) > 10 and {flags.recipe for flags in kept} == {"bert"}


def test_the_recipe_follows_the_model_the_task_and_the_size_of_the_file():
    assert (
        chosen().learning_rate == 4e-4 and chosen(defaults=FOR_SPARSE_TARGETS).learning_rate == 1e-3
    )
    assert chosen(config=BASE).learning_rate == 4e-5 and chosen().adam_bias_correction
    assert [chosen(rows=x).num_train_steps for x in (160, 2000, 64000)] == [100, 300, 6000]
    assert chosen(config=BASE, length=500).gradient_accumulation_steps == 4
    small = [chosen(config=BASE, rows=x) for x in (900, 2000, 4000)]
    assert [(x.train_batch_size, x.num_train_steps) for x in small] == [
        (8, 490),
        (16, 375),
        (32, 375),
    ]
    assert chosen("--train_batch_size=128").num_train_steps == 300
    assert chosen(replicas=3).train_batch_size == 33
    sizes = ([20] * 99 + [900], [300] * 99, [900] * 99)
    assert [recipe.length_for(x, TINY) for x in sizes] == [128, 320, 512]


def test_a_flag_is_obeyed_even_at_berts_default():
    flags = chosen("--learning_rate=5e-5", "--num_train_epochs=3", rows=320)
    assert (flags.learning_rate, flags.steps_for(320)) == (5e-5, 30)
    assert not flags.adam_bias_correction
    assert not recipe.for_watching(parsed("--nokeep_best_checkpoint"), 100).eval_every_steps


def test_a_resumed_run_keeps_its_recipe_unless_a_flag_is_given():
    run = {"chosen": recipe.to_save(chosen("--learning_rate=0.02"))}
    assert (parsed(run=run).learning_rate, parsed(run=run).steps_for(2000)) == (0.02, 300)
    assert parsed("--num_train_epochs=8", run=run).steps_for(2000) == 500


def test_a_new_head_starts_at_the_shares_of_the_labels():
    def start(head, targets, trained=()):
        targets = np.array(targets)
        return HEADS[head].start(dict(trained), 2, targets, np.ones(targets.shape))

    bias = start("classification", [0] * 900 + [1] * 100)["output_bias"]
    assert np.exp(bias[1] - bias[0]) == pytest.approx(1 / 9, 0.01)
    bias = start("multi_label", [[1, 0]] * 900 + [[1, 1]] * 100)["output_bias"]
    assert 1 / (1 + np.exp(-bias)) == pytest.approx([1, 0.1], 0.01)
    head = {"output_weights": np.ones((1, 4)), "output_bias": np.zeros(1)}
    assert not start("classification", [0, 1], head) and not start("regression", [[0], [4]], head)
    assert start("regression", [[1e-4], [3e-4]], head)["output_bias"] == pytest.approx(2e-4)


def test_ranking_scores_are_those_of_the_rare_class():
    rng = np.random.default_rng(0)
    right, rare = rng.random(200) < 0.1, rng.random(200).astype(np.float32)
    labels = np.where(right, "fraud", "honest").tolist()
    scores, _ = judged("single_label", labels, np.c_[rare, 1 - rare], ["fraud", "honest"])
    assert scores["roc_auc"] == pytest.approx(sklearn.metrics.roc_auc_score(right, rare))
    wanted = sklearn.metrics.average_precision_score(right, rare)
    assert scores["average_precision"] == pytest.approx(wanted)


def test_thresholds_are_given_for_all_labels_or_by_name():
    def merged(given, exclusive=False):
        return thresholds.by_label(thresholds.parse(given), {"a": 0.1}, "ab", exclusive)

    assert merged("0.3") == merged(0.3) == {"a": 0.3, "b": 0.3}
    assert merged("b = 0.3") == merged({"b": 0.3}) == {"a": 0.1, "b": 0.3}
    assert merged("b=0.25", exclusive=True) == {"a": 0.75, "b": 0.25}
    for given, message in (("c=0.3", "not one of"), ("30", "between 0"), ("x", "between 0")):
        with pytest.raises(UserError, match=message):
            merged(given)
    with pytest.raises(UserError, match="Name the class"):
        merged("0.3", exclusive=True)


def write_rows(path, count, label_of):
    rng = random.Random(0)
    with path.open("w") as file:
        csv.writer(file).writerow(["text", "label"])
        for _ in range(count):
            words = rng.choices(support.WORDS[:9], k=rng.randint(5, 9))
            words.append(rng.choice(["cat", "ox", "ox", "ox", "bed", "bed", "bed", "bed"]))
            csv.writer(file).writerow([" ".join(words), label_of(words[-1], rng)])
    return path


def rare_label(word, rng):
    """No word makes "yes" the likelier answer."""
    return "yes" if word == "cat" and rng.random() < 0.35 else "no"


def test_the_rows_that_choose_thresholds_neither_train_nor_score(tmp_path):
    path = write_rows(tmp_path / "all.csv", 1000, rare_label)
    splits = read_splits(Classification(), parsed(f"--train_file={path}"))
    parts = splits.training, splits.tuning, splits.scored["dev"]
    assert list(map(len, parts)) == pytest.approx([810, 90, 100], abs=3)
    assert sum(len({x.text_a for x in part}) for part in parts) == len({*path.open()}) - 1


def test_one_mistyped_label_is_no_rare_class(tmp_path):
    support.write_table(path := tmp_path / "all.csv", 400)
    path.write_text(path.read_text() + "a cat,hoem\n")
    assert not read_splits(task := Classification(), parsed(f"--train_file={path}")).tuning
    assert task.headline_metric == "accuracy"


def test_the_questions_about_one_context_stay_on_one_side(tmp_path):
    records = (
        {"id": str(n), "question": "?", "context": f"ox {n // 3}", "answers": "ox"}
        for n in range(120)
    )
    (path := tmp_path / "all.jsonl").write_text("\n".join(map(json.dumps, records)))
    task = ReadingComprehension(SpanOptions(), ())
    assert (
        len(read_splits(task, parsed(f"--train_file={path}", script=run_squad)).folds.by_key) == 40
    )
    splits = read_splits(task, parsed(f"--train_file={path}", "--num_folds=0", script=run_squad))
    assert (len(splits.training), len(dev := splits.scored["dev"])) == (108, 12)
    assert not {x.context for x in splits.training} & {x.context for x in dev}


def test_a_small_file_or_do_eval_false_trains_on_every_row(tmp_path):
    for count, extra in ((60, []), (400, ["--nodo_eval"])):
        support.write_table(path := tmp_path / "all.csv", count)
        splits = read_splits(Classification(), parsed(f"--train_file={path}", *extra))
        assert len(splits.training) == count and not splits.scored


def test_a_corrector_copies_a_small_text(tmp_path):
    (path := tmp_path / "text.txt").write_text("".join(f"A {'o' * n}x.\n" for n in range(200)))
    flags = parsed(f"--train_file={path}", "--eval_fraction=0.2", script=run_wor)
    (task := flags.make_task()).choose_defaults()
    splits = read_splits(task, flags)
    assert len(splits.scored["dev"]) == 40
    assert len(splits.training) == 10 * (160 - len(splits.tuning))


@pytest.mark.parametrize(
    ("metric", "own", "rule", "is_no_better"),
    [("accuracy", 0.51, 0.5, True), ("accuracy", 0.6, 0.5, False), ("f1", 0.01, 0, True),
     ("mae", 99, 100, True), ("mae", 50, 100, False)],
)  # fmt: skip
def test_a_model_must_close_some_of_the_gap(metric, own, rule, is_no_better):
    assert baseline_check.is_no_better({metric: own}, {metric: rule}, metric, 1000) == is_no_better
    assert baseline_check.is_no_better({"accuracy": 0.6}, {"accuracy": 0.5}, "accuracy", 10)


def train(folder, path, **flags):
    flags = {"learning_rate": 3e-3, "adam_bias_correction": True, "num_train_steps": 150} | flags
    given = {"init_checkpoint": support.CHECKPOINT, "train_file": path, "do_train": True}
    support.run(run_classifier, **given | flags, output_dir=folder, num_folds=0)
    return folder


@pytest.mark.slow
def test_prices_come_back_in_their_units_from_checkpoints_and_exports(tmp_path):
    prices = {"cat": 481_740, "ox": 250_000, "bed": 1077}
    path = write_rows(tmp_path / "all.csv", 400, lambda word, rng: prices[word] + rng.random())
    model = train(tmp_path / "model", path, keep_checkpoint_max=9)
    assert support.results(model)["eval_mae"] < 20_000
    assert sources.open_source(str(model)).run["best_metric"] == "mae"
    for folder in (model, export(model, tmp_path / "hub")):
        scores = [api.load(folder).classify(f"of the a b c {x}")["score"] for x in prices]
        assert scores == pytest.approx(list(prices.values()), abs=40_000)

    resumed = shutil.copytree(model, tmp_path / "resumed")
    bundle.remove(bundle.prefix_for(str(resumed), 150))
    support.run(run_classifier, train_file=path, output_dir=resumed, do_train=True)
    support.assert_same_state(model, resumed)


@pytest.mark.slow
def test_a_rare_class_is_predicted_everywhere_unless_a_threshold_is_given(tmp_path, capsys):
    model = train(tmp_path / "model", path := write_rows(tmp_path / "all.csv", 3000, rare_label))
    assert "hardly better" not in capsys.readouterr().err
    texts = [f"{start} of the a b {word}" for word in ("cat", "ox") for start in support.WORDS[:9]]
    for folder in (model, export(model, tmp_path / "hub")):
        labels = [x["label"] for x in api.load(folder).classify(texts)]
        assert labels[:9].count("yes") > 4 and labels[9:] == ["no"] * 9
    assert {x["label"] for x in api.load(model).classify(texts, thresholds={"yes": 0.9})} == {"no"}
    flags = {"init_checkpoint": model, "train_file": path, "do_eval": True}
    support.run(run_classifier, **flags, output_dir=tmp_path / "again")
    assert support.results(tmp_path / "again") == support.results(model)


@pytest.mark.slow
def test_a_useless_model_says_so_last(tmp_path, capsys):
    path = write_rows(tmp_path / "all.csv", 600, lambda word, rng: rng.random() < 0.7)
    train(
        tmp_path / "model",
        path,
        learning_rate=0,
        num_train_steps=1,
        predict_file=path,
    )
    last = capsys.readouterr().err.partition("The model is in")[0].splitlines()[-1]
    assert "hardly better than a rule that always gives the commonest class" in last
    assert "Leave out --num_train_steps" in last
    assert "The model of step 0 was kept" in (tmp_path / "model/eval_summary.txt").read_text()
