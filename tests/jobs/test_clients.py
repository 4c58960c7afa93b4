"""Exports in the libraries that serve them, from raw text."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tokenizers

from pert_lib import api
from pert_lib.checkpoints import tokenizer_files
from pert_lib.checkpoints.model_files import in_folder
from tests import support
from tests.jobs.test_graph_tokenizer import awkward_texts, awkward_vocabulary

TEXTS = [
    "The CAT",
    "the " * 200 + "ox",
    "a [SEP] ox [MASK]",
    "ox\ue000 ΑΣ é\u200bb",
    "研究 a\u2028b\x00c",
    "b" * 150 + " ox",
    "",
]
KEPT = {"special_tokens": ("S", "<E>", "#"), "added_tokens": ("研",)}
TRANSFORMERS = """
import json, sys, sentence_transformers, transformers as hf
texts, classifier, encoder = json.loads(sys.argv[1]), *sys.argv[2:]
ids = hf.AutoTokenizer.from_pretrained(classifier)(texts, add_special_tokens=False).input_ids
found = hf.pipeline("text-classification", classifier, top_k=None)(texts, truncation=True)
chances = [[x["score"] for x in sorted(row, key=lambda x: x["label"])] for row in found]
vectors = sentence_transformers.SentenceTransformer(encoder).encode(texts)
print(json.dumps([ids, chances, vectors.tolist()]))
"""
ONNX_RUNTIME = """
import json, sys
sys.modules.update(dict.fromkeys(["pert_lib", "tensorflow", "keras", "torch", "transformers"]))
import onnxruntime, tokenizers
texts, results = json.loads(sys.argv[1]), []
for folder, output in zip(sys.argv[2:], ["probabilities", "sentence_embedding"]):
    rows = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").encode_batch(texts)
    inputs = {
        "input_ids": [row.ids for row in rows],
        "input_mask": [row.attention_mask for row in rows],
        "segment_ids": [row.type_ids for row in rows],
    }
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    results.append(session.run([output], inputs)[0].tolist())
print(json.dumps(results))
"""


@pytest.mark.parametrize(
    ("do_lower_case", "rules"),
    [
        (True, {}),
        (True, KEPT),
        (False, {"strip_accents": True, "tokenize_chinese_chars": False, **KEPT}),
    ],
)
def test_a_tokenizer_json_alone_gives_our_ids_and_reads_back(do_lower_case, rules, tmp_path):
    vocabulary, texts = awkward_vocabulary(do_lower_case, rules), awkward_texts()
    tokenizer_files.write_pipeline(vocabulary, str(tmp_path))
    pipeline = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    again = tokenizer_files.read(in_folder(str(tmp_path))).tokenizer
    for text in texts:
        tokens = vocabulary.tokenizer.tokenize(text)
        assert [vocabulary.tokens[x] for x in pipeline.encode(text).ids[1:-1]] == tokens, text
        assert again.tokenize(text) == tokens


@pytest.fixture(scope="module")
def models(classifier, tmp_path_factory):
    """A classifier that keeps the end of a long text, and an encoder that keeps its beginning."""
    path = support.with_run(classifier, tmp_path_factory.mktemp("cutting"), long_texts="tail")
    return api.load(path), api.load(support.CHECKPOINT, max_seq_length=24)


def test_a_kept_word_is_found_only_as_a_word(tmp_path):
    vocabulary = awkward_vocabulary(True, {}).with_kept_tokens(["of ox"])
    tokenizer_files.write_pipeline(vocabulary, str(tmp_path))
    text, pipeline = "Of OX, of oxa", tokenizers.Tokenizer.from_file(f"{tmp_path}/tokenizer.json")
    tokens = [vocabulary.tokens[x] for x in pipeline.encode(text).ids[1:-1]]
    assert tokens == vocabulary.tokenizer.tokenize(text) and tokens.count("of ox") == 1


def served(program, kind, models, folder):
    for index, model in enumerate(models):
        model.export(folder / str(index), kind)
    command = [sys.executable, "-c", program, json.dumps(TEXTS), folder / "0", folder / "1"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def assert_ours(chances, vectors, models):
    classifier, encoder = models
    wanted = [list(x["probabilities"].values()) for x in classifier.classify(TEXTS)]
    np.testing.assert_allclose(chances, wanted, rtol=0, atol=1e-4)
    np.testing.assert_allclose(vectors, encoder.embed(TEXTS), rtol=0, atol=1e-4)


@pytest.mark.slow
def test_transformers_and_sentence_transformers_give_our_results(models, tmp_path):
    support.needs("sentence_transformers")
    ids, chances, vectors = served(TRANSFORMERS, "huggingface", models, tmp_path)
    assert ids == [row.tolist() for row in models[0].tokenizer.encode_batch(TEXTS).rows()]
    assert_ours(chances, vectors, models)
    assert api.load(tmp_path / "0").classify(TEXTS) == models[0].classify(TEXTS)


@pytest.mark.slow
def test_onnx_runtime_and_tokenizers_alone_give_our_results(models, tmp_path):
    assert_ours(*served(ONNX_RUNTIME, "onnx", models, tmp_path), models)


@pytest.mark.slow
def test_a_saved_model_embeds_raw_text_and_takes_an_empty_batch(models, tmp_path):
    models[1].export(tmp_path, "saved_model")
    serve = tf.saved_model.load(tmp_path).signatures["serving_text"]
    found = serve(text=tf.constant(TEXTS))["sentence_embedding"]
    np.testing.assert_allclose(found, models[1].embed(TEXTS), rtol=0, atol=1e-4)
    assert serve(text=tf.constant([], tf.string))["sentence_embedding"].shape == (0, 32)
