"""The text signatures of a SavedModel, ONNX exports and model cards, with every head."""

import dataclasses
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import tensorflow as tf

import export_model
import modeling
from pert_lib import api
from pert_lib.checkpoints import bundle, sources
from pert_lib.checkpoints.description import Description
from pert_lib.jobs import onnx_runner
from pert_lib.tasks import saved_head
from pert_lib.tasks.heads import HEADS
from pert_lib.tasks.model import TaskModel
from pert_lib.training.run_folder import results
from tests import support

TEXTS = ["The cat, 研究 and 42 singing .", "ox", "a b c d e f g " * 4]
INPUTS = {
    "input_ids": np.int32([[2, 7, 5, 3, 83, 3], [2, 40, 9, 3, 0, 0]]),
    "input_mask": np.int32([[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0]]),
    "segment_ids": np.int32([[0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 0, 0]]),
}


def saved(folder, head, run=(), pools_mean=False, **shape):
    """An untrained model whose weights are large enough to show a wrong step."""
    reference = sources.open_source(str(support.CHECKPOINT))
    config = dataclasses.replace(reference.config, **shape)
    model = (
        TaskModel(config, head, 3, pools_mean=pools_mean) if head else modeling.BertModel(config)
    )
    run = {"max_seq_length": 16, **dict(run)}
    if head and HEADS[head].problem_type:
        run["problem_type"] = HEADS[head].problem_type
    Description(config, reference.vocabulary, run).write(str(folder))
    variables = modeling.named_variables(support.with_large_weights(model))
    bundle.write(f"{folder}/model.ckpt", {name: x.numpy() for name, x in variables.items()})
    return model


def export(source, folder, **flags):
    support.run(export_model, init_checkpoint=source, export_dir=folder, **flags)
    return folder


def under_onnx_runtime(folder, inputs):
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    session = onnx_runner.open_export(str(folder)).session
    return dict(
        zip([x.name for x in session.get_outputs()], session.run(None, inputs), strict=True)
    )


def probabilities(results):
    return [list(result["probabilities"].values()) for result in results]


@pytest.mark.parametrize(
    ("head", "shape"),
    [
        *((head, {}) for head in HEADS),
        (None, {"gelu_approximate": False}),
        (None, {"hidden_act": "relu"}),
    ],
)
def test_onnx_gives_our_outputs(head, shape, tmp_path):
    model = saved(tmp_path, head, **shape)
    theirs = under_onnx_runtime(export(tmp_path, tmp_path / "onnx", format="onnx"), INPUTS)
    for name, ours in (model.serve if head else model)(INPUTS).items():
        np.testing.assert_allclose(theirs[name], ours, rtol=0, atol=1e-4, err_msg=name)


def test_int8_is_close_and_does_not_depend_on_the_rest_of_the_batch(tmp_path):
    ours = saved(tmp_path, None)(INPUTS)["sequence_output"].numpy()
    folder = export(tmp_path, tmp_path / "onnx", format="onnx", int8=True)
    together = under_onnx_runtime(folder, INPUTS)["sequence_output"]
    assert 1e-3 < np.linalg.norm(together - ours) / np.linalg.norm(ours) < 0.05
    alone = under_onnx_runtime(folder, {name: x[1:, :4] for name, x in INPUTS.items()})
    np.testing.assert_allclose(alone["sequence_output"], together[1:, :4], rtol=0, atol=1e-5)


def test_the_api_runs_an_onnx_export(classifier, reader, tmp_path, capsys):
    model = api.load(folder := export(classifier, tmp_path / "classifier", format="onnx"))
    found, wanted = (probabilities(x.classify(TEXTS)) for x in (model, api.load(classifier)))
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5)
    assert model.labels == ["farm", "home"]
    finder = api.load(export(reader, tmp_path / "reader", format="onnx") / "model.onnx")
    assert finder.answer("a ?", "the of  42 and")["start"] == 8

    with pytest.raises(api.UserError, match="no embeddings"):
        model.embed("a")
    (folder / "model.onnx").write_bytes((folder / "model.onnx").read_bytes()[:999])
    with pytest.raises(api.UserError, match="Export it again"):
        api.load(folder)
    flags = {"init_checkpoint": classifier, "export_dir": tmp_path / "other", "int8": True}
    assert "--format=onnx" in support.refusal(capsys, export_model, **flags)


