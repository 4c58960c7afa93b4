"""What a model or a vocabulary was made with stays with it."""

import json
import shutil

import keras
import numpy as np
import pytest
import safetensors.numpy

import create_pretraining_data
import create_vocabulary
import modeling
from pert_lib.checkpoints import (
    huggingface,
    model_files,
    resolution,
    sources,
    weights,
)
from pert_lib.messages import UserError
from pert_lib.pooling import Pooling
from pert_lib.settings.finetuning import FinetuningSettings
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary
from tests import support


def published(folder, change=lambda arrays: arrays, **tokenizer):
    """The reference model, as transformers saves one."""
    folder.mkdir()
    source = sources.open_source(str(support.CHECKPOINT))
    arrays = huggingface.to_pytorch({x: source.arrays[x] for x in weights.names_in(source.arrays)})
    safetensors.numpy.save_file(change(arrays), folder / "model.safetensors")
    shutil.copy(support.REFERENCE / "bert_config.json", folder / "config.json")
    (folder / "vocab.txt").write_text(support.VOCAB.read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    return str(folder)


def learnt(folder, text, **flags):
    (folder / "text.txt").write_text(text)
    path = folder / "vocab.txt"
    support.run(create_vocabulary, input_file=folder / "text.txt", output_file=path, **flags)
    return str(path)


def test_a_model_whose_vocabulary_was_replaced_is_refused(plain, tmp_path):
    vocabulary = shutil.copytree(plain, tmp_path / "run") / "vocab.txt"
    vocabulary.write_text(vocabulary.read_text().replace("\nthe\n", "\ndog\n"))
    with pytest.raises(UserError, match="not the vocabulary that the model was trained with"):
        sources.open_source(str(vocabulary.parent))


def test_an_untrained_mlm_head_is_known_by_its_authors_or_its_bias(tmp_path):
    def has_head(folder):
        return any(x.startswith("cls/predictions") for x in sources.open_source(folder).arrays)

    def untrained(arrays):
        return arrays | {"cls.predictions.bias": 0 * arrays["cls.predictions.bias"]}

    assert has_head(published(tmp_path / "bert"))
    assert not has_head(published(tmp_path / "chinese-pert-base"))
    assert not has_head(published(tmp_path / "renamed", untrained))


def test_weights_saved_through_a_wrapper_are_loaded(tmp_path):
    folder = published(tmp_path / "a", lambda x: {f"module.{name}": x[name] for name in x})
    plain = sources.open_source(published(tmp_path / "b"))
    assert sources.open_source(folder).arrays.keys() == plain.arrays.keys()


def test_only_a_new_run_on_a_vocabulary_without_capitals_lower_cases(tmp_path):
    def is_lowered(folder, **flags):
        settings = FinetuningSettings(**flags)
        return resolution.resolve(settings, sources.open_source(folder))[1].do_lower_case

    def with_head(arrays):
        width = len(arrays["bert.pooler.dense.bias"])
        return arrays | {"classifier.weight": np.ones((2, width), np.float32)}

    base = published(tmp_path / "base", do_lower_case=False)
    assert is_lowered(base, do_train=True) and model_files.load_vocabulary(base, None).do_lower_case
    assert not is_lowered(base) and not is_lowered(base, do_train=True, do_lower_case=False)
    tuned = published(tmp_path / "tuned", with_head, do_lower_case=False)
    assert not is_lowered(tuned, do_train=True)


@pytest.mark.parametrize("keeps_rules", [True, False])
@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("केले कुल कल", {}),
        ("が か ñu nu", {}),
        ("한국어 학교 கொடு", {}),
        ("Apple apple", {"do_lower_case": False}),
    ],
)
def test_a_new_vocabulary_keeps_marks_and_case_for_later_commands(
    text, flags, keeps_rules, tmp_path
):
    path = learnt(tmp_path, text, **flags)
    if not keeps_rules:
        (tmp_path / "vocab.txt.json").unlink()
    assert model_files.load_vocabulary(path, None).tokenizer.tokenize(text) == text.split()


def test_a_kept_word_follows_the_models_case_and_cuts_no_other(tmp_path):
    path = learnt(tmp_path, "involve covid - 195 x", keep_tokens="COVID-19,inv,<e>")
    tokenize = model_files.load_vocabulary(path, None).tokenizer.tokenize
    assert tokenize("Covid-19 involve INV x<e>x") == ["COVID-19", "involve", "inv", "x", "<e>", "x"]
    assert tokenize("covid-195") == ["covid", "-", "195"]
    old = WordPieceVocabulary.read(path).with_settings({"tokenizer": {"special_tokens": ["inv"]}})
    assert old.with_kept_tokens(["inv"]) == old


def test_text_that_is_mostly_unknown_is_refused_unless_that_is_allowed(tmp_path, capsys):
    (text := tmp_path / "text.txt").write_text("ж щ ю the of\n\n" * 9)
    flags = {"input_file": text, "output_file": tmp_path / "out", "vocab_file": support.VOCAB}
    assert "60% of the text's tokens" in support.refusal(capsys, create_pretraining_data, **flags)
    assert not flags["output_file"].exists()
    support.run(create_pretraining_data, **flags, max_unknown=0.7)
    assert flags["output_file"].exists()


def test_an_exports_pooling_is_that_of_the_api():
    ways = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
    recipe = Pooling(ways, normalize=True, truncate_dim=23)
    states, sizes = np.random.default_rng(0).normal(size=(2, 5, 4)).astype(np.float32), [3, 5]
    mask = np.float32(np.arange(5) < np.c_[sizes])

    def plainly(row):
        numbers, root = np.arange(1, len(row) + 1), len(row) ** 0.5
        parts = row[0], row.max(0), row.mean(0), row.sum(0) / root, np.average(row, 0, numbers)
        vector = np.concatenate([*parts, row[-1]])
        return (vector / np.linalg.norm(vector))[:23]

    wanted = [plainly(row[:size]) for row, size in zip(states, sizes, strict=True)]
    for ops in (np, keras.ops):
        np.testing.assert_allclose(recipe.pool(states, mask, ops), wanted, atol=1e-6)


def test_berts_own_calls_get_its_results_or_a_pointer():
    config = modeling.BertConfig(vocab_size=99, hidden_size=37)
    with pytest.raises(ValueError, match="multiple of num_attention_heads"):
        modeling.BertModel(config)
    for arguments, named in (((True, [[1]]), {}), ((), {"is_training": True, "input_ids": [[1]]})):
        with pytest.raises(TypeError, match=r"docs/migrating\.md"):
            modeling.BertModel(config, *arguments, **named)
