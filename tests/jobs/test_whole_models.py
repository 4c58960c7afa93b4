"""A model's folder says what it is, holds what it needs, and holds no text by surprise."""

import json
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy

import create_pretraining_data
import run_classifier
from pert_lib import api
from pert_lib.checkpoints import sentence_embedding, sources
from pert_lib.training.run_folder.journal import Journal
from tests import support
from tests.jobs.test_serving import export, saved


@pytest.mark.slow
def test_a_stopped_run_has_thresholds_and_a_finished_one_no_stray_rows(
    tmp_path, monkeypatch, capsys, caplog
):
    (start := export(support.CHECKPOINT, tmp_path / "start") / "README.md").write_text(
        "---\nlanguage: zh\nlicense: cc-by-nc-sa-4.0\n---\n"
    )
    rows = [{"text": f"a {n}", "label": "other" if n % 10 else "rare"} for n in range(200)]
    flags = {"init_checkpoint": start.parent, "output_dir": (out := tmp_path / "out")}
    flags |= {"num_train_steps": 2, "eval_every_steps": 1}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        record = mock.Mock(side_effect=[None, KeyboardInterrupt])  # Steps 0 and 1.
        patch.setattr(Journal, "record_evaluation", record)
        api.finetune("classification", rows, **flags)
    assert sources.open_source(str(out)).run["thresholds"].keys() == {"other", "rare"}
    assert "is unfinished" in caplog.text
    card = (export(out, tmp_path / "early") / "README.md").read_text()
    assert "unfinished" in card and 'license: "cc-by-nc-sa-4.0"' in card

    (left := out / ".train-0123456789ab.parquet").write_text("as a killed call leaves it")
    caplog.clear()
    api.finetune("classification", rows, **flags)
    assert "Your texts are quoted in eval_errors.csv" in capsys.readouterr().err
    assert not left.exists() and not list(out.glob(".train*"))
    assert "unfinished" not in caplog.text
    # Its thresholds shift the export's probabilities, so the scores of those would not hold.
    card = (export(out, tmp_path / "late") / "README.md").read_text()
    assert "eval_accuracy" in card and "average_precision" not in card
    assert "They are from 20 examples." in card


def test_our_export_of_a_plain_encoder_is_no_sentence_model(tmp_path):
    source = sources.open_source(str(export(support.CHECKPOINT, tmp_path)))
    assert not sentence_embedding.is_trained_for_it(source)


def test_an_onnx_export_is_refused_as_one_by_a_script(tmp_path, capsys):
    folder = export(support.CHECKPOINT, tmp_path / "onnx", format="onnx")
    flags = {"init_checkpoint": folder, "output_dir": tmp_path, "do_eval": True}
    assert "is an ONNX export" in support.refusal(capsys, run_classifier, **flags)


def test_electras_unused_projection_is_left_out(tmp_path):
    saved(tmp_path, None)
    folder = export(tmp_path, tmp_path / "hub")
    config = json.loads((folder / "config.json").read_text())
    width, arrays = config["hidden_size"], safetensors.numpy.load_file(folder / "model.safetensors")
    config |= {"model_type": "electra", "embedding_size": width, "architectures": ["ElectraModel"]}
    (folder / "config.json").write_text(json.dumps(config))
    arrays = {k.removeprefix("bert."): x for k, x in arrays.items() if "pooler" not in k}
    arrays["embeddings_project.weight"] = np.ones((width, width), np.float32)
    arrays["embeddings_project.bias"] = np.ones(width, np.float32)
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    np.testing.assert_allclose(
        api.load(folder).embed("a"), api.load(tmp_path).embed("a"), atol=1e-6
    )


def test_berts_own_command_is_told_which_records_it_gets(corpus, tmp_path, capsys):
    flags = {"input_file": corpus, "output_file": tmp_path / "out", "vocab_file": support.VOCAB}
    support.run(create_pretraining_data, **flags, dupe_factor=1, num_workers=1)
    first = capsys.readouterr().err.splitlines()[1]  # After the flags, which a test run shows.
    assert "--objective=perlm" in first and "--objective=mlm" in first
    message = support.refusal(capsys, create_pretraining_data, **flags, text_column="body")
    assert "--text_column would be ignored" in message
