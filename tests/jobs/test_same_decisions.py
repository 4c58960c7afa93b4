"""Every route to a prediction gives one decision: the script, the API, and each export."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tokenizers

import export_model
import run_classifier
import run_ner
import run_squad
import run_wor
from pert_lib import api
from pert_lib.tasks.heads import HEADS
from tests import support
from tests.jobs.test_serving import export, saved, under_onnx_runtime

TEXTS = [x for document in support.documents(6) for x in document if len(x.split()) < 9]
LABELS = ["x", "y", "z"]
RUNS = {
    "classification": {"labels": LABELS},
    "multi_label": {"labels": LABELS},
    "regression": {"labels": LABELS},
    "tagging": {"labels": ["O", "PER", "LOC"]},
    "span": {},
    "pointer": {"job": "word_order", "min_confidence": 0.3},
    "positions": {"job": "word_order", "min_confidence": 0.3},
}
# A kind of model is a head's name, and then "+mean" if it pools by the mean.
KINDS = [*HEADS, "classification+mean"]
WITH_THRESHOLDS = ("classification", "multi_label", "classification+mean")
TRANSFORMERS = """
import json, re, sys, transformers as hf
texts, classes, labels, by_mean = json.loads(sys.argv[1]), *sys.argv[2:]
top = lambda folder: [x["label"] for x in hf.pipeline("text-classification", folder)(texts)]
card = open(f"{labels}/README.md").read().partition("## Thresholds")[2].partition("##")[0]
least = dict(re.findall("`(.*)` . `(.*)`", card))
rows = hf.pipeline("text-classification", labels, top_k=None)(texts)
chosen = [sorted(x["label"] for x in row if x["score"] > float(least[x["label"]])) for row in rows]
print(json.dumps([top(classes), chosen, top(by_mean)]))
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A model of each kind. Its thresholds give other answers than the usual ones would."""
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in KINDS}
    for kind, folder in folders.items():
        head, _, pooling = kind.partition("+")
        saved(folder, head, RUNS[head], pools_mean=bool(pooling))
        if kind in WITH_THRESHOLDS:
            usual = (model := api.load(folder)).classify(TEXTS)
            means = {x: np.mean([row["probabilities"][x] for row in usual]) for x in LABELS}
            run = json.loads((path := folder / "pert_run.json").read_text())
            path.write_text(json.dumps(run | {"thresholds": means}))
            assert in_the_api(folder, head) != [decision(x) for x in model.classify(TEXTS)]
    return folders


def decision(answer):
    scores = np.round(list(answer.get("scores", {}).values()), 3).tolist()
    return answer.get("label", answer.get("labels", scores))


def in_the_api(folder, kind):
    model, head = api.load(folder), kind.partition("+")[0]
    match HEADS[head].task:
        case "entities":
            return [[(x["type"], x["text"]) for x in row] for row in model.tag(TEXTS)]
        case "questions":
            return [x["text"] for x in model.answer("a ?", TEXTS)]
        case "word_order":
            return model.reorder(TEXTS)
    return [decision(x) for x in model.classify(TEXTS)]


def in_the_script(folder, kind, out):
    head = kind.partition("+")[0]

    def run(script, result):
        support.run(script, init_checkpoint=folder, predict_file=path, output_dir=out)
        return (out / result).read_text().splitlines()

    rows = ({"text": x, "context": x, "question": "a ?"} for x in TEXTS)
    (path := out / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    match HEADS[head].task:
        case "entities":
            rows = map(json.loads, run(run_ner, "test_entities.jsonl"))
            return [[(x["type"], x["text"]) for x in row["entities"]] for row in rows]
        case "questions":
            return list(json.loads("".join(run(run_squad, "predictions.json"))).values())
        case "word_order":
            return run(run_wor, "corrected.txt")
    if head == "regression":
        return np.loadtxt(run(run_classifier, "test_results.tsv")).round(3).tolist()
    lines = run(run_classifier, "test_labels.txt")
    return lines if head == "classification" else [x.split(",") if x else [] for x in lines]


@pytest.mark.slow
@pytest.mark.parametrize("head", KINDS)
def test_the_script_the_api_and_the_exports_decide_alike(head, models, tmp_path):
    wanted = in_the_api(models[head], head)
    assert len(set(map(str, wanted))) > 1
    assert in_the_script(models[head], head, tmp_path) == wanted
    for kind in ("huggingface", "tf1", "onnx"):
        assert in_the_api(export(models[head], tmp_path / kind, format=kind), head) == wanted


def from_outputs(outputs):
    if "decisions" in outputs:
        return [np.array(LABELS)[row].tolist() for row in np.asarray(outputs["decisions"])]
    return [LABELS[index] for index in np.argmax(outputs["probabilities"], 1)]


@pytest.mark.slow
@pytest.mark.parametrize("head", WITH_THRESHOLDS)
def test_a_graph_gives_our_decisions_to_a_client_that_knows_no_thresholds(head, models, tmp_path):
    wanted, folder = in_the_api(models[head], head), tmp_path / "onnx"
    export(models[head], folder, format="onnx")
    rows = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").encode_batch(TEXTS)
    names = {"input_ids": "ids", "input_mask": "attention_mask", "segment_ids": "type_ids"}
    inputs = {ours: [getattr(row, theirs) for row in rows] for ours, theirs in names.items()}
    assert from_outputs(under_onnx_runtime(folder, inputs)) == wanted

    served = tf.saved_model.load(export(models[head], tmp_path / "served", format="saved_model"))
    assert from_outputs(served.signatures["serving_text"](text=tf.constant(TEXTS))) == wanted


@pytest.mark.slow
def test_transformers_gives_our_decisions_with_the_card_alone(models, tmp_path):
    support.needs("transformers")
    folders = [export(models[head], tmp_path / head) for head in WITH_THRESHOLDS]
    command = [sys.executable, "-c", TRANSFORMERS, json.dumps(TEXTS), *folders]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert found == [in_the_api(models[head], head) for head in WITH_THRESHOLDS]


@pytest.mark.parametrize("kind", ["huggingface", "tf1", "onnx"])
def test_what_a_killed_export_left_is_replaced_but_no_other_file(kind, tmp_path, capsys):
    flags = {"init_checkpoint": support.CHECKPOINT, "export_dir": tmp_path, "format": kind}
    support.run(export_model, **flags)
    (tmp_path / ".unfinished").touch()  # As if it was killed just before its end.
    (tmp_path / "notes.txt").touch()
    assert "already holds notes.txt" in support.refusal(capsys, export_model, **flags)
    (tmp_path / "notes.txt").unlink()
    support.run(export_model, **flags)
    assert "already holds" in support.refusal(capsys, export_model, **flags)
