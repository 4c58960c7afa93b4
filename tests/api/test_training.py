import os
import signal
import subprocess
import sys
from unittest import mock

import nbclient
import nbformat
import numpy as np
import pandas
import pyarrow
import pytest

import run_classifier
from pert_lib import api
from pert_lib.api import data
from pert_lib.checkpoints import bundle, sources
from pert_lib.tasks import saved_head
from pert_lib.tasks.classification.task import Classification
from pert_lib.tasks.split import Split
from pert_lib.training import reporting
from tests import support

ROWS = [{"text": "the ox", "label": "farm"}, {"text": 'a\n"cat"\u2028, b', "label": "home"}]
BRIEF = {"init_checkpoint": support.CHECKPOINT, "num_train_steps": 8, "eval_every_steps": 0}
UNGUARDED_SCRIPT = """
import sys
from pert_lib import api
corpus, model, folder = sys.argv[1:]
documents = open(corpus).read().strip().split("\\n\\n")
print("started", file=open(folder + ".starts", "a"))
api.pretrain(documents, init_checkpoint=model, output_dir=folder, num_train_steps=4, num_workers=2)
"""


def as_dataset(rows):
    datasets = pytest.importorskip("datasets")
    whole = datasets.Dataset.from_list([{"text": "left out", "label": "farm"}, *rows[::-1]])
    return whole.class_encode_column("label").select([2, 1])


@pytest.mark.parametrize(
    "convert",
    [
        list,
        iter,
        lambda rows: pandas.DataFrame(rows, index=[7, 3]).astype({"label": "category"}),
        pyarrow.Table.from_pylist,
        lambda rows: {name: [row[name] for row in rows] for name in rows[0]},
        lambda rows: [row | {"label": np.str_(row["label"])} for row in rows],
        as_dataset,
    ],
)
def test_every_kind_of_table_gives_the_same_examples(convert, tmp_path):
    content, suffix = data.as_file(convert(ROWS), "train")
    (path := tmp_path / f"train.{suffix}").write_bytes(content)
    found = Classification().read(Split("train", str(path), None, True))
    assert [{"text": x.text_a, "label": x.label} for x in found] == ROWS


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "ner"}, "`task` must be one of classification, entities"),
        ({"learning_rte": 1}, "`learning_rte` is not a keyword here. Did you mean `learning_rate`"),
        ({"batch_size": 1}, "Did you mean `train_batch_size`"),
        ({"doc_stride": 1}, "`doc_stride` is not a keyword"),
        ({"train_batch_size": 0}, "`train_batch_size=0`"),
        ({"train_batch_size": 2.5}, "`train_batch_size=2.5`"),
        ({"precision": "half"}, "`precision=half`.*bfloat16"),
        ({"vocab_file": object()}, "`vocab_file` cannot be"),
        ({"output_dir": None}, "`output_dir` is required"),
        ({"train_file": "a.csv"}, "`train` gives it"),
        ({"train": None}, "`train` must be a path"),
        ({"train": []}, "`train` is empty"),
        ({"train": [ROWS[0], 3]}, "`train`, row 2: 3 is neither"),
        ({"train": {"a": [1], "b": [1, 2]}}, "`train` cannot be read as a table"),
        ({"train": {"dev": pandas.DataFrame(ROWS)}}, "`train` has the splits dev"),
        ({"train": [*ROWS, {"text": "a", "label": float("nan")}]}, "`train`, row 3"),
        ({"eval_file": 5}, "`eval_file` must be a path"),
    ],
)
def test_a_wrong_argument_is_named_and_leaves_nothing(arguments, message, tmp_path):
    usual = {"task": "classification", "train": ROWS, "output_dir": tmp_path}
    with pytest.raises(api.UserError, match=message) as raised:
        api.finetune(**BRIEF | usual | arguments)
    assert "--" not in str(raised.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_an_interrupted_call_resumes_and_ends_as_the_script_does(tmp_path, monkeypatch, capsys):
    support.write_table(table := tmp_path / "train.csv", 120)
    support.run(run_classifier, **BRIEF, train_file=table, output_dir=tmp_path / "a", do_train=True)
    add = reporting.StepReporter.add

    def finetune():
        frame = pandas.read_csv(table)
        return api.finetune("classification", frame, **BRIEF, output_dir=tmp_path / "b")

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(
            reporting.StepReporter, "add", lambda *x: (add(*x), os.kill(os.getpid(), signal.SIGINT))
        )
        finetune()
    model = finetune()
    assert "at step 1 of 8" in capsys.readouterr().err
    support.assert_same_state(tmp_path / "a", tmp_path / "b")
    assert model.scores | {"global_step": 8} == support.results(tmp_path / "a")
    assert not list((tmp_path / "b").glob(".train*"))


@pytest.mark.slow
def test_a_script_with_no_guard_pretrains_as_the_command_does(corpus, tmp_path):
    (script := tmp_path / "mine.py").write_text(UNGUARDED_SCRIPT)
    plain = {k: x for k, x in os.environ.items() if not k.startswith("TF_")}
    plain["PYTHONPATH"] = str(support.ROOT)
    command = [sys.executable, script, corpus, support.CHECKPOINT, tmp_path / "a"]
    subprocess.run(command, env=plain, check=True)
    flags = {"init_checkpoint": support.CHECKPOINT, "num_train_steps": 4, "do_train": True}
    command = support.command(
        "run_pretraining", **flags, input_file=corpus, output_dir=tmp_path / "b"
    )
    subprocess.run(command, env=plain, check=True)
    support.assert_same_state(tmp_path / "a", tmp_path / "b")
    assert (tmp_path / "a.starts").read_text() == "started\n"


@pytest.mark.parametrize(("name", "dev"), [("tagger", "dev.txt"), ("repairer", "dev.txt")])
@pytest.mark.slow
def test_evaluate_gives_the_scores_of_training(name, dev, request):
    model = api.load(folder := request.getfixturevalue(name))
    assert model.evaluate(folder.parent / dev) == pytest.approx(model.scores, abs=1e-6)
    assert model.scores["eval_f1"] > 0.5


@pytest.mark.slow
def test_evaluate_takes_questions_and_text_in_memory(reader, plain):
    rows = [
        {
            "question": "a ?",
            "context": "the of 42 and",
            "answers": {"text": [x], "answer_start": [n]},
        }
        for x, n in (("42", 7), ("of", 4))
    ]
    assert api.load(reader).evaluate(rows)["eval_exact_match"] == 0.5
    texts = [" ".join(document) for document in support.documents(20)]
    assert 0 < api.load(plain).evaluate(texts, max_seq_length=32)["perlm_accuracy"] < 1


def test_export_and_evaluate_take_the_encoder_as_it_is_now(classifier, tmp_path):
    model = api.load(classifier)
    assert model.evaluate(ROWS)["eval_accuracy"] == 1
    for weight in model.encoder.pooler.weights:
        weight.assign(-weight.value)
    assert model.evaluate(ROWS)["eval_accuracy"] == 0
    model.export(tmp_path / "out")
    assert api.load(tmp_path / "out").classify("the ox") == model.classify("the ox")
    with pytest.raises(api.UserError, match="`format` must be huggingface"):
        model.export(tmp_path / "other", "torch")


def test_a_perlm_checkpoint_is_exported_with_its_own_heads(plain, tmp_path):
    api.load(plain).export(tmp_path)
    source = sources.open_source(str(tmp_path))
    assert saved_head.name_in(source) is None and "cls/perlm/output_bias" in source.arrays


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"checkpoints": ["a"]}, "`checkpoints` must be a dict"),
        ({"checkpoints": {"a": {"learning_rate": 1}}}, "'a' needs a model"),
        ({"seeds": 2}, "Did you mean `num_seeds`"),
        ({"learning_rate": "high"}, "`learning_rate=high`"),
    ],
)
def test_a_wrong_argument_of_a_comparison_is_named(arguments, message, tmp_path):
    usual = {"checkpoints": {"a": support.CHECKPOINT}, "output_dir": tmp_path}
    with pytest.raises(api.UserError, match=message):
        api.compare(pandas.DataFrame(ROWS), **usual | arguments)


