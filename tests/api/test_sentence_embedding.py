"""`embed` with models of sentence-transformers."""

import json
import shutil

import numpy as np
import pytest

import export_model
from pert_lib import api
from tests import support

LONG = "The cat is in bed . " * 4


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    support.run(export_model, init_checkpoint=support.CHECKPOINT, export_dir=folder)
    return folder


def with_modules(encoder, folder, pooling, *later):
    shutil.copytree(encoder, folder)
    kinds = enumerate(["Transformer", "Pooling", *later])
    modules = [
        {"path": f"{i}_{x}" * bool(i), "type": f"sentence_transformers.models.{x}"}
        for i, x in kinds
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 10}')
    return folder


@pytest.mark.parametrize(
    "pooling",
    [
        {"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True},
        {"pooling_mode": ["cls", "max"]},
    ],
)
def test_pooling_normalisation_and_length_are_the_models_own(pooling, encoder, tmp_path):
    model = api.load(with_modules(encoder, tmp_path / "model", pooling, "Normalize"))
    tokens = ["[CLS]", *model.tokenizer.tokenize(LONG)[:8], "[SEP]"]
    ids = np.array([model.tokenizer.convert_tokens_to_ids(tokens)])
    states = np.array(model.encoder({"input_ids": ids})["sequence_output"][0])
    wanted = np.concatenate([states[0], states.max(0)])
    np.testing.assert_allclose(
        model.embed(["a", LONG])[1], wanted / np.linalg.norm(wanted), atol=1e-6
    )


def test_an_export_embeds_alike_and_a_named_pooling_is_the_bare_encoders(encoder, tmp_path):
    folder = with_modules(encoder, tmp_path / "model", {"pooling_mode": "cls"}, "Normalize")
    support.run(export_model, init_checkpoint=folder, export_dir=tmp_path / "onnx", format="onnx")
    model, exported = api.load(folder), api.load(tmp_path / "onnx")
    np.testing.assert_allclose(exported.embed(LONG), model.embed(LONG), atol=1e-5)
    np.testing.assert_array_equal(model.embed(LONG, "mean"), api.load(encoder).embed(LONG))


@pytest.mark.parametrize(
    ("pooling", "later", "cause"),
    [
        ({}, ["Dense"], "Pooling, Dense"),
        ({"pooling_mode": "median"}, [], "median"),
        ([], [], "config.json"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(pooling, later, cause, encoder, tmp_path):
    model = api.load(with_modules(encoder, tmp_path / "model", pooling, *later))
    with pytest.raises(api.UserError, match=f"{cause}.*pooling='mean'"):
        model.embed("a")
