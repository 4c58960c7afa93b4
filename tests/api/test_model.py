import concurrent.futures
import json

import numpy as np
import pytest

import extract_features
import run_classifier
from pert_lib import api
from pert_lib.checkpoints import sources
from pert_lib.jobs import trained
from tests import support


def test_classify(classifier):
    model = api.load(classifier)
    assert [x["label"] for x in model.classify(["a b the cat", "to ox"])] == ["home", "farm"]
    assert model.classify([]) == []
    with pytest.raises(api.UserError, match="None is no string"):
        model.classify(["the cat", None])
    with pytest.raises(api.UserError, match="pass its column"):
        model.classify({"text": ["the cat"]})
    with pytest.raises(api.UserError, match="no trained span head"):
        model.answer(["a"], ["b"])


def test_one_string_gives_one_result_and_pairs_with_each_of_a_list(classifier):
    model = api.load(classifier)
    assert model.classify("the cat") == model.classify(["the cat"])[0]
    assert model.classify("a", "ox") == model.classify(["a"], ["ox"])[0]
    assert model.classify("a", ["ox", "cat"]) == model.classify(["a", "a"], ["ox", "cat"])
    assert model.embed("a").shape == (32,)


def test_batches_sorted_by_length_give_the_results_of_the_script(classifier, tmp_path):
    texts = [" ".join(document) for document in support.documents(60)]
    (path := tmp_path / "test.csv").write_text("text\n" + "\n".join(texts))
    flags = {"init_checkpoint": classifier, "output_dir": tmp_path / "out", "predict_file": path}
    support.run(run_classifier, **flags, do_predict=True)
    found = [list(x["probabilities"].values()) for x in api.load(classifier).classify(texts)]
    np.testing.assert_allclose(found, np.loadtxt(tmp_path / "out/test_results.tsv"), atol=1e-5)


def test_it_says_when_a_text_is_cut(classifier, tmp_path, caplog):
    api.load(classifier, max_seq_length=8).classify("a " * 30)  # It reads in windows.
    model = api.load(support.with_run(classifier, tmp_path, long_texts="head"), max_seq_length=8)
    model.classify(["a " * 6])
    assert not caplog.text
    model.classify(["a " * 6, "a " * 7])
    model.embed("a " * 7)
    assert "1 of 2 texts to the first 8" in caplog.text and "1 of 1 text " in caplog.text


@pytest.mark.slow
def test_threads_load_and_share_models(classifier):
    texts = [[text] for document in support.documents(8) for text in document]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        shared, alone = pool.map(api.load, [classifier] * 2)
        assert list(pool.map(shared.classify, texts)) == list(map(alone.classify, texts))


def test_named_tokens_are_kept_whole():
    model = api.load(support.CHECKPOINT, keep_tokens=["[MASK]"])
    assert model.tokenizer.tokenize("A[MASK]b") == ["a", "[MASK]", "b"]
    with pytest.raises(api.UserError, match="has no <e1> to keep whole"):
        api.load(support.CHECKPOINT, keep_tokens=["<e1>"])


def test_answer(reader):
    found, none = api.load(reader).answer(["a ?"] * 2, ["the of  42 and", "the of and"])
    assert (found["text"], found["start"], found["end"], none["text"]) == ("42", 8, 10, "")


def test_tag(tagger):
    cat = {"type": "ANIMAL", "text": "cat", "start": 4, "end": 7}
    model, source = api.load(tagger), sources.open_source(str(tagger))
    tokens = model.tokenizer.tokenize("the cat is in .")
    ids = model.tokenizer.convert_tokens_to_ids(["[CLS]", *tokens, "[SEP]"])
    served = trained.restore(source, source.config).serve({"input_ids": np.array([ids])})
    cat["score"] = pytest.approx(np.max(served["probabilities"][0, 2]), abs=1e-5)
    assert model.tag(["", "the cat is in ."]) == [[], [cat]]


def test_reorder(repairer):
    assert api.load(repairer).reorder(["a b c e d f"]) == ["a b c d e f"]


def test_embeddings_and_extracted_features_are_the_encoders_states(tmp_path):
    model = api.load(support.CHECKPOINT)
    ids = np.array([model.tokenizer.convert_tokens_to_ids(["[CLS]", "a", "b", "[SEP]"])])
    first, last = (states[0] for states in model.encoder.encode({"input_ids": ids}))
    np.testing.assert_allclose(model.embed(["c", "A b"])[1], np.mean(last, 0), atol=1e-5)

    (path := tmp_path / "in.txt").write_text("c ||| d e\n\nA b\n")
    flags = {"input_file": path, "output_file": tmp_path / "out", "layers": "-1,0", "batch_size": 2}
    support.run(extract_features, **flags, init_checkpoint=support.CHECKPOINT)
    lines = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert [line["linex_index"] for line in lines] == [0, 1, 2]
    assert " ".join(x["token"] for x in lines[0]["features"]) == "[CLS] c [SEP] d e [SEP]"
    values = [[layer["values"] for layer in x["layers"]] for x in lines[2]["features"]]
    np.testing.assert_allclose(values, np.stack([last, first], 1), atol=1e-5)
