import json
import shlex
import shutil
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest

import run_classifier
import run_experiments
from pert_lib import api
from pert_lib.checkpoints import bundle
from pert_lib.experiments import differences, runner
from pert_lib.experiments.comparison import task_choice
from pert_lib.files import locks
from pert_lib.jobs import dispatch
from pert_lib.messages import UserError
from tests import support
from tests.tasks.test_ordinary_files import save

MODEL = support.CHECKPOINT
# Student's sleep data. R's t.test gives the answers below.
DRUG_1 = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
DRUG_2 = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]


def test_the_paired_difference_is_that_of_students_sleep_data():
    found = differences.paired(np.subtract(DRUG_2, DRUG_1))
    assert (found.mean, *found.interval) == pytest.approx((1.58, 0.7001142, 2.4598858))
    assert found.p_value == pytest.approx(0.002833, abs=1e-6)


@pytest.mark.parametrize(
    ("scores", "baseline", "options", "verdict"),
    [
        (DRUG_2, DRUG_1, {}, "better"),
        (DRUG_1, DRUG_2, {}, "worse"),
        (DRUG_2, DRUG_1, {"sign": -1}, "worse"),
        (DRUG_2, DRUG_1, {"comparisons": 17}, "better"),  # 17 × 0.002833 is just under 0.05.
        (DRUG_2, DRUG_1, {"comparisons": 18}, "noise"),
        (DRUG_1, DRUG_1, {}, "same"),
        ([0.9], [0.1], {}, "unknown"),
        ([0.3, 0.4], [0.1, 0.2], {}, "unknown"),
    ],
)
def test_a_difference_counts_only_beyond_the_noise(scores, baseline, options, verdict):
    assert differences.paired(np.subtract(scores, baseline), **options).verdict == verdict


def share_of_findings(examples, seeds, by_model, by_seed, lead=0.0):
    """Simulates comparisons of two models by accuracy, and returns how often they seem to differ.

    On a share `by_model` of all texts, one model is right and the other wrong under every seed. On
    a share `by_seed` that depends on the seed. The second model's accuracy is higher by `lead`.
    """
    rng, found = np.random.default_rng(0), []
    kept = np.arange(examples)[:, None] % 20 != np.arange(20)
    for _ in range(1000):
        chances = [(by_model - lead) / 2, 1 - by_model, (by_model + lead) / 2]
        luck = rng.choice([-1, 1], (seeds, examples))
        is_lucky = rng.random((seeds, examples)) < by_seed
        gaps = np.where(is_lucky, luck, rng.choice([-1, 0, 1], examples, p=chances))
        found.append(differences.paired(gaps.mean(1), gaps @ kept / kept.sum(0)).verdict)
    return (found.count("better") + found.count("worse")) / len(found)


@pytest.mark.parametrize(
    "setting",
    [(300, 5, 0.08, 0.02), (1000, 5, 0.08, 0.02), (300, 2, 0.08, 0.02), (300, 5, 0.02, 0.1)],
)
def test_equally_good_models_seem_to_differ_in_about_one_trial_of_twenty(setting):
    assert 0.025 < share_of_findings(*setting) < 0.075


def test_a_real_lead_is_found():
    assert share_of_findings(1000, 5, 0.08, 0.02, lead=0.04) > 0.9


@pytest.mark.parametrize(
    ("text", "script"),
    [
        ("text,label\ngood,1\nbad,0\n", "run_classifier"),
        ('{"text": "good", "labels": ["a", "b"]}\n', "run_classifier"),
        ("Ann B-PER\nsings O\n\nBob B-PER\n", "run_ner"),
        ('{"text": "Ann", "entities": [[0, 3, "PER"]]}\n', "run_ner"),
        ('{"question": "Who?", "context": "Ann", "answers": "Ann"}\n', "run_squad"),
        ("question,context,answer\nWho?,Ann sings,Ann\n", "run_squad"),
        ("sentence_id,word,tag\n1,Ann,B-PER\n1,sings,O\n", "run_ner"),
        ("tokens,tags\n['Ann' 'sings'],['B-PER' 'O']\n", "run_ner"),
        ("__label__tea how long\n", "run_classifier"),
    ],
)
def test_the_file_shows_its_script(text, script, tmp_path):
    (path := tmp_path / "data").write_text(text)
    assert script == task_choice.choose(str(path), []).SCRIPT


def test_a_workbook_of_questions_shows_its_script(tmp_path):
    path = save(tmp_path / "f.xlsx", [["question", "context", "answer"], ["Who?", "Ann", "Ann"]])
    assert task_choice.choose(str(path), []).SCRIPT == "run_squad"


