import json
import shutil

import numpy as np
import pytest
import sklearn.metrics

import modeling
import run_classifier
from pert_lib import files
from pert_lib.checkpoints import bundle, sources
from pert_lib.messages import UserError
from pert_lib.tasks.classification.task import Classification
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.model import TaskModel
from pert_lib.tasks.split import Split
from pert_lib.training import batching
from tests import support
from tests.support import refusal, run

ROWS = [('a "cat", in bed', "yes"), ("研究", "no"), ("'ox", "no")]
CLEAN = 'text,label\n"a ""cat"", in bed",yes\n研究,no\n\'ox,no\n'
TABS = "".join(f"{text}\t{label}\n" for text, label in ROWS)
SAVED_AS = {
    "clean.csv": CLEAN,
    "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons.csv": CLEAN.replace(",yes", ";yes").replace(",no", ";no").replace("t,l", "t;l"),
    "titled.csv": "Reviews,\n,\n" + CLEAN.replace("text,label", "Text, LABEL") + "\n,\n",
    "plain.tsv": "sentence\tlabel\n" + TABS,
    "lines.jsonl": "\n".join(json.dumps({"label": y, "text": x}) for x, y in ROWS),
    "array.json": json.dumps([{"text": x, "label": y} for x, y in ROWS], indent=1),
}


def read(path, name=None, **columns):
    return Classification(name, columns).read(Split("train", str(path), None, True))


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(name, tmp_path):
    (tmp_path / name).write_bytes(SAVED_AS[name].encode())
    assert [(example.text_a, example.label) for example in read(tmp_path / name)] == ROWS


def test_spellings_of_a_label_are_one_label_and_that_is_said(tmp_path, caplog):
    (path := tmp_path / "t.csv").write_text("text,label\na,no\nb,no\nc,No.\nd,ｎｏ\n,yes\n")
    assert Classification().labels_in(read(path)) == ["no", "yes"]
    assert "'No.' is read as 'no'" in caplog.text
    assert "empty text, first at" in caplog.text


def test_a_headerless_file_may_be_all_quoted_but_not_hold_a_stray_tab(tmp_path):
    (path := tmp_path / "t.tsv").write_text('"a"\t"b"\t"1.0"\n')
    assert [(x.text_a, x.text_b, x.label) for x in read(path, "lcqmc")] == [("a", "b", "1")]
    path.write_text("x\t1\t\tcut\there\n" + "x\t1\t\twhole\n" * 2)
    with pytest.raises(UserError, match="line 1: 5 field"):
        read(path, "cola")


def test_columns_are_named_or_numbered(tmp_path):
    (path := tmp_path / "t.tsv").write_text("q\tverdict\tr\na\t1\tb\n")
    (pair,) = read(path, text="q", text_b="r", label="verdict")
    assert (pair.text_a, pair.text_b, pair.label) == ("a", "b", "1")
    path.write_text(TABS)
    assert [(x.text_a, x.label) for x in read(path, text="1", label="2")] == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("blurb,label\na,1\n", "line 1: no text column.*`text_column`"),
        ("text,label\na,1\nb,c,1\n", "line 3: 3 field"),
        ('text,label\n"a,1\nb,0\n', "line 2: a quote is left open"),
        ("text,label\na,\n", "line 2: the label is empty"),
        ('{"text": "a", "label": 1}\n{"text": "b", "la', "line 2: not valid JSON"),
    ],
)
def test_a_bad_table_is_refused_at_its_line(content, message, tmp_path):
    (tmp_path / "bad.csv").write_text(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "bad.csv")


def predict(model, path, folder, **flags):
    flags |= {"init_checkpoint": model, "predict_file": path, "output_dir": folder}
    run(run_classifier, **flags, do_predict=True)
    return np.loadtxt(folder / "test_results.tsv")


def test_a_file_sorted_by_label_is_learned_and_the_best_step_is_kept(classifier):
    results = support.results(classifier)
    scores = ("accuracy", "macro_f1", "roc_auc", "average_precision", "loss")
    scores += ("overlap", "unseen_accuracy")  # Its short random texts repeat.
    assert results.keys() == {"global_step", "loss", *(f"eval_{name}" for name in scores)}
    assert results["eval_accuracy"] > 0.95
    history = map(json.loads, (classifier / "eval_history.jsonl").read_text().splitlines())
    best = max(history, key=lambda entry: (entry["eval_accuracy"], -entry["loss"]))
    assert (
        [results["global_step"]] == bundle.steps_in(f"{classifier}/best") == [best["global_step"]]
    )


def test_predictions_come_one_per_row_in_order_however_they_are_batched(classifier, tmp_path):
    labels = support.write_table(path := tmp_path / "new.csv", 53, seed=5)
    packed = predict(classifier, path, tmp_path / "a", predict_batch_size=3)
    padded = predict(classifier, path, tmp_path / "b", pack_sequences=False)
    assert packed.shape == (53, 2)
    np.testing.assert_allclose(packed, padded, atol=1e-6)
    names = (tmp_path / "a/test_labels.txt").read_text().split()
    assert names == [("farm", "home")[index] for index in packed.argmax(1)]
    assert np.mean(np.array(names) == labels) > 0.95


