"""Several labels, scores, class weights and long texts: all that needs no model."""

import csv
import io
import json
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet
import pytest
import sklearn.metrics
import sklearn.utils

from pert_lib.messages import UserError
from pert_lib.tasks.classification import confusion
from pert_lib.tasks.classification.problem import Results
from pert_lib.tasks.classification.processors import InputExample
from pert_lib.tasks.classification.single_label import SingleLabel
from pert_lib.tasks.classification.task import Classification, TextOptions
from pert_lib.tasks.features import Setup, pieces
from pert_lib.tasks.split import Split, find_split
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary
from pert_lib.training import best
from tests import support

VOCABULARY = WordPieceVocabulary.read(str(support.VOCAB))
SETS = [["x"], ["x", "y"], [], ["y"], ["z", "x"], ["z"]]
MARKS = [[int(label in labels) for label in "xyz"] for labels in SETS]


def table(header, cells):
    return header + "\n" + "".join(f"a cat\t{cell}\n" for cell in cells)


def lines(records):
    return "".join(json.dumps({"text": "a cat"} | record) + "\n" for record in records)


def by_column(spell=str):
    return ("\t".join(map(spell, row)) for row in MARKS)


def encoded(path, content=None, name=None, columns=None, **options):
    if content is not None:
        path.write_text(content)
    task = Classification(name, columns, TextOptions(**options))
    examples = task.read(Split("train", str(path), None, True))
    labels = options["labels"].split(",") if "labels" in options else task.labels_in(examples)
    features = task.encode(examples, Setup(VOCABULARY, 16, labels), training=True)
    return task.head, list(labels), features