def test_plain_text_needs_a_flag_to_show_its_script(tmp_path):
    (path := tmp_path / "data").write_text("The cat sings.\nThe ox does not.\n")
    assert task_choice.choose(str(path), ["error_rate"]).SCRIPT == "run_wor"
    with pytest.raises(UserError, match="Pass `script`"):
        task_choice.choose(str(path), ["learning_rate"])


@pytest.fixture
def flags(tmp_path):
    support.write_table(path := tmp_path / "reviews.csv", 200)
    return {"train_file": path, "checkpoints": f"a={MODEL}", "output_dir": tmp_path / "out"}


@pytest.fixture
def launched(monkeypatch):
    def run(settings):
        seeds.append(settings.random_seed if settings.is_given("random_seed") else None)
        return real(settings)

    seeds, real = [], dispatch.run
    monkeypatch.setattr(dispatch, "run", run)
    return seeds


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"checkpoints": None}, "Give the models to compare"),
        ({"checkpoints": f"a={MODEL},a={MODEL}"}, "two rows named a"),
        ({"checkpoints": f"a={MODEL},b="}, "must read NAME=model"),
        ({"checkpoints": f"a={MODEL},b=/no/such/model"}, "--checkpoints: there is no /no/such"),
        ({"checkpoints": f"a={MODEL},b={MODEL} --typo=1"}, "Row b: run_classifier would fail"),
        ({"checkpoints": f"a={MODEL},b={MODEL} --eval_fraction=0.3"}, "must be scored alike"),
        ({"finetuning_flags": "--random_seed=3"}, "may not hold --random_seed"),
        ({"eval_file": "/no/such/file"}, "/no/such/file"),
        ({"table": 5}, "--table does not go with --train_file"),
    ],
)
def test_bad_input_is_refused_before_any_run(changes, message, flags, launched, capsys):
    assert message in support.refusal(capsys, run_experiments, **flags | changes)
    assert not launched


def test_a_scripts_refusal_names_the_row_and_the_way_to_pass_flags(flags, capsys):
    flags["finetuning_flags"] = "--label_column=stars"
    message = support.refusal(capsys, run_experiments, **flags)
    assert message.startswith("Row a: run_classifier failed") and "stars" in message


def test_a_best_model_is_not_replaced_if_it_is_the_users_own_or_an_input(flags, capsys):
    shutil.copytree(support.REFERENCE, folder := flags["output_dir"] / "best_model")
    assert "is not from a comparison" in support.refusal(capsys, run_experiments, **flags)
    (folder / "origin.txt").touch()
    flags["checkpoints"] = folder
    assert "would overwrite the input" in support.refusal(capsys, run_experiments, **flags)


def test_a_second_comparison_in_one_folder_is_refused(flags, launched, capsys):
    with locks.hold(str(flags["output_dir"] / ".comparison"), ""):
        assert "Another comparison is running" in support.refusal(capsys, run_experiments, **flags)
    assert not launched


@pytest.mark.slow
def test_rows_that_would_get_other_dev_sets_are_refused(classifier, flags, capsys):
    (checkpoint,) = (classifier / "best").glob("*.index")
    old = (classifier.parent / "train.csv").read_text()
    flags["train_file"].write_text(old + "".join(f"42 {n} cat,home\n" for n in range(50)))
    flags["checkpoints"] = f"a={MODEL},b={checkpoint.with_suffix('')}"
    assert "cannot be scored on one dev set" in support.refusal(capsys, run_experiments, **flags)


def comparison_in(folder):
    return json.loads((folder / "comparison.json").read_text())


