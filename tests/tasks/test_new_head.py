"""A head that the project does not have needs only its own classes, and a place in one list."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from pert_lib import api
from pert_lib.checkpoints import sources
from pert_lib.jobs import trained
from pert_lib.jobs.finetuning import driver
from pert_lib.tasks import saved_head
from pert_lib.tasks.classification.task import Classification
from pert_lib.tasks.head import Head, first_states
from pert_lib.tasks.heads import HEADS
from pert_lib.tasks.settings import TaskSettings
from tests import support
from tests.jobs.test_serving import INPUTS, export, under_onnx_runtime


class TwoLayers(Head):
    name, scope, reads_pooler = "two_layers", "cls/deep", True
    sizing_weight = "cls/deep/outer/bias"

    def layer(self, config, size, seed, dtype):
        inner = keras.layers.Dense(24, "tanh", name="inner", dtype=dtype)
        return keras.Sequential([inner, keras.layers.Dense(size, name="outer", dtype="float32")])

    def logits(self, encoder, layer, batch, seed):
        return layer(encoder.pool(first_states(encoder, batch, seed)))


class DeepClassification(Classification):
    job = head = TwoLayers.name


class DeepSettings(TaskSettings):
    def make_task(self):
        return DeepClassification()


@pytest.fixture
def deep_model(tmp_path, monkeypatch):
    monkeypatch.setitem(HEADS, TwoLayers.name, TwoLayers())
    support.write_table(tmp_path / "train.csv", 400)
    settings = DeepSettings(
        init_checkpoint=str(support.CHECKPOINT),
        train_file=str(tmp_path / "train.csv"),
        num_folds=0,
        output_dir=str(tmp_path / "model"),
        backend=keras.backend.backend(),
        do_train=True,
        learning_rate=3e-3,
        adam_bias_correction=True,
        num_train_steps=150,
    )
    driver.run(settings)
    return tmp_path / "model"


@pytest.mark.slow
def test_it_learns_and_is_exported_in_every_format(deep_model, tmp_path):
    assert support.results(deep_model)["eval_accuracy"] > 0.95
    source = sources.open_source(str(deep_model))
    assert source.arrays["cls/deep/inner/kernel"].shape[1] == 24
    wanted = trained.restore(source, source.config).serve(INPUTS)["logits"]

    for name in ("huggingface", "tf1", *["saved_model"] * (not support.ON_JAX)):
        read = sources.open_source(str(export(deep_model, tmp_path / name, format=name)))
        assert saved_head.name_in(read) == TwoLayers.name
        np.testing.assert_array_equal(trained.restore(read, read.config).logits(INPUTS), wanted)
    if not support.ON_JAX:
        loaded = tf.saved_model.load(str(tmp_path / "saved_model"))
        served = loaded.serve(*INPUTS.values())
        np.testing.assert_allclose(served["logits"], wanted, rtol=0, atol=1e-5)
        folder = export(deep_model, tmp_path / "onnx", format="onnx")
        found = under_onnx_runtime(folder, INPUTS)["logits"]
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4)
        assert api.load(folder).labels == ["farm", "home"]
