"""A small file of long texts is read only at one end, if the labels show only there."""

import json
import random

import pytest

import export_model
import run_classifier
from pert_lib import api
from pert_lib.checkpoints import sources
from pert_lib.jobs.finetuning import excerpts
from pert_lib.tasks import sizes
from pert_lib.tasks.features import Setup
from pert_lib.tasks.split import Split
from tests import support

REFERENCE = sources.open_source(str(support.CHECKPOINT))
ANIMALS = ("cat", "ox")


def long_text(rng, animal, places, length=300):
    """`animal` stands at `places`. The other words are noise, with both animals among them."""
    words = rng.choices(support.WORDS, k=length)
    for place in places:
        words[place] = animal
    return " ".join(words)


def write_long_texts(path, places, labels=ANIMALS, length=300):
    rng, kinds = random.Random(0), [n % 2 for n in range(400)]
    rows = (f"{long_text(rng, ANIMALS[x], places, length)},{labels[x]}\n" for x in kinds)
    path.write_text("text,label\n" + "".join(rows))
    return path


def reading_chosen_for(path, *flags):
    settings = support.task_settings(run_classifier, "--output_dir=out", *flags)
    task = settings.make_task()
    task.choose_defaults()
    examples = task.read(Split("train", str(path), None, labelled=True))
    setup = Setup(REFERENCE.vocabulary, 320, task.labels_in(examples))
    _, setup = excerpts.choose(task, settings, examples, setup, REFERENCE)
    return task.state.long_texts, setup.max_seq_length


@pytest.mark.parametrize(
    ("places", "reading"),
    [
        (range(-4, 0), ("tail", 32)),
        (range(4), ("head", 32)),
        (range(-21, -16), ("tail", 64)),
        (range(150, 154), ("windows", 320)),
        ([0, 1, 2, -3, -2, -1], ("windows", 320)),
        ([*range(4), *range(20, 280, 10)], ("windows", 320)),
        ((), ("windows", 320)),
    ],
    ids=["end", "start", "near the end", "middle", "both ends", "everywhere", "nowhere"],
)
def test_only_an_end_that_alone_shows_the_label_is_chosen(places, reading, tmp_path):
    assert reading_chosen_for(write_long_texts(tmp_path / "train.csv", places)) == reading


@pytest.mark.parametrize(
    ("problem", "labels"), [("regression", (2e5, 7e5)), ("multi_label", ('"a,b"', '"b,c"'))]
)
def test_scores_and_several_labels_are_judged_too(problem, labels, tmp_path):
    path = write_long_texts(tmp_path / "train.csv", range(-4, 0), labels)
    assert reading_chosen_for(path, f"--problem_type={problem}") == ("tail", 32)


def test_a_flag_is_obeyed_and_a_short_text_is_read_whole(tmp_path):
    path = write_long_texts(tmp_path / "train.csv", range(-4, 0))
    for flag in ("--long_texts=windows", "--max_seq_length=320"):
        assert reading_chosen_for(path, flag) == ("windows", 320)
    assert reading_chosen_for(write_long_texts(path, range(-4, 0), length=100)) == ("windows", 320)


@pytest.mark.slow
def test_the_run_says_so_and_its_model_goes_on_reading_the_end(tmp_path, capsys):
    flags = {
        "train_file": write_long_texts(tmp_path / "train.csv", range(-5, 0)),
        "init_checkpoint": support.CHECKPOINT,
        "output_dir": tmp_path / "model",
        "do_train": True,
        "num_train_steps": 2,
        "num_folds": 0,
    }
    support.run(run_classifier, **flags)
    assert "Reading only the last 32 tokens" in capsys.readouterr().err
    support.run(run_classifier, **flags | {"num_train_steps": 3})  # It resumes.
    run = json.loads((tmp_path / "model/pert_run.json").read_text())
    assert (run["long_texts"], run["max_seq_length"]) == ("tail", 32)
    test = write_long_texts(tmp_path / "test.csv", range(-5, 0), length=200)
    support.run(run_classifier, output_dir=tmp_path / "model", eval_file=test)
    said = capsys.readouterr()
    assert "400 of 400 examples to the last 32 tokens" in said.err
    assert "accuracy" in said.out
    test = write_long_texts(test, ())
    support.run(run_classifier, output_dir=tmp_path / "model", eval_file=test, long_texts="windows")
    assert "Leave out --long_texts." in capsys.readouterr().err
    support.run(export_model, init_checkpoint=tmp_path / "model", export_dir=tmp_path / "hub")
    assert "pass truncation=True" in capsys.readouterr().err
    found = api.load(tmp_path / "model").classify(["ox " * 99 + "cat " * 30, "cat " * 30])
    assert found[0]["probabilities"] == pytest.approx(found[1]["probabilities"], abs=1e-6)


@pytest.mark.parametrize("recipe", ["chosen", "bert"])
def test_an_export_warns_of_a_head_of_the_usual_length_only_under_our_recipe(
    recipe, classifier, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(sizes, "USUAL_LENGTH", 32)  # The test's model has only 64 positions.
    model = support.with_run(classifier, tmp_path, long_texts="head", max_seq_length=32)
    run = json.loads((path := model / "pert_run.json").read_text())
    if recipe == "bert":
        del run["chosen"]
    path.write_text(json.dumps(run))
    support.run(export_model, init_checkpoint=model, export_dir=tmp_path / "hub")
    assert ("pass truncation=True" in capsys.readouterr().err) == (recipe == "chosen")