@pytest.mark.slow
def test_the_notebook_runs_and_shows_its_progress(from_hub, tmp_path):
    from_hub("google/bert_uncased_L-2_H-128_A-2")
    notebook = nbformat.read(support.ROOT / "docs/tutorial.ipynb", 4)
    environment = os.environ | {"PYTHONPATH": str(support.ROOT)}
    nbclient.NotebookClient(notebook).execute(cwd=tmp_path, env=environment)
    shown = "".join(x.get("text", "") for cell in notebook.cells for x in cell.get("outputs", ()))
    assert "Training for " in shown and "after" in shown
    assert api.load(tmp_path / "out/export").classify("Open a socket.")["label"]


@pytest.mark.slow
def test_a_label_may_hold_a_comma_and_a_path_an_equals_sign(tmp_path):
    rows = [row | {"label": f"{row['label']}, mostly"} for row in ROWS] * 10
    labels, folder = ["home, mostly", "farm, mostly"], tmp_path / "lr=1e-4,a"
    unseen = [row | {"text": f"{row['text']} 42"} for row in rows]
    given = {"labels": labels, "problem_type": "single_label", "eval_file": unseen}
    model = api.finetune("classification", rows, **BRIEF, **given, output_dir=folder)
    assert model.labels == labels
    given |= {"num_train_steps": 1, "num_seeds": 1, "output_dir": tmp_path / "compared"}
    compared = api.compare(rows, {"a=b,c": model}, **given)
    assert (compared.best_row, compared.rows[0].checkpoint) == ("a=b,c", str(folder))


@pytest.mark.parametrize("keyword", ["do_train", "learning_rate", "eval_every_steps", "train_file"])
def test_evaluate_refuses_a_keyword_of_training(keyword, classifier):
    with pytest.raises(api.UserError, match=f"`{keyword}` is for training"):
        api.load(classifier).evaluate(ROWS, **{keyword: 1})


def test_evaluate_writes_no_checkpoint(classifier, monkeypatch, tmp_path):
    monkeypatch.setattr(bundle, "write", write := mock.Mock())
    scores = api.load(classifier).evaluate(ROWS, output_dir=tmp_path)
    assert scores | {"global_step": mock.ANY} == support.results(tmp_path)
    assert not write.called and not list(tmp_path.rglob("*ckpt*"))
