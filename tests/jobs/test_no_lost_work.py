"""A failure is not taken for absence, and a finished model stays what it is."""

import shutil
from unittest import mock

import pytest
import tensorflow as tf

import create_pretraining_data
import create_vocabulary
import export_model
import run_classifier
import run_pretraining
from pert_lib import files
from pert_lib.checkpoints import sentence_embedding, sources
from pert_lib.checkpoints.description import Description
from pert_lib.pooling import Pooling
from tests import support

FAILURES = (
    "FailedPrecondition", "Unavailable", "PermissionDenied", "InvalidArgument", "Aborted",
    "OutOfRange", "Internal", "Unknown",
)  # fmt: skip


@pytest.mark.parametrize("kind", FAILURES)
def test_only_not_found_shows_that_a_bucket_lacks_a_file(kind, monkeypatch):
    assert not files.is_file("ram://absent/checkpoint")
    error = getattr(tf.errors, f"{kind}Error")(None, None, "Couldn't resolve host name")
    monkeypatch.setattr(tf.io.gfile, "stat", mock.Mock(side_effect=error))
    for question in (files.is_file, files.names_in):
        with pytest.raises(files.StorageError, match="resolve host"):
            question("ram://absent/checkpoint")


def test_no_output_replaces_a_models_vocabulary_or_a_small_file(corpus, tmp_path, capsys):
    model = shutil.copytree(support.REFERENCE, tmp_path / "model")
    flags = {"input_file": corpus, "output_file": model / "vocab.txt"}
    assert "change the model" in support.refusal(capsys, create_vocabulary, **flags)
    (notes := tmp_path / "notes.txt").write_text("Mine.")
    flags["output_file"] = notes
    assert "does not hold" in support.refusal(capsys, create_vocabulary, **flags)
    flags["vocab_file"] = support.VOCAB
    assert "does not hold" in support.refusal(capsys, create_pretraining_data, **flags)


def test_a_command_that_trains_nothing_leaves_the_record(plain, records, tmp_path):
    folder = shutil.copytree(plain, tmp_path / "run")
    support.run(run_pretraining, **support.pretraining_flags(records, folder, learning_rate=0.5))
    for name in ("flags.txt", "pert_run.json"):
        assert (folder / name).read_text() == (plain / name).read_text()


def test_a_lone_test_split_leaves_the_reports_of_dev(classifier, tmp_path):
    folder = shutil.copytree(classifier, tmp_path / "run")
    support.write_table(test := tmp_path / "test.csv", 6)
    support.run(run_classifier, output_dir=folder, eval_splits=f"test={test}")
    name = "eval_classes.csv"
    assert (folder / name).read_text() == (classifier / name).read_text()
    assert (folder / "eval_classes.test.csv").exists()
    before, now = support.results(classifier), support.results(folder)
    assert now.items() > before.items()
    assert now["test_loss"] == support.results(folder, "eval_results.test.txt")["eval_loss"]


def test_an_export_that_fails_can_be_tried_again(tmp_path, capsys):
    flags = {"init_checkpoint": support.CHECKPOINT, "export_dir": tmp_path}
    with mock.patch("safetensors.numpy.save", side_effect=OSError("No space left")):
        assert "No space left" in support.refusal(capsys, export_model, **flags)
    support.run(export_model, **flags)
    assert sources.open_source(str(tmp_path)).vocabulary


@pytest.mark.slow
def test_a_sentence_model_is_pretrained_only_on_request_and_is_then_none(records, tmp_path, capsys):
    start = shutil.copytree(support.REFERENCE, tmp_path / "start") / support.CHECKPOINT.name
    source, pooling = sources.open_source(str(start)), Pooling(("cls",), True)
    Description(source.config, source.vocabulary, sentence_embedding.as_entry(pooling)).write(
        str(start.parent)
    )
    flags = support.pretraining_flags(records, tmp_path / "out", init_checkpoint=start)
    assert "is a sentence model" in support.refusal(capsys, run_pretraining, **flags)
    support.run(run_pretraining, **flags, discard_sentence_embedding=True)
    assert not sentence_embedding.pooling_of(sources.open_source(str(tmp_path / "out")))