@pytest.mark.slow
def test_an_onnx_export_predicts_without_the_large_libraries(classifier, tagger, tmp_path):
    folders = [
        export(x, tmp_path / str(i), format="onnx") for i, x in enumerate([classifier, tagger])
    ]
    program = """
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras", "sklearn", "pyarrow", "matplotlib"]))
from pert_lib import api
classifier, tagger = map(api.load, sys.argv[1:])
print(classifier.classify("a cat")["label"], tagger.tag("a cat")[0]["text"])
"""
    found = subprocess.check_output([sys.executable, "-c", program, *folders], cwd=support.ROOT)
    assert found == b"home cat\n"


@pytest.mark.slow
def test_a_saved_model_classifies_texts_and_pairs_as_the_api_does(tmp_path):
    saved(tmp_path, "multi_label", {"long_texts": "windows"})
    loaded = tf.saved_model.load(str(export(tmp_path, tmp_path / "served", format="saved_model")))
    model, texts, pairs = api.load(tmp_path), tf.constant(TEXTS), ["", "cat", "b " * 9]
    alone = loaded.signatures["serving_text"](text=texts)
    paired = loaded.signatures["serving_text_pairs"](text=texts, text_pair=tf.constant(pairs))
    for theirs, ours in ((alone, model.classify(TEXTS)), (paired, model.classify(TEXTS, pairs))):
        np.testing.assert_allclose(theirs["probabilities"], probabilities(ours), rtol=0, atol=1e-5)
    assert paired["truncated"].numpy().tolist() == [False, False, True]


@pytest.mark.parametrize("head", [x for x in HEADS if HEADS[x].problem_type])
def test_a_hugging_face_export_states_its_problem_type(head, tmp_path):
    saved(tmp_path, head)
    config = json.loads((export(tmp_path, tmp_path / "hub") / "config.json").read_text())
    assert config["problem_type"] == HEADS[head].problem_type
    assert saved_head.name_in(sources.open_source(str(tmp_path / "hub"))) == head


def test_a_card_has_the_scores_of_the_exported_step_alone_and_no_path(classifier, tmp_path):
    folder = shutil.copytree(classifier, tmp_path / "run")
    best = bundle.steps_in(f"{folder}/best")[-1]
    results.save({"eval_accuracy": 0.125, "global_step": best}, str(folder))
    card = (export(folder, tmp_path / "best") / "README.md").read_text()
    own = support.results(classifier)["eval_accuracy"]  # And not that of a later evaluation.
    assert f"| `eval_accuracy` | `{own:.4f}` |" in card and "| `learning_rate` | `0.003` |" in card
    assert "a local checkpoint" in card and "/" not in card

    (folder / results.TRAINING_SCORES_FILE).write_text('{"eval_accuracy": 0.125, "global_step": 7}')
    history = [{"global_step": step, "eval_accuracy": step / 1000} for step in (100, 150)]
    (folder / "eval_history.jsonl").write_text("".join(json.dumps(x) + "\n" for x in history))
    card = (export(folder / "model.ckpt-150", tmp_path / "last") / "README.md").read_text()
    assert re.findall(r"`eval_accuracy` \| `(.*)`", card) == ["0.1500"]


def test_labels_stay_text_in_a_card(tmp_path):
    saved(tmp_path, "classification", {"labels": ["<img src=x>", "a|b\n# c", "`[x](y)`"]})
    card = (export(tmp_path, tmp_path / "hub") / "README.md").read_text()
    rows = ["| `0` | `<img src=x>` |", r"| `1` | `a\|b # c` |", "| `2` | `` `[x](y)` `` |"]
    assert card.splitlines()[-3:] == rows and "No scores were recorded" in card