@pytest.mark.slow
def test_a_sweep_resumes_reports_its_runs_and_names_a_model_that_predicts(
    flags, launched, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    flags["checkpoints"] = f"frozen={MODEL} --learning_rate=0,learns={MODEL} --learning_rate=3e-3"
    flags["finetuning_flags"] = "--num_train_steps=50 --adam_bias_correction --num_folds=2"
    support.run(run_experiments, **flags, num_seeds=1, metric="loss")
    assert "One seed cannot show how large the noise is" in capsys.readouterr().out
    support.run(run_experiments, **flags, num_seeds=3, metric="loss")
    assert launched == [None, 1, 1, 2, 2, 3, 3]  # One trial serves rows that differ in rate.

    printed, found = capsys.readouterr().out, comparison_in(tmp_path / "out")
    frozen, learns = found["rows"]
    losses = [support.results(run["folder"])["eval_loss"] for run in learns["runs"]]
    assert learns["scores"] == pytest.approx(losses) and learns["mean"] == pytest.approx(
        sum(losses) / 3
    )
    assert learns["difference"]["mean"] == pytest.approx(learns["mean"] - frozen["mean"])
    assert "learns is better than frozen" in printed and "200 examples, in 2 folds" in printed
    assert "learns is better than frozen" in (tmp_path / "out/comparison.md").read_text()
    assert "learns" in ElementTree.parse(tmp_path / "out/comparison.svg").getroot().itertext()

    folders = [run["folder"] for run in learns["runs"]]
    assert learns["model"] == folders[losses.index(min(losses))]
    assert set(filter(bundle.steps_in, folders)) == {folders[0], learns["model"]}
    runs = (tmp_path / "out/runs").glob("seed*/pert_run.json")
    assert len({json.loads(path.read_text())["data"] for path in runs}) == 1  # One split.

    (tmp_path / "FILE").write_text("text\nthe cat\nthe ox\n")
    run_classifier.main(shlex.split(printed.splitlines()[-1].partition("classifier")[2])[-4:])
    rows = (tmp_path / "predictions/test_results.tsv").read_text().splitlines()
    assert [float(row.split()[1]) > 0.5 for row in rows] == [True, False]  # Home, and farm.


@pytest.mark.slow
def test_a_comparison_scores_unseen_rows_and_keeps_a_whole_best_model(
    flags, tmp_path, capsys, monkeypatch
):
    out, seen = flags["output_dir"], flags["train_file"].read_text().splitlines()[:31]
    new = [f"42 {n} {'cat,home' if n % 3 else 'ox,farm'}" for n in range(10)]
    (dev := tmp_path / "dev.csv").write_text("\n".join(seen + new))
    flags |= {"eval_file": dev, "finetuning_flags": "--num_train_steps=2", "num_seeds": 2}
    support.run(run_experiments, **flags)
    (row,) = (first := comparison_in(out))["rows"]
    assert (first["dev_examples"], first["overlap"]) == (10, 30)
    printed = capsys.readouterr().out
    assert "30 of the 40 dev examples" in printed and "only 10 examples" in printed
    folders = [run["folder"] for run in row["runs"]]
    assert row["scores"] == [support.results(x)["eval_unseen_accuracy"] for x in folders]
    scores = support.results(row["model"])
    del scores["global_step"]
    assert api.load(out / "best_model").scores == scores
    texts = (Path(x, "trained_texts.bin").read_bytes() for x in (row["model"], out / "best_model"))
    assert len(set(texts)) == 1

    # Another file's scores replace neither the run's in the comparison, nor the model's own.
    other = {"output_dir": row["model"], "eval_file": flags["train_file"], "do_eval": True}
    support.run(run_classifier, **other)
    assert api.load(row["model"]).scores == scores
    # Weights that are gone, as after a ranking by another metric, are trained again.
    runner.remove_checkpoints(row["model"])
    support.run(run_experiments, **flags)
    assert comparison_in(out) == first

    monkeypatch.setattr(dispatch, "run", mock.Mock(side_effect=SystemExit(130)))
    with pytest.raises(SystemExit):
        support.run(run_experiments, **flags | {"num_seeds": 3})
    assert comparison_in(out) == first and bundle.steps_in(str(out / "best_model"))


@pytest.mark.slow
@pytest.mark.parametrize("script", ["run_ner", "run_squad", "run_wor"])
def test_each_script_is_scored_on_one_dev_set_under_every_seed(script, flags, tmp_path):
    path, given = tmp_path / "data.txt", []
    extra = "--num_train_steps=1 --eval_every_steps=1 --max_seq_length=32"
    if script == "run_ner":  # A folder in brat's format.
        (path := tmp_path / "brat").mkdir()
        for number in range(60):
            (path / f"{number}.txt").write_text(f"cat of {number}")
            (path / f"{number}.ann").write_text("T1\tANIMAL 0 3\tcat\n")
    elif script == "run_squad":
        support.write_questions(path, 40)
        extra += " --version_2_with_negative --max_query_length=8 --doc_stride=12"
    else:
        path.write_text(support.as_text(support.documents(40)))
        given.append(f"--script={script}")
    flags |= {"train_file": path, "finetuning_flags": extra}
    support.run(run_experiments, *given, **flags, num_seeds=2)
    found = comparison_in(tmp_path / "out")
    assert (found["script"], found["metric"]) == (script, "f1")
    runs = (tmp_path / "out/runs").glob("seed*/pert_run.json")
    first, second = (json.loads(path.read_text())["dev"] for path in runs)  # Digests of the tokens.
    assert first == second