def test_a_packed_training_batch_has_the_loss_of_the_padded_one():
    source, rng = sources.open_source(str(support.CHECKPOINT)), np.random.default_rng(0)
    features = Features(Setup(source.vocabulary, 64))
    for _ in range(16):
        a, b = (rng.integers(5, 90, rng.integers(1, 14)) for _ in "ab")
        features.add(a, b, targets=rng.integers(3))
    model = support.with_large_weights(TaskModel(source.config, "classification", 3))
    plans = [batching.plan_training(features, 1, 1, 16, 0, pack) for pack in (False, True)]
    assert plans[1].rows < plans[0].rows / 2
    sums = [model.measure(next(iter(batching.batches(features, p))), None, ()) for p in plans]
    np.testing.assert_allclose(*sums, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "metric", "function"),
    [("cola", "mcc", sklearn.metrics.matthews_corrcoef), ("mrpc", "f1", sklearn.metrics.f1_score)],
)
def test_cola_and_mrpc_have_their_own_metric(name, metric, function):
    gold, chosen = [1, 1, 1, 0, 0, 1], [1, 0, 1, 0, 1, 1]
    examples = [run_classifier.InputExample(0, "", None, str(label)) for label in gold]
    scores = Classification(name).score(examples, np.eye(2)[chosen], Setup(None, 8, ("0", "1")))
    usual = {"accuracy": 4 / 6, "macro_f1": sklearn.metrics.f1_score(gold, chosen, average="macro")}
    usual |= {"roc_auc": (1 / 2 + 3 / 4) / 2, "average_precision": (1 / 2 + 2 / 6) / 2}
    assert scores == pytest.approx(usual | {metric: function(gold, chosen)})


def test_a_head_from_the_original_keeps_its_weights_and_label_order(tmp_path):
    arrays = bundle.read(str(support.CHECKPOINT))
    arrays |= {"output_weights": np.zeros((3, 32), "f"), "output_bias": np.float32([0, 5, 0])}
    bundle.write(f"{tmp_path}/model.ckpt-7", arrays)
    (path := tmp_path / "pairs.tsv").write_text("sentence1\tsentence2\na\tb\n")
    flags = {
        "vocab_file": support.VOCAB,
        "bert_config_file": support.REFERENCE / "bert_config.json",
    }
    predict(tmp_path / "model.ckpt-7", path, tmp_path / "out", task_name="MNLI", **flags)
    assert (tmp_path / "out/test_labels.txt").read_text() == "entailment\n"


PROCESSOR = """
from run_classifier import DataProcessor, InputExample

class Mine(DataProcessor):
    def get_labels(self):
        return ["z", "y"]

    def get_train_examples(self, data_dir):
        rows = self._read_tsv(data_dir + "/mine.tsv")
        return [InputExample(guid=i, text_a=a, label=b) for i, (a, b) in enumerate(rows)]
"""


@pytest.mark.slow
def test_a_processor_written_for_bert_plugs_in(tmp_path):
    (tmp_path / "mine.py").write_text(PROCESSOR)
    (tmp_path / "mine.tsv").write_text("a\ty\nb\tz\n")
    flags = {"init_checkpoint": support.CHECKPOINT, "data_dir": tmp_path, "do_train": True}
    run(run_classifier, **flags, processor=f"{tmp_path}/mine.py:Mine", output_dir=tmp_path / "out")
    trained = sources.open_source(f"{tmp_path}/out")
    assert trained.run["labels"] == ["z", "y"]
    assert (
        trained.arrays.keys() >= modeling.named_variables(modeling.BertModel(trained.config)).keys()
    )


@pytest.mark.slow
def test_an_untrained_head_an_unknown_label_and_other_labels_are_refused(
    classifier, tmp_path, capsys
):
    (path := tmp_path / "t.csv").write_text("text,label\ncat,home\nox,zoo\n")
    flags = {"eval_file": path, "do_eval": True, "output_dir": tmp_path / "out"}
    message = refusal(capsys, run_classifier, **flags, init_checkpoint=support.CHECKPOINT)
    assert "no trained classification head" in message
    message = refusal(capsys, run_classifier, **flags, init_checkpoint=classifier)
    assert "t.csv, line 3: the label 'zoo' is not one of farm, home" in message
    message = refusal(capsys, run_classifier, train_file=path, do_train=True, output_dir=classifier)
    assert "different set of labels" in message


def test_the_best_checkpoint_is_not_chosen_across_two_dev_sets(classifier, tmp_path, capsys):
    folder = shutil.copytree(classifier, tmp_path / "model")
    support.write_table(tmp_path / "dev.csv", 50, seed=2)
    flags = {"data_dir": classifier.parent, "eval_file": tmp_path / "dev.csv", "do_train": True}
    message = support.refusal(
        capsys, run_classifier, **flags, output_dir=folder, keep_best_checkpoint=True
    )
    assert "different dev set" in message


def test_storage_that_fails_does_not_hide_an_extra_split(data, tmp_path, capsys, monkeypatch):
    def stat(path, working=files.stat):
        if "mismatched" in path:
            raise files.StorageError(f"Cannot read {path}.")
        return working(path)

    monkeypatch.setattr(files, "stat", stat)
    flags = {"task_name": "mnli", "data_dir": data / "glue/MNLI", "output_dir": tmp_path}
    assert "dev_mismatched" in support.refusal(capsys, run_classifier, **flags, do_eval=True)
