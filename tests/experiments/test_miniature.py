import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import run_experiments
from pert_lib import fields
from pert_lib.experiments import own_process
from pert_lib.experiments.miniature import design, findings, report
from pert_lib.training.run_folder import jackknife
from tests import support

ENTITIES, CLASSES = (next(x for x in design.CLAIMS if x.table == key) for key in "65")


def cells(task, **means):
    """Three seeds around each row's mean, on a dev set whose groups all agree."""
    rng = np.random.default_rng(0)
    return {
        (row, task): np.repeat(mean + rng.normal(0, 0.1, (3, 1)), 6, axis=1)
        for row, mean in means.items()
    }


@pytest.mark.parametrize(
    ("untrained", "again", "mlm", "verdict"),
    [
        (30, 50, 45, "holds"),
        (30, 50, 55, "reversed"),
        (30, 50, 50, "within noise"),
        (30, 44, 45, "within noise"),  # Pre-training twice differs by more than the rival does.
        (51, 50, 45, "shows nothing"),
    ],
)
def test_a_verdict_weighs_the_seeds_the_repeat_and_the_untrained_model(
    untrained, again, mlm, verdict
):
    scores = cells("peoples_daily", untrained=untrained, perlm=50, perlm_again=again, mlm=mlm)
    found = findings.of_claim(ENTITIES, scores)
    assert found.verdict == verdict
    assert found.difference == pytest.approx(50 - mlm, abs=0.2)


def test_a_claim_that_perlm_loses_holds_when_it_does_and_leaves_out_a_task_that_shows_nothing():
    scores = cells("tnews", untrained=30, perlm=50, perlm_again=50, mlm=53)
    scores |= cells("ocnli", untrained=60, perlm=59, perlm_again=59, mlm=40)
    found = findings.of_claim(CLASSES, scores)
    assert (found.verdict, found.tasks) == ("holds", ["tnews"])
    assert findings.of_claim(ENTITIES, scores) is None


def test_the_papers_differences_are_those_of_its_tables():
    wanted = [87.1 - 85.0, -0.5, 0, 82.9 - 79.8, 2.18, 3.02, 4.94, 2.46, 0.57, 0.67]
    assert [claim.paper_difference for claim in design.CLAIMS] == pytest.approx(wanted)


@pytest.fixture
def flags(tmp_path):
    (folder := tmp_path / "data/peoples_daily").mkdir(parents=True)
    support.write_tagged(folder / "train.txt", 40)
    (folder / "dev.txt").write_text("".join(f"{x} O\ncat B-ANIMAL\n\n" for x in support.WORDS))
    text = support.as_text([["An ox.", "The cat!"], *support.documents(200, seed=1)])
    (tmp_path / "corpus.txt").write_text(text)
    given = {"scale": "miniature", "data_dir": folder.parent, "corpus": tmp_path / "corpus.txt"}
    return given | {"output_dir": tmp_path / "out"}


def pretraining_commands(capsys, **flags):
    support.run(run_experiments, **flags, dry_run=True)
    commands = (shlex.split(line) for line in capsys.readouterr().out.splitlines())
    found = (fields.from_arguments(x[1:]) for x in commands if "pretraining" in " ".join(x[:2]))
    return {Path(x["output_dir"]).name.split("-")[0]: x for x in found if "output_dir" in x}


def test_rows_share_their_text_start_and_compute_and_no_dev_sentence_is_in_it(flags, capsys):
    runs = pretraining_commands(capsys, **flags, table="all")
    assert runs.keys() == design.VARIANTS.keys()
    steps = {row: int(x["num_train_steps"]) for row, x in runs.items()}
    assert steps["mlm"] > steps["perlm"] == steps["word"] > steps["full"] > steps["untrained"]
    assert steps["both"] < steps["perlm"]
    for name in ("local_attention_init", "cooccurrence_init", "train_batch_size"):
        assert len({x[name] for x in runs.values()}) == 1
    assert [row for row, x in runs.items() if x["random_seed"] != "12345"] == ["perlm_again"]
    assert pretraining_commands(capsys, **flags, table=12)["perlm"] == runs["perlm"]

    (copy,) = flags["output_dir"].glob("text-*/corpus.txt")
    assert copy.read_text().startswith("An ox.\n\n")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"table": 9}, "--table=9 has no miniature"),
        ({"table": "all", "scale": "full"}, "needs --scale=miniature"),
        ({"scale": "full"}, "add --scale=miniature"),
        ({"corpus": None}, "as --corpus"),
        ({"tasks": "tnews"}, "has no tnews"),
        ({"table": 4}, "the data for no task"),
        ({"pretraining_flags": "--prediction_space=both"}, "may not hold --prediction_space"),
    ],
)
def test_a_wrong_miniature_is_refused_before_anything_is_written(changes, message, flags, capsys):
    assert message in support.refusal(capsys, run_experiments, **flags | {"table": 6} | changes)
    assert not flags["output_dir"].exists()


def test_chinese_tasks_need_a_chinese_corpus(flags, capsys):
    (flags["data_dir"] / "peoples_daily/dev.txt").write_text("猫 B-ANIMAL\n叫 O\n\n" * 9)
    said = support.refusal(capsys, run_experiments, **flags, table=6)
    assert "The tasks are in Chinese, but only" in said and not flags["output_dir"].exists()


def test_the_data_for_word_order_is_said_to_be_the_users_own(flags, capsys):
    support.run(run_experiments, **flags, table="all", dry_run=True)
    assert "put clean text there, as train.txt and dev.txt" in capsys.readouterr().err


def test_a_verdict_that_judges_nothing_is_explained():
    for untrained, is_explained in [(51, True), (30, False)]:
        scores = cells("peoples_daily", untrained=untrained, perlm=50, perlm_again=50, mlm=45)
        found = [findings.of_claim(ENTITIES, scores)]
        for text in (report.for_terminal(found), report.markdown(found, scores, [], "a.svg")):
            assert ("Try more text" in text) == is_explained


@pytest.mark.slow
def test_a_miniature_reports_the_scores_of_its_runs(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(own_process, "call", lambda job, settings: job(settings))
    shape = support.config_with(tmp_path, num_hidden_layers=1)
    flags |= {"table": 6, "num_seeds": 1, "data_flags": "--max_seq_length=32 --num_workers=1"}
    flags["pretraining_flags"] = f"--bert_config_file={shape} --num_train_steps=2"
    flags["finetuning_flags"] = "--max_seq_length=32 --num_train_steps=1 --learning_rate=0"
    support.run(run_experiments, **flags)
    assert "PerLM beats MLM on entities: noise unknown" in capsys.readouterr().out

    page = (tmp_path / "out/miniature.md").read_text()
    runs = list((tmp_path / "out/finetuning").iterdir())
    (of_mlm,) = (x for x in runs if "/mlm-" in (x / "log.txt").read_text().splitlines()[0])
    assert len(runs) == 4
    assert f"| MLM | {100 * jackknife.read(str(of_mlm)).scores['f1']:.1f} |" in page
    (mlm,) = (tmp_path / "out/pretraining").glob("mlm-*/pert_run.json")
    assert json.loads(mlm.read_text())["job"] == "mlm_no_nsp"
    assert "PerLM beats MLM on entities" in (tmp_path / "out/miniature.svg").read_text()
