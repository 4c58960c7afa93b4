"""How many rows a model's embeddings get, and what the new ones start as."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import create_pretraining_data
import export_model
import run_classifier
import run_pretraining
from objectives import MaskedLM, PerLM
from pert_lib import api
from pert_lib.checkpoints import huggingface, loading, resolution, sources
from pert_lib.checkpoints.growth import WORDS
from pert_lib.jobs.pretraining import driver, preparation
from pert_lib.messages import UserError
from pert_lib.settings.common import TrainingSettings
from pert_lib.settings.pretraining import PretrainingSettings
from tests import support

BIAS = "cls/predictions/output_bias"
OLD = [*support.VOCAB.read_text().split()[:-2], "[unused0]", "[unused1]"]
NEW = [*OLD[:94], "cat", "[unused1]", "singing", "##ings", "ж", "Ox"]
PIECES = {94: "c ##a ##t", 96: "s ##ing ##ing", 97: "##ing ##s", 98: "[UNK]", 99: "o ##x"}


def write_tokens(path, tokens):
    path.write_text("".join(f"{token}\n" for token in tokens))
    return str(path)


@pytest.fixture
def base(tmp_path):
    """A model with two unused slots, and an MLM bias that training has moved."""
    (folder := tmp_path / "base").mkdir()
    for path in [
        *support.REFERENCE.glob("model.ckpt-10.*"),
        support.REFERENCE / "bert_config.json",
    ]:
        shutil.copy(path, folder)
    write_tokens(folder / "vocab.txt", OLD)
    return str(folder)


@pytest.fixture
def extended(tmp_path):
    return write_tokens(tmp_path / "extended.txt", NEW)


def resolve(*found, is_resumed=False, **settings):
    settings = TrainingSettings(**{"do_train": True} | settings)
    return resolution.resolve(settings, *found, is_resumed=is_resumed)


def assert_grown(after, before, names=(WORDS, BIAS)):
    for name in names:
        wanted = [
            before[name][[OLD.index(x) for x in PIECES.get(index, token).split()]].mean(0)
            for index, token in enumerate(NEW)
        ]
        np.testing.assert_allclose(after[name], wanted, rtol=0, atol=1e-7, err_msg=name)


@pytest.mark.parametrize("config", [None, str(support.REFERENCE / "bert_config.json")])
def test_new_and_reassigned_rows_start_at_the_mean_of_their_old_pieces(config, base, extended):
    source = sources.open_source(base)
    config, vocabulary = resolve(source, vocab_file=extended, bert_config_file=config)
    assert (config.vocab_size, vocabulary.tokens) == (100, tuple(NEW))
    assert_grown(source.arrays, sources.open_source(base).arrays)


def test_a_model_of_transformers_keeps_its_tied_decoder_and_its_rules(base, extended, tmp_path):
    before = sources.open_source(base).arrays
    stored = huggingface.to_pytorch({x: before[x] for x in before if x != "global_step"})
    stored["cls.predictions.decoder.weight"] = before[WORDS]
    safetensors.numpy.save_file(stored, path := f"{base}/model.safetensors")
    (tmp_path / "base/tokenizer_config.json").write_text('{"strip_accents": false}')
    config, vocabulary = resolve(source := sources.open_source(path), vocab_file=extended)
    assert loading.assign(source, MaskedLM(config)) == []
    assert_grown(source.arrays, before)
    assert vocabulary.rules.strip_accents is False


def test_only_a_new_run_with_the_same_ids_grows(base, extended, tmp_path):
    source = sources.open_source(base)
    before = dict(source.arrays)
    shifted = write_tokens(tmp_path / "shifted.txt", [*NEW[:5], "zebra", *NEW[5:]])
    for found, settings in [
        (source, {"vocab_file": extended, "do_train": False}),
        (source, {"vocab_file": shifted}),
        (source, {"vocab_file": extended, "is_resumed": True}),
        (dataclasses.replace(source, vocabulary=None), {"vocab_file": extended}),
    ]:
        with pytest.raises(UserError, match="vocab_size is 96"):
            resolve(found, **settings)
    resolve(source, vocab_file=write_tokens(tmp_path / "slots.txt", NEW[:96]), do_train=False)
    np.testing.assert_equal(source.arrays, before)


@pytest.mark.parametrize(("stated", "wanted"), [(None, 100), (50, 100), (128, 128)])
def test_from_scratch_a_json_config_keeps_only_a_larger_size(stated, wanted, extended, tmp_path):
    (tmp_path / "c.json").write_text(json.dumps({"vocab_size": stated} if stated else {}))
    config, _ = resolve(vocab_file=extended, bert_config_file=f"{tmp_path}/c.json")
    assert config.vocab_size == wanted


def test_a_preset_takes_its_size_from_the_checkpoint_or_else_the_vocabulary(base, extended):
    preset = {"bert_config_file": "pert_tiny_en"}
    assert resolve(**preset)[0].vocab_size == 30522
    assert resolve(vocab_file=extended, **preset)[0].vocab_size == 100
    # Release 0.1 gave such a run all of the preset's rows.
    arrays = {WORDS: np.zeros((30522, 1))}
    released = dataclasses.replace(sources.open_source(base), arrays=arrays)
    assert resolve(released, is_resumed=True, **preset)[0].vocab_size == 30522


def test_a_run_from_scratch_takes_its_size_from_the_records(records, tmp_path):
    flags = {"input_file": records, "output_dir": str(tmp_path), "do_train": True}
    job = preparation.prepare(PretrainingSettings(**flags, bert_config_file="pert_tiny_en"))
    assert driver.build_model(job, PerLM).objective.encoder.get_embedding_table().shape == (96, 128)


@pytest.mark.slow
def test_pretraining_grows_for_its_records_and_only_once(base, extended, corpus, tmp_path, capsys):
    flags = {"input_file": corpus, "output_file": tmp_path / "records", "vocab_file": extended}
    support.run(create_pretraining_data, **flags, objective="mlm_no_nsp", max_seq_length=16,
                dupe_factor=1, num_workers=1)  # fmt: skip
    flags = support.pretraining_flags(tmp_path / "records", tmp_path / "out", init_checkpoint=base)
    flags["bert_config_file"] = f"{base}/bert_config.json"
    flags["num_train_steps"] = 1  # It moves nothing, since the warm-up begins at 0.
    support.run(run_pretraining, **flags)
    capsys.readouterr()
    support.run(run_pretraining, **flags)
    output = capsys.readouterr().err
    assert "has finished" in output and "mean of its old pieces" not in output
    trained = sources.open_source(f"{tmp_path}/out")
    assert (trained.config.vocab_size, trained.vocabulary.tokens) == (100, tuple(NEW))
    assert_grown(trained.arrays, sources.open_source(base).arrays)


@pytest.mark.slow
def test_a_grown_classifier_exports_and_predicts(base, extended, tmp_path):
    support.write_table(tmp_path / "train.csv", 16)
    flags = {"init_checkpoint": base, "vocab_file": extended, "output_dir": tmp_path / "out"}
    flags |= {"train_file": tmp_path / "train.csv", "num_train_steps": 1, "learning_rate": 0}
    support.run(run_classifier, **flags, do_train=True, train_batch_size=4)
    support.run(export_model, init_checkpoint=tmp_path / "out", export_dir=tmp_path / "export")
    exported = sources.open_source(f"{tmp_path}/export")
    assert_grown(exported.arrays, sources.open_source(base).arrays, [WORDS])
    assert exported.vocabulary.tokenizer.tokenize("Singing cats") == ["singing", "cat", "##s"]
    assert api.load(tmp_path / "export").classify(["singing"])[0]["label"] in ("farm", "home")