SAVED_AS = {
    "commas": (table("text\tlabel", map(",".join, SETS)), None, "xyz"),
    "semicolons": (table("text\tlabels", map("; ".join, SETS)), None, "xyz"),
    "data frame": (table("text\tlabel", SETS), None, "xyz"),
    "array": (table("text\tlabel", map(np.array, SETS)), None, "xyz"),
    "lists": (lines({"label": x} for x in SETS), None, "xyz"),
    "vectors": (lines({"labels": x} for x in MARKS), None, "012"),
    "keys": (lines(dict(zip("xyz", map(bool, x), strict=True)) for x in MARKS), None, "xyz"),
    "columns": (table("text\tx\ty\tz", by_column(lambda x: f"{x}.0")), None, "xyz"),
    "columns with numbers for names": (table("text\t0\t1\t2", by_column()), None, "012"),
    "named": (table("text\tx\ty\tz\tok", (f"{x}\t1" for x in by_column())), "x,y,z", "xyz"),
    "numbered": (table("", by_column()), "2,3,4", "234"),
    "numbered, with a header": (table("text\tx\ty\tz", by_column()), "2,3,4", "xyz"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_several_labels_are_found_however_they_were_saved(form, tmp_path):
    content, column, names = SAVED_AS[form]
    columns = {"text": "1", "label": column} if "numbered" in form else {"label": column}
    head, labels, features = encoded(tmp_path / "t.txt", content, columns=columns)
    assert (head, labels) == ("multi_label", list(names))
    np.testing.assert_array_equal(features.arrays["targets"], MARKS)


def test_a_list_in_parquet_is_several_labels_and_the_split_is_found(tmp_path):
    rows = pyarrow.table({"text": ["a"] * len(SETS), "labels": SETS})
    pyarrow.parquet.write_table(rows, path := tmp_path / "train-00000-of-00001.parquet")
    np.testing.assert_array_equal(encoded(path)[2].arrays["targets"], MARKS)
    for name in ("dev.csv.zst", "dev.old.csv", "eval_errors.csv"):
        (tmp_path / name).touch()
    assert find_split(str(tmp_path), "train") == str(path)
    assert find_split(str(tmp_path), "dev").endswith("dev.csv.zst")


@pytest.mark.parametrize(
    ("cells", "options", "head", "targets"),
    [
        (["0.25", "-3", "1e-1", "4.5"], {}, "regression", [[0.25], [-3], [0.1], [4.5]]),
        (["0,250", "1,000", "3,800"], {}, "regression", [[0.25], [1], [3.8]]),
        (["1", "5", "1"], {"problem_type": "regression"}, "regression", [[1], [5], [1]]),
        (["1", "5", "1"], {}, "classification", [0, 1, 0]),
        (["0.5", "1.5"] * 2, {"problem_type": "single_label"}, "classification", [0, 1, 0, 1]),
        (["0.5", "1.5"], {"labels": "1.5,0.5"}, "classification", [1, 0]),
        (["a", "b", "a|b"], {"labels": "a|b,a,b"}, "classification", [1, 2, 0]),
        (["a", "b", "a,b"], {"problem_type": "single_label"}, "classification", [0, 2, 1]),
        (["0", "1,0"], {"problem_type": "multi_label"}, "multi_label", [[1, 0], [1, 1]]),
        (["2", "1,2"], {"labels": "2,1"}, "multi_label", [[1, 0], [1, 1]]),
        (["0", "1", "2", "0,1,2"], {"labels": "c,b,a"}, "multi_label", [*np.eye(3), [1, 1, 1]]),
    ],
)
def test_the_problem_is_found_or_stated(cells, options, head, targets, tmp_path):
    found, _, features = encoded(tmp_path / "t.tsv", table("text\tlabel", cells), **options)
    assert found == head
    np.testing.assert_allclose(features.arrays["targets"], targets, rtol=1e-6)


def test_lists_of_one_label_are_classes(tmp_path):
    head, labels, _ = encoded(tmp_path / "t.jsonl", lines([{"label": ["b"]}, {"label": ["a"]}]))
    assert (head, labels) == ("classification", ["a", "b"])


@pytest.mark.parametrize(
    ("name", "header", "label", "wanted"),
    [
        ("stsb", "index\tsentence1\tsentence2\tscore", "3.800", np.float32(3.8)),
        ("rte", "index\tsentence1\tsentence2\tlabel", "not_entailment", 1),
        ("qnli", "index\tquestion\tsentence\tlabel", "entailment", 0),
        ("qqp", "id\tquestion1\tquestion2\tis_duplicate", "1", 1),
        ("wnli", "index\tsentence1\tsentence2\tlabel", "0", 0),
    ],
)
def test_the_rest_of_glue_is_read_as_published(name, header, label, wanted, tmp_path):
    (path := tmp_path / "dev.tsv").write_text(f'{header}\n7\t"first\tsecond\t{label}\n')
    task = Classification(name)
    (pair,) = task.read(Split("dev", str(path), None, True))
    assert (pair.text_a, pair.text_b) == ('"first', "second")
    assert task.encode([pair], Setup(VOCABULARY, 16, task.fixed_labels or "s")).arrays[
        "targets"
    ] == [wanted]


def test_balanced_weights_are_scikit_learns_and_only_for_training(tmp_path):
    cells, path = list("aaaabbc"), tmp_path / "t.tsv"
    weights = encoded(path, table("text\tlabel", cells), class_weights="balanced")[2].arrays[
        "target_weights"
    ]
    np.testing.assert_allclose(weights, sklearn.utils.compute_sample_weight("balanced", cells))
    weights = encoded(path, SAVED_AS["commas"][0], class_weights="balanced")[2].arrays[
        "target_weights"
    ]
    wanted = [sklearn.utils.compute_sample_weight("balanced", x) for x in np.transpose(MARKS)]
    np.testing.assert_allclose(weights, np.transpose(wanted))
    with pytest.raises(UserError, match="no classes to weigh"):
        encoded(path, table("text\tlabel", [0.1, 0.2]), class_weights="balanced")
    task = Classification(options=TextOptions(class_weights="balanced"))
    features = task.encode([InputExample(0, "a", None, "a")], Setup(VOCABULARY, 8, "ab"))
    assert "target_weights" not in features.arrays


def for_model(head, run):
    (task := Classification()).continue_from(head, run)
    return task


def judged(head, cells, predictions, labels):
    task = for_model(head, {"job": "classification"})
    examples = [InputExample(i, f"=text {i}", None, cell) for i, cell in enumerate(cells)]
    arguments = examples, list(np.float32(predictions)), Setup(None, 8, labels)
    reports = {
        name: list(csv.DictReader(io.StringIO(text.lstrip("\ufeff")))) if ".csv" in name else text
        for name, text in task.reports(*arguments).items()
    }
    return task.score(*arguments), reports


def assert_classes(rows, right, chosen):
    wanted = sklearn.metrics.precision_recall_fscore_support(right, chosen, zero_division=0)
    found = [[float(row[name]) for row in rows] for name in ("precision", "recall", "f1", "rows")]
    np.testing.assert_allclose(found, wanted, atol=5e-5)


def test_each_class_is_scored_and_a_missed_one_is_named(caplog):
    rng, labels = np.random.default_rng(0), ["体育", "a = b", "<&>", "-1"]
    right, predictions = rng.integers(4, size=60), rng.dirichlet([1, 1, 1e-3, 1], 60)
    chosen = predictions.argmax(1)
    scores, reports = judged("classification", [labels[i] for i in right], predictions, labels)
    wanted = sklearn.metrics.f1_score(right, chosen, average="macro")
    assert scores["macro_f1"] == pytest.approx(wanted)
    assert_classes(reports["eval_classes.csv"], right, chosen)
    assert [row["label"] for row in reports["eval_classes.csv"]] == labels
    assert "never finds '<&>'" in caplog.text

    wrong = sorted(np.flatnonzero(right != chosen), key=lambda i: -predictions[i].max())
    errors = [(x["text"], x["label"], x["predicted"]) for x in reports["eval_errors.csv"]]
    assert errors == [(f"'=text {i}", labels[right[i]], labels[chosen[i]]) for i in wrong]

    texts = list(ElementTree.fromstring(reports["eval_confusion.svg"]).findall("{*}text"))
    counts = sklearn.metrics.confusion_matrix(right, chosen)
    shown = [int(x.text) for x in texts if x.get("text-anchor") == "middle"]
    assert shown == counts[counts > 0].tolist()
    assert [x.text for x in texts if x.get("text-anchor") == "end"] == labels


def test_a_picture_of_many_classes_keeps_the_confused_ones_and_every_row():
    right = np.arange(200)
    chosen = np.where(right == 150, 199, right)
    picture = confusion.picture(right, chosen, [f"c\x00{i}" for i in right])
    texts = ElementTree.fromstring(picture).findall("{*}text")
    names = [x.text for x in texts if x.get("text-anchor") == "end"]
    assert len(names) == 31 and names[-3:] == ["c 150", "c 199", "(170 others)"]
    assert sum(int(x.text) for x in texts if x.get("text-anchor") == "middle") == 200


def test_sets_and_scores_have_their_own_metrics():
    predictions = np.random.default_rng(0).random((len(SETS), 3))
    scores, reports = judged("multi_label", list(map(",".join, SETS)), predictions, "xyz")
    for mean in ("micro", "macro"):
        wanted = sklearn.metrics.f1_score(MARKS, predictions > 0.5, average=mean)
        assert scores[f"{mean}_f1"] == pytest.approx(wanted)
    assert_classes(reports["eval_classes.csv"], MARKS, predictions > 0.5)

    scores, reports = judged("regression", ["1", "2", "-1", "9"], [[1], [4], [0], [3]], ["score"])
    pearson = np.corrcoef([1, 2, -1, 9], [1, 4, 0, 3])[0, 1]
    assert scores == pytest.approx({"pearson": pearson, "spearman": 0.8, "mae": 9 / 4})
    assert [row["label"] for row in reports["eval_errors.csv"]] == ["9.0", "2.0", "-1.0", "1.0"]
    assert judged("regression", ["1", "2"], [[3], [3]], ["score"])[0]["pearson"] == 0


def test_one_output_is_a_score_and_no_probability():
    for head in ("regression", "classification"):
        assert for_model(head, {}).describer(["0"])(np.float32([7])) == {"score": 7}


def test_a_long_text_gives_its_ends_or_windows_that_cover_it():
    long, short, none = np.arange(25), np.arange(100, 103), np.arange(0)
    ((ends, _),), is_cut = pieces(long, none, 8, "head_tail")
    assert is_cut and ends.tolist() == [0, 1, 19, 20, 21, 22, 23, 24]
    ((tail, _),), is_cut = pieces(long, none, 3, "tail")
    assert is_cut and tail.tolist() == [22, 23, 24]
    windows, is_cut = pieces(short, long, 11, "windows")
    assert not is_cut and all(a.tolist() == [100, 101, 102] and len(b) == 8 for a, b in windows)
    assert [b[0] for _, b in windows] == [0, 5, 11, 17]


def test_a_saved_model_reads_windows_and_takes_their_mean():
    task = for_model("regression", {"job": "classification", "long_texts": "windows"})
    examples = [InputExample(0, text) for text in ("a", "a " * 10, "b")]
    features = task.encode(examples, Setup(VOCABULARY, 8, ["score"]))
    assert features.epoch_size == 4
    assert task.decode(features, np.float32([[1], [2], [6], [3]])) == [1, 4, 3]


def test_a_loss_is_best_where_it_is_lowest():
    history = [{"eval_loss": x, "eval_mcc": x} for x in (0.5, -3, 0.9, 0.9, -3)]
    assert best.evaluations_since_best(history, "eval_loss") == 3
    assert best.evaluations_since_best(history, "eval_mcc") == 2
    assert (
        best.evaluations_since_best([{"eval_f1": 0, "loss": x} for x in (3, 1, 2)], "eval_f1") == 1
    )


def test_one_lucky_row_does_not_make_a_rare_class_go_almost_unpredicted():
    # The two likeliest rows have the class. Its other eight lie among many that lack it.
    targets = np.zeros(300, np.int32)
    targets[[0, 1, 11, 15, 24, 40, 70, 110, 160, 220]] = 1
    chances = np.geomspace(0.8, 1e-3, 300)
    results = Results([], targets, np.c_[1 - chances, chances], ["no", "yes"], np.full(2, 0.5))
    assert 8 <= np.sum(chances > SingleLabel().best_thresholds(results)[1]) <= 20


def test_a_rare_class_that_is_told_apart_perfectly_is_predicted_exactly():
    targets = (np.arange(300) < 15).astype(np.int32)
    chances = np.where(targets, 0.6, np.geomspace(0.2, 1e-3, 300))
    results = Results([], targets, np.c_[1 - chances, chances], ["no", "yes"], np.full(2, 0.5))
    assert np.array_equal(chances > SingleLabel().best_thresholds(results)[1], targets)
