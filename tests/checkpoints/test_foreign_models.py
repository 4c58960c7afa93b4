"""A model from elsewhere gives the outputs that it gave there, or is refused by name."""

import json
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy

import export_model
import run_classifier
from objectives import MaskedLM
from pert_lib import api
from pert_lib.checkpoints import (
    bundle,
    huggingface,
    loading,
    model_config,
    model_files,
    resolution,
    sources,
)
from pert_lib.files import hub
from pert_lib.messages import UserError
from pert_lib.settings.common import ModelSettings
from pert_lib.tasks import saved_head
from tests import support

TOKENS = [*support.VOCAB.read_text().split()[:-4], "schön", "schon", "Schon", "研究"]
TEXTS = ["Schön 研究 the", "a<e1>COVID-19</e1> <E1> xcovid-19s", "The  New York new  york 京都", ""]
# Each as some release of transformers saves it.
TOKENIZERS = {
    "accents": {"tokenizer_config.json": {"do_lower_case": True, "strip_accents": False}},
    "cased": {"tokenizer_config.json": {"do_lower_case": False, "strip_accents": True}},
    "chinese": {"tokenizer_config.json": {"tokenize_chinese_chars": False}},
    "added": {
        "added_tokens.json": {"covid-19": 96, "new york": 97, "京都": 98, "<e1>": 99},
        "special_tokens_map.json": {"additional_special_tokens": ["<e1>"]},
        "tokenizer_config.json": {"additional_special_tokens": ["<e1>"]},
    },
    "decoder": {
        "tokenizer_config.json": {
            "added_tokens_decoder": {
                "96": {"content": "</e1>", "special": True, "normalized": False},
                "97": {"content": "Covid", "special": False, "normalized": True},
                "98": {"content": "York", "special": False, "normalized": False},
            }
        }
    },
}
TRANSFORMERS = """
import json, sys, torch, transformers as hf
texts, results = json.loads(sys.argv[1]), {}
for folder in sys.argv[2:]:
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    tokenizer.save_pretrained(folder + "-again")
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    logits = hf.AutoModelForSequenceClassification.from_pretrained(folder)(**batch).logits
    results[folder] = tokenizer(texts, add_special_tokens=False).input_ids, logits[:, 0].tolist()
print(json.dumps(results))
"""


def model_folder(folder, contents=(), weights=(), outputs=1, **config):
    """A scorer as transformers saves one. A weight of None is left out."""
    folder.mkdir()
    arrays = bundle.read(str(support.CHECKPOINT))
    arrays = {name: x for name, x in arrays.items() if name.startswith("bert/")}
    words, rng = "bert/embeddings/word_embeddings", np.random.default_rng(0)
    arrays[words] = rng.normal(size=(100, 32)).astype("f")
    arrays["output_weights"] = rng.normal(size=(outputs, 32)).astype("f")
    arrays["output_bias"] = np.full(outputs, 7, "f")
    stored = huggingface.to_pytorch(arrays) | dict(weights)
    stored = {name: x for name, x in stored.items() if x is not None}
    safetensors.numpy.save_file(stored, folder / "model.safetensors", {"format": "pt"})
    config = {"vocab_size": 100, "id2label": {n: f"LABEL_{n}" for n in range(outputs)}} | config
    shape = json.loads((support.REFERENCE / "bert_config.json").read_text())
    described = {"config.json": shape | {"model_type": "bert"} | config}
    for name, values in (described | dict(contents)).items():
        (folder / name).write_text(json.dumps(values))
    (folder / "vocab.txt").write_text("\n".join(TOKENS) + "\n")
    return str(folder)


def ids_of(folder):
    tokenizer = model_files.load_vocabulary(folder, None).tokenizer
    return [row.tolist() for row in tokenizer.encode_batch(TEXTS).rows()]


