"""`fill_mask` and `log_likelihood`. test_robertas.py compares them with transformers."""

import json
import shutil

import numpy as np
import pytest
import scipy.special

from objectives import MaskedLM
from pert_lib import api
from pert_lib.checkpoints import loading, sources
from tests import support


@pytest.fixture(scope="module")
def model():
    return api.load(support.CHECKPOINT, max_seq_length=8, batch_size=4)


@pytest.fixture(scope="module")
def by_hand():
    """The log-probability of each token of the vocabulary, at each of some tokens' positions."""
    source = sources.open_source(str(support.CHECKPOINT))
    loading.assign(source, network := MaskedLM(source.config))

    def scores(tokens):
        ids = np.int32([[source.vocabulary.id_of(x) for x in ("[CLS]", *tokens, "[SEP]")]])
        states = network.encoder({"input_ids": ids})["sequence_output"]
        logits = np.asarray(network.vocabulary_head(states, network.encoder.get_embedding_table()))
        rows = scipy.special.log_softmax(logits[0, 1:-1], -1)
        return [dict(zip(source.vocabulary.tokens, row, strict=True)) for row in rows]

    return scores


def assert_likeliest(found, scores, count):
    best = sorted(scores, key=scores.get, reverse=True)[:count]
    assert found == [
        {"text": x, "probability": pytest.approx(np.exp(scores[x]), 1e-4)} for x in best
    ]


def test_each_mask_gets_its_likeliest_tokens(model, by_hand):
    two, none, one = model.fill_mask(["The [MASK] of[MASK].", "a cat", "[MASK]"], top_k=3)
    scores = by_hand(["the", "[MASK]", "of", "[MASK]", "."])
    assert (len(two), none, len(one)) == (2, [], 1)
    assert_likeliest(two[0], scores[1], 3)
    assert_likeliest(two[1], scores[3], 3)
    assert_likeliest(one[0], by_hand(["[MASK]"])[0], 3)


def test_a_mask_beyond_the_length_is_read_in_a_window(model, by_hand):
    (found,) = model.fill_mask("a " * 9 + "the b of [MASK] to in")
    assert_likeliest(found, by_hand(["the", "b", "of", "[MASK]", "to", "in"])[3], 5)


def test_a_text_is_scored_by_masking_each_token_in_turn(model, by_hand):
    def likelihood(text):
        tokens = model.tokenizer.tokenize(text)
        return sum(
            by_hand([*tokens[:at], "[MASK]", *tokens[at + 1 :]])[at][token]
            for at, token in enumerate(tokens)
        )

    texts = ["the cat of a", "", "ox"]
    assert model.log_likelihood(texts) == pytest.approx(list(map(likelihood, texts)), abs=1e-4)
    assert model.log_likelihood("ox") == pytest.approx(likelihood("ox"), abs=1e-4)


def test_a_model_without_a_trained_token_head_is_refused(model, classifier, plain, tmp_path):
    assert api.load(plain).fill_mask("a [MASK]")  # PerLM keeps a trained model's masked loss.
    path = shutil.copytree(plain, tmp_path / "unmasked") / "pert_run.json"
    run = json.loads(path.read_text())
    run["schedule"] |= {"mask_rate": 0.0, "vocab_warmup_steps": 5}
    path.write_text(json.dumps(run))
    api.load(path.parent).export(tmp_path / "exported")
    for refused in map(api.load, (classifier, path.parent, tmp_path / "exported")):
        for call in (refused.fill_mask, refused.log_likelihood):
            with pytest.raises(api.UserError, match="no trained token head"):
                call("a [MASK]")
    with pytest.raises(api.UserError, match="top_k"):
        model.fill_mask("[MASK]", top_k=0)
