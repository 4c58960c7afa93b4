"""Each export in its own consumer, and read back. Those with transformers need the extra."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import export_model
import modeling
from pert_lib import api
from pert_lib.checkpoints import bundle, sources
from pert_lib.jobs import trained
from pert_lib.tasks import saved_head
from tests import support

MODELS = ("plain", "classifier", "tagger", "reader")
INPUTS = {
    "input_ids": [[2, 7, 5, 3, 83, 3], [2, 40, 9, 3, 0, 0]],
    "input_mask": [[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0]],
    "segment_ids": [[0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 0, 0]],
}
SERVING = """
import json, sys, tensorflow as tf
inputs, results = {k: tf.constant(v) for k, v in json.loads(sys.argv[1]).items()}, []
for folder in sys.argv[2:]:
    signatures = tf.saved_model.load(folder).signatures
    out = signatures["serving_default"](**inputs)
    texts = {"text": tf.constant(["C  a", "9 é"]), "text_pair": tf.constant(["the", ""])}
    from_text = signatures["serving_text_pairs"](**texts)
    for name in out:
        tf.debugging.assert_near(from_text[name], out[name], atol=1e-6)
    if "classifier" not in folder.rpartition("/")[2]:
        assert from_text["token_ends"].numpy().tolist() == [[0, 1, 4, 0, 3, 0], [0, 1, 3, 0, 0, 0]]
    if "start_logits" in out:
        out = {"logits": tf.stack([out["start_logits"], out["end_logits"]], -1)}
    results.append(out.get("logits", out.get("sequence_output")).numpy().tolist())
assert not {"modeling", "tensorflow_text"} & set(sys.modules)
print(json.dumps(results))
"""
TRANSFORMERS = """
import json, sys, torch, transformers as hf
inputs, results = [torch.tensor(v) for v in json.loads(sys.argv[1]).values()], []
kinds = "", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"
for kind, folder in zip(kinds, sys.argv[2:]):
    model, info = getattr(hf, "AutoModel" + kind).from_pretrained(folder, output_loading_info=True)
    assert not info["missing_keys"], info
    out = model(*inputs)
    results.append((torch.stack(out[:2], -1) if "Question" in kind else out[0]).tolist())
assert hf.pipeline("text-classification", sys.argv[3])("The CAT")[0]["label"] == "home"
assert hf.pipeline("ner", sys.argv[4])("to sing 42 .")[0]["entity"] == "B-NUMBER"
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def models(plain, classifier, tagger, reader):
    return dict(zip(MODELS, map(str, (plain, classifier, tagger, reader)), strict=True))


@pytest.fixture(scope="module")
def exports(models, tmp_path_factory):
    root = tmp_path_factory.mktemp("exports")
    for name, folder in models.items():
        for kind in ("huggingface", "tf1", "saved_model"):
            support.run(
                export_model, init_checkpoint=folder, export_dir=root / kind / name, format=kind
            )
    return root


def our_outputs(folder):
    source, inputs = sources.open_source(folder), {k: tf.constant(v) for k, v in INPUTS.items()}
    if not saved_head.name_in(source):
        return api.load(folder).encoder(inputs)["sequence_output"].numpy()
    model = trained.restore(source, source.config)
    places = {"starts": tf.constant([0, 6]), "lengths": tf.constant([6, 4])}
    return model.logits(inputs | places).numpy()


@pytest.mark.parametrize(
    ("kind", "program"),
    [("saved_model", SERVING), ("huggingface", TRANSFORMERS)],
    ids=["serving", "transformers"],
)
@pytest.mark.slow
def test_an_export_gives_our_outputs_in_its_consumer(kind, program, models, exports):
    if kind == "huggingface":
        support.needs("transformers")
    command = [
        sys.executable,
        "-c",
        program,
        json.dumps(INPUTS),
        *(exports / kind / x for x in MODELS),
    ]
    done = subprocess.run(command, cwd=exports, stdout=subprocess.PIPE, check=True)
    for folder, theirs in zip(models.values(), json.loads(done.stdout), strict=True):
        ours = our_outputs(folder)
        real = np.array(INPUTS["input_mask"], bool) if ours.ndim == 3 else ...
        np.testing.assert_allclose(np.array(theirs)[real], ours[real], rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", ["huggingface", "tf1", "saved_model"])
@pytest.mark.parametrize("name", MODELS)
def test_an_export_reads_back_identical(name, kind, models, exports):
    before, after = map(sources.open_source, (models[name], f"{exports}/{kind}/{name}"))
    assert (after.config, after.vocabulary, saved_head.name_in(after)) == (
        before.config,
        before.vocabulary,
        saved_head.name_in(before),
    )
    assert after.run.get("labels") == before.run.get("labels")
    weights = before.arrays.keys() - {"global_step", bundle.VERSION_KEY}
    if kind == "saved_model":
        weights = {key for key in weights if not key.startswith(("cls/perlm", "cls/predictions"))}
    np.testing.assert_equal(*({key: x.arrays[key] for key in weights} for x in (after, before)))


def test_a_tf1_export_has_the_variables_that_the_original_wrote(tmp_path):
    support.run(
        export_model,
        init_checkpoint=support.REFERENCE / "model.ckpt-10",
        export_dir=tmp_path,
        format="tf1",
    )
    theirs = bundle.shapes(str(support.CHECKPOINT))
    theirs.pop("global_step", None)
    assert bundle.shapes(f"{tmp_path}/bert_model.ckpt") == theirs
    assert modeling.BertConfig.from_json_file(tmp_path / "bert_config.json").gelu_approximate


def test_a_folder_in_use_is_not_overwritten(plain, capsys):
    message = support.refusal(capsys, export_model, init_checkpoint=plain, export_dir=plain)
    assert "Choose an empty or new folder" in message