@pytest.mark.slow
def test_ids_and_scores_are_those_of_transformers_before_and_after_an_export(tmp_path):
    support.needs("transformers")
    folders = [model_folder(tmp_path / name, contents) for name, contents in TOKENIZERS.items()]
    for folder in folders:
        support.run(export_model, init_checkpoint=folder, export_dir=f"{folder}-out")
    command = [sys.executable, "-c", TRANSFORMERS, json.dumps(TEXTS), *folders]
    command += [f"{folder}-out" for folder in folders]
    theirs = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    for folder in folders:
        assert theirs[f"{folder}-out"][0] == theirs[folder][0] == ids_of(folder), folder
        assert ids_of(f"{folder}-again") == ids_of(f"{folder}-out-again") == ids_of(folder), folder
    scores = [result["score"] for result in api.load(folders[3]).classify(TEXTS)]
    np.testing.assert_allclose(scores, theirs[folders[3]][1], rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", ["huggingface", "tf1"])
def test_added_tokens_and_accents_are_kept_and_exported(kind, tmp_path):
    folder = model_folder(tmp_path / "in", TOKENIZERS["added"] | TOKENIZERS["accents"])
    support.run(export_model, init_checkpoint=folder, export_dir=tmp_path / "out", format=kind)
    for source in map(sources.open_source, (folder, f"{tmp_path}/out")):
        for flags in (ModelSettings(), ModelSettings(vocab_file=f"{folder}/vocab.txt")):
            tokens = resolution.resolve(flags, source)[1].tokenizer.tokenize("Schön<e1>COVID-19")
            assert tokens == ["schön", "<e1>", "covid-19"]


def test_a_head_with_one_output_gives_its_score(tmp_path):
    folder = model_folder(tmp_path / "in", weights={"classifier.weight": np.zeros((1, 32), "f")})
    (tmp_path / "pairs.tsv").write_text("sentence1\tsentence2\na\tb\nc\td\n")
    flags = {"predict_file": tmp_path / "pairs.tsv", "output_dir": tmp_path, "do_predict": True}
    support.run(run_classifier, init_checkpoint=folder, **flags)
    assert (tmp_path / "test_results.tsv").read_text() == "7.0\n7.0\n"


def test_a_classifier_reads_as_much_as_it_does_in_transformers(tmp_path):
    folder = model_folder(tmp_path / "in", **tokenizer_config(model_max_length=8))
    found = api.load(folder).classify(["a " * 5, "a " * 6, "a " * 20])
    assert found[0] != found[1] == found[2]
    (tmp_path / "new.csv").write_text("text\n" + "a " * 20)
    flags = {"predict_file": tmp_path / "new.csv", "output_dir": tmp_path / "out"}
    support.run(run_classifier, init_checkpoint=folder, **flags)
    assert np.loadtxt(tmp_path / "out/test_results.tsv") == pytest.approx(
        found[1]["score"], abs=1e-5
    )


def tokenizer_config(**values):
    return {"contents": {"tokenizer_config.json": values}}


REFUSED = {
    "model_type modernbert": {"model_type": "modernbert"},
    "position_embedding_type": {"position_embedding_type": "relative_key"},
    "is_decoder": {"is_decoder": True},
    "pruned_heads": {"pruned_heads": {"0": [1]}},
    "auto_map": {"auto_map": {"AutoModel": "mine.Model"}},
    "quantization_config": {"quantization_config": {"bits": 8}},
    "hidden_act": {"hidden_act": "silu"},
    "problem_type": {"problem_type": "ordinal_regression", "outputs": 3},
    "adapter_config": {"contents": {"adapter_config.json": {}}},
    "tokenizer_class": tokenizer_config(tokenizer_class="BertJapaneseTokenizer"),
    "do_basic_tokenize": tokenizer_config(do_basic_tokenize=False),
    "never_split": tokenizer_config(never_split=["[MASK]", "ox"]),
    "truncation_side": tokenizer_config(truncation_side="left"),
    "sep_token": tokenizer_config(sep_token={"content": "</s>"}),
    "model_input_names": tokenizer_config(model_input_names=["input_ids"]),
    "do_lower_case must be": tokenizer_config(do_lower_case="false"),
    "single_word": tokenizer_config(
        added_tokens_decoder={96: {"content": "q", "single_word": 1, "special": 1}}
    ),
    "not as transformers saves": tokenizer_config(added_tokens_decoder=[1]),
    "normalizer.type": {"contents": {"tokenizer.json": {"normalizer": {"type": "NFKC"}}}},
    "'far' has the id 98": {"contents": {"added_tokens.json": {"far": 98}}},
    "'##q'": {"contents": {"added_tokens.json": {"##q": 96}}},
    "crf/transitions": {"weights": {"crf.transitions": np.ones((2, 2), "f")}},
    "task_type_embeddings": {
        "weights": {"bert.embeddings.task_type_embeddings.weight": np.ones((2, 32), "f")}
    },
    "lacks output_bias": {"weights": {"classifier.bias": None}},
    "no pooler": {"weights": dict.fromkeys(["bert.pooler.dense.weight", "bert.pooler.dense.bias"])},
    "output_bias is not finite": {"weights": {"classifier.bias": np.float32(["nan"])}},
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_change_the_outputs_is_refused_by_name(name, tmp_path_factory):
    folder = model_folder(tmp_path_factory.mktemp("refused") / "in", **REFUSED[name])
    with pytest.raises(UserError, match=name):
        api.load(folder).classify(["a"])


@pytest.mark.parametrize(
    ("problem", "head"),
    [("multi_label_classification", "multi_label"), ("regression", "regression")],
)
def test_the_problem_type_says_which_head_a_classifier_is(problem, head, tmp_path):
    outputs = 1 if head == "regression" else 3
    folder = model_folder(tmp_path / "in", outputs=outputs, problem_type=problem)
    assert saved_head.name_in(sources.open_source(folder)) == head


def test_a_decoder_of_its_own_is_refused_for_the_mlm_head(tmp_path):
    decoder = {"cls.predictions.decoder.weight": np.ones((100, 32), "f")}
    source = sources.open_source(model_folder(tmp_path / "in", weights=decoder))
    with pytest.raises(UserError, match="tie_word_embeddings"):
        loading.assign(source, MaskedLM(source.config))


def test_weights_that_differ_only_at_their_end_have_different_fingerprints(tmp_path):
    first = sources.open_source(model_folder(tmp_path / "a"))
    path = shutil.copytree(tmp_path / "a", tmp_path / "b") / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    second = sources.open_source(str(path))
    assert first.earlier_fingerprints == second.earlier_fingerprints
    assert first.fingerprint != second.fingerprint


@pytest.mark.parametrize("form", [{}, {"model_type": "bert"}])
def test_a_misspelt_key_of_a_config_is_named(form, tmp_path, caplog):
    (tmp_path / "c.json").write_text(json.dumps({"vocab_size": 9, "num_heads": 4} | form))
    model_config.read(f"{tmp_path}/c.json")
    assert "ignoring 'num_heads'" in caplog.text and "num_attention_heads is 12" in caplog.text


@pytest.mark.parametrize("status", [503, 429, None])
def test_a_hub_that_fails_is_not_taken_to_lack_the_file(status, monkeypatch):
    def download(name, filename, revision):
        if filename == "config.json":
            return "a cached file"
        raise FileNotFoundError from type("Outage", (OSError,), {"response": response})()

    response = mock.Mock(status_code=status)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(UserError, match="failed to send"):
        hub.download("some/model", "tokenizer_config.json")
    response.status_code = 404
    assert hub.download("some/model", "tokenizer_config.json") is None


def test_two_vocabularies_that_disagree_are_refused(tmp_path):
    ids = {token: index for index, token in enumerate(TOKENS)}
    ids["a"], ids["b"] = ids["b"], ids["a"]
    folder = model_folder(tmp_path / "model", {"tokenizer.json": {"model": {"vocab": ids}}})
    with pytest.raises(UserError, match="The token 'b' has the id"):
        api.load(folder)


def test_a_quantized_head_is_refused_by_name(tmp_path):
    folder = model_folder(
        tmp_path / "model", weights={"classifier.weight": np.ones((1, 32), "int8")}
    )
    with pytest.raises(UserError, match=r"classifier.weight is quantized \(I8\)"):
        api.load(folder)


@pytest.mark.parametrize("names", ["aa", "abc"])
def test_labels_that_do_not_name_the_outputs_are_warned_of(names, tmp_path, caplog):
    folder = model_folder(tmp_path / "model", outputs=2, id2label=dict(enumerate(names)))
    assert api.load(folder).labels == ["0", "1"]
    assert "do not name the head's 2 outputs" in caplog.text
