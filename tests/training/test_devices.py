"""The same results on any devices, and what can be shown of a TPU without one."""

import collections
import dataclasses
import re
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import create_pretraining_data
import export_model
import modeling
import run_classifier
import run_ner
import run_pretraining
from objectives import PerLM
from pert_lib import configs, files, hardware
from pert_lib.arrays.hosts import Host
from pert_lib.data.examples.permuter import Permuter
from pert_lib.data.records import inspection as record_sets
from pert_lib.data.records import stream
from pert_lib.messages import UserError
from pert_lib.settings.common import DeviceSettings
from pert_lib.training import update
from pert_lib.training.on_tensorflow import devices, trainer
from tests import steps, support
from tests.support import pretraining_flags, run


def test_replicas_of_these_records_hold_different_numbers_of_predictions(records):
    batch = next(iter(stream.training_batches(record_sets.inspect(records, "", {}), 8, 12345, 1)))
    first, second = np.reshape(batch["perlm_weights"], (2, -1)).sum(1)
    assert first != second


@pytest.mark.parametrize(
    "layout",
    [
        {"distribution_strategy": "mirrored"},
        {"gradient_accumulation_steps": 2},
        {"distribution_strategy": "mirrored", "gradient_accumulation_steps": 2}
        | {"use_xla": True, "recompute": True},
    ],
)
@pytest.mark.slow
def test_every_layout_gives_the_weights_and_scores_of_one_device(layout, records, plain, tmp_path):
    run(run_pretraining, **pretraining_flags(records, tmp_path, do_eval=True, **layout))
    support.assert_same_state(tmp_path, plain, 1e-5)
    assert support.results(tmp_path) == pytest.approx(support.results(plain), abs=1e-5)


@pytest.mark.slow
def test_fine_tuning_on_two_replicas_equals_one_with_a_partial_last_batch(tmp_path):
    path = support.write_tagged(tmp_path / "tagged.txt", 37)
    flags = {"train_file": path, "eval_file": path, "predict_file": path, "max_seq_length": 16}
    flags |= {"do_train": True, "do_eval": True, "do_predict": True, "num_train_steps": 10}
    flags |= {"init_checkpoint": support.CHECKPOINT, "train_batch_size": 8, "learning_rate": 1e-3}
    one, two = tmp_path / "one", tmp_path / "two"
    run(run_ner, **flags, output_dir=one, pack_sequences=False)
    run(run_ner, **flags, output_dir=two, distribution_strategy="mirrored", predict_batch_size=7)
    support.assert_same_state(one, two, 1e-5)
    assert support.results(two) == pytest.approx(support.results(one), abs=1e-5)
    assert (one / "test_predictions.txt").read_text() == (two / "test_predictions.txt").read_text()


@pytest.mark.parametrize("layout", [{}, {"use_xla": True}])
@pytest.mark.slow
def test_recomputation_changes_no_result_even_with_dropout(layout, records, tmp_path):
    config = support.config_with_dropout(tmp_path)
    for recompute in (False, True):
        flags = pretraining_flags(records, tmp_path / str(recompute), bert_config_file=config)
        run(run_pretraining, **flags | {"num_train_steps": 4}, **layout, recompute=recompute)
    support.assert_same_state(tmp_path / "False", tmp_path / "True", 1e-6)


@pytest.mark.parametrize(("memory", "wanted"), [(2**30, False), (2**14, True)])
@pytest.mark.slow
def test_a_step_that_would_not_fit_is_recomputed_unasked(memory, wanted, records, caplog):
    training = small_trainer(records, "float32")
    training.devices = dataclasses.replace(training.devices, memory=memory)
    with caplog.at_level("INFO", "pert"):
        training.train(1)
    assert bool(training.objective.encoder.kernels.recompute) == wanted
    assert ("`recompute=false`" in caplog.text) == wanted


@pytest.mark.slow
def test_the_log_shows_utilisation_where_the_peak_is_known(records, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(hardware, "peak_flops", lambda name: 1e9)
    run(run_pretraining, **pretraining_flags(records, tmp_path))
    assert re.search(r"tokens/s, [\d.]+% utilisation", capsys.readouterr().err)


@pytest.mark.parametrize("fresh", [None, Permuter()])
def test_a_host_parses_only_its_rows_and_they_are_those_of_the_whole_batch(fresh, records):
    data = record_sets.inspect(records, "", {})
    makers = (
        lambda **host: stream.training_batches(data, 12, 1, 5, fresh, **host).take(3),
        lambda **host: stream.evaluation_batches(data, sum(data.counts) // 3 * 6, **host),
    )
    for make in makers:
        parts = [make(host=Host(number, 3)).as_numpy_iterator() for number in range(3)]
        for whole, *thirds in zip(make().as_numpy_iterator(), *parts, strict=True):
            for name, rows in whole.items():
                np.testing.assert_array_equal([x[name] for x in thirds], np.split(rows, 3))


def test_jax_and_its_kernels_are_refused_where_they_cannot_run(
    records, tmp_path, capsys, monkeypatch
):
    def refusal(**changes):
        return support.refusal(
            capsys, run_pretraining, **pretraining_flags(records, tmp_path, **changes)
        )

    assert "needs --backend=jax" in refusal(fused_attention=True)
    assert "already imported Keras on tensorflow" in refusal(backend="jax")
    monkeypatch.setitem(sys.modules, "jax", None)
    (line,) = refusal(backend="jax").splitlines()
    assert "pip install '.[jax]'" in line


def test_replicas_draw_different_dropout_masks(records):
    class Recorder(PerLM):
        def metric_values(self, batch, seed, losses):
            values = super().metric_values(batch, seed, losses)
            mask = modeling.dropout(tf.ones([8, 8]), 0.5, seed, "site")
            tf.numpy_function(masks.append, [mask], [])
            return values

    masks, found = [], devices.connect(DeviceSettings(distribution_strategy="mirrored"))
    with found.strategy.scope():
        model = Recorder(modeling.BertConfig(96, 8, 1, 1, 8))
    batches = stream.training_batches(record_sets.inspect(records, "", {}), 4, 0)
    trainer.Trainer(model, update.Schedule(4, 1, 0.1, 9, 0, 0, 0), found, lambda _: batches).train(
        2
    )
    assert len({mask.tobytes() for mask in masks}) == len(masks) == 4


def small_trainer(records, precision):
    found = devices.connect(DeviceSettings(precision=precision))
    model = PerLM(modeling.BertConfig(96, 8, 1, 1, 8), dtype=found.dtype_policy)
    batches = stream.training_batches(record_sets.inspect(records, "", {}), 4, 0)
    return trainer.Trainer(model, update.Schedule(4, 1, 0.1, 9, 0, 0, 0), found, lambda _: batches)


@pytest.mark.slow
def test_half_precision_gives_nearly_the_gradient_of_float32(records):
    moments = {}
    for precision in ("float32", "bfloat16", "float16"):
        training = small_trainer(records, precision)
        if precision == "float16":
            training.restore({"pert/loss_scale": np.float32(256)})
        training.train(1)
        state = training.snapshot()
        moments[precision] = np.hstack([state[key].ravel() for key in state if "adam_m" in key])
    exact = moments.pop("float32")
    errors = {key: np.linalg.norm(x - exact) / np.linalg.norm(exact) for key, x in moments.items()}
    assert 0 < errors["float16"] < 0.01
    assert errors["float16"] < errors["bfloat16"] < 0.05


def test_an_overflow_in_float16_skips_the_update_and_halves_the_scale(records):
    training = small_trainer(records, "float16")
    training.restore({"pert/loss_scale": np.float32(2**40)})
    before = training.snapshot()
    assert not training.train(2).failures
    np.testing.assert_equal(
        training.snapshot(), before | {"global_step": 2, "pert/loss_scale": 2**38}
    )


def batch_spec(kind, rows, length):
    return tf.nest.map_structure(
        lambda x: tf.TensorSpec(x.shape, x.dtype), steps.batch_of(kind, rows, length)
    )


def steps_of(kind, config, parts=1, found=None):
    """The training and evaluation steps, each as one function of a batch, as a TPU gets them."""
    found = found or devices.single()
    model = steps.model_of(kind, config)
    schedule = update.Schedule(4, parts, 1e-4, 9, 1, 0.1, 0, True)
    train = trainer.Trainer(model, schedule, found, None).make_step(model.losses_at(0))
    return train, steps.evaluation_of(model, found)


@pytest.mark.parametrize("kind", steps.KINDS)
@pytest.mark.slow
def test_every_step_compiles_whole_with_static_shapes(kind):
    spec = batch_spec(kind, 4, 16)
    found = dataclasses.replace(devices.single(), use_xla=True, recompute=True)
    for step in steps_of(kind, modeling.BertConfig(96, 8, 1, 2, 8), 2, found):
        compiled = tf.function(step, jit_compile=True, autograph=False)
        batch = {name: tf.zeros(x.shape, x.dtype) for name, x in spec.items()}
        program = compiled.experimental_get_compiler_ir(batch)(stage="hlo")
        assert " dot(" in program
        for dynamic_or_on_the_host in ("[<=", "dimension-size", "custom-call", "outfeed", "f64["):
            assert dynamic_or_on_the_host not in program


@pytest.mark.parametrize("size", ["base", "large"])
@pytest.mark.slow
def test_the_papers_models_trace_with_static_shapes(size):
    config = modeling.BertConfig.from_json_file(configs.model_file(f"pert_{size}_zh"))
    spec = batch_spec("perlm", 52, 512)
    with tf.Graph().as_default():  # Here the weights take no memory.
        traced = [tf.function(step, autograph=False) for step in steps_of("perlm", config)]
        graphs = [step.get_concrete_function(spec).graph for step in traced]
    for graph in graphs:
        operations = graph.get_operations()
        assert sum("MatMul" in op.type for op in operations) > 6 * config.num_hidden_layers
        values = (x for op in operations for x in op.outputs if x.dtype != tf.resource)
        assert [x.name for x in values if not x.shape.is_fully_defined()] == []


@pytest.mark.slow
def test_the_real_tpu_strategy_builds_a_replicated_step(records):
    """Told of eight cores, TPUStrategy makes the graph that a TPU would get. It is never run."""
    resolver = mock.Mock()
    resolver.get_tpu_system_metadata.return_value = tf.tpu.experimental.TPUSystemMetadata(
        8,
        1,
        8,
        None,
        [SimpleNamespace(name=f"/job:localhost/replica:0/task:0/device:TPU:{i}") for i in range(8)],
    )
    data = record_sets.inspect(records, "", {})
    with tf.Graph().as_default():
        found = devices.Devices(tf.distribute.TPUStrategy(resolver), "mixed_bfloat16", True)
        found = dataclasses.replace(found, recompute=True)
        with found.strategy.scope():
            model = PerLM(modeling.BertConfig(96, 8, 1, 1, 8), dtype=found.dtype_policy)
        training = trainer.Trainer(model, update.Schedule(32, 2, 0.1, 9, 0, 0, 0), found, None)
        batches = found.distribute(lambda: stream.training_batches(data, 32, 0))
        step = training.make_step(("perlm_loss",))

        @tf.function(autograph=False)
        def traced(batch):
            found.strategy.run(step, (batch,))

        graph = traced.get_concrete_function(batches.element_spec).graph
        operations = graph.get_operations()

    (metadata,) = (op for op in operations if op.type == "TPUReplicateMetadata")
    assert (metadata.get_attr("num_replicas"), metadata.get_attr("padding_map")) == (8, [])
    on_tpu = collections.Counter(
        op.type for op in operations if "_tpu_replicate" in op.node_def.attr
    )
    assert b"XlaOptimizationBarrier" in graph.as_graph_def().SerializeToString()
    assert on_tpu["CrossReplicaSum"] > on_tpu["AssignSubVariableOp"] > 20
    assert not any("_xla_outside_compilation" in op.node_def.attr for op in operations)


@pytest.fixture
def fake_tpu(monkeypatch):
    """Stands in for everything that would look for a TPU, and records the calls in order."""

    class Strategy:
        num_replicas_in_sync = 8

        def __init__(self, resolver):
            calls.strategy(resolver)

    calls = mock.Mock()
    monkeypatch.delenv("TPU_NAME", raising=False)
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", calls.resolver)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", calls.connect)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", calls.initialize)
    monkeypatch.setattr(tf.distribute, "TPUStrategy", Strategy)
    return calls


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        (DeviceSettings(tpu_name="node", tpu_zone="zone", gcp_project="project"), "node"),
        (DeviceSettings(master="grpc://127.0.0.1:8470"), "grpc://127.0.0.1:8470"),
        (DeviceSettings(tpu_name="local"), "local"),
        (DeviceSettings(), "local"),
    ],
)
def test_the_originals_flags_reach_the_resolver(flags, name, fake_tpu):
    assert devices.connect(dataclasses.replace(flags, use_tpu=True)).replicas == 8
    resolver = fake_tpu.resolver.return_value
    assert fake_tpu.mock_calls == [
        mock.call.resolver(tpu=name, zone=flags.tpu_zone, project=flags.gcp_project),
        *[mock.call.connect(resolver)] * (name != "local"),
        mock.call.initialize(resolver),
        mock.call.strategy(resolver),
    ]


def test_a_missing_tpu_and_float16_on_one_are_explained(fake_tpu):
    fake_tpu.initialize.side_effect = tf.errors.NotFoundError(None, None, "No TPUs found.")
    with pytest.raises(UserError, match=r"No TPUs found.*install tensorflow-tpu"):
        devices.connect(DeviceSettings(use_tpu=True))
    with pytest.raises(UserError, match="bfloat16"):
        devices.connect(DeviceSettings(use_tpu=True, precision="float16"))


@pytest.mark.slow
def test_the_whole_pipeline_runs_on_paths_that_are_not_local(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in (corpus, *support.REFERENCE.glob("bert_*"), support.VOCAB):
        files.write(f"ram://bucket/{path.name}", path.read_bytes())
    files.write("ram://bucket/data/train.csv", "text,label\n" + "a b,yes\nc,no\n" * 4)
    flags = {"input_file": "ram://bucket/corpus*", "output_file": "ram://bucket/records/train"}
    flags |= {"vocab_file": "ram://bucket/vocab.txt", "max_seq_length": 32, "dupe_factor": 1}
    run(create_pretraining_data, **flags, num_shards=2)
    flags = pretraining_flags("ram://bucket/records/*", "ram://bucket/model", do_eval=True)
    for count in (2, 4):
        changes = {"init_checkpoint": "ram://bucket/bert_model.ckpt", "num_train_steps": count}
        run(run_pretraining, **flags | changes)
    assert support.results("ram://bucket/model")["global_step"] == 4
    flags = {"init_checkpoint": "ram://bucket/model", "output_dir": "ram://bucket/tuned"}
    flags |= {"data_dir": "ram://bucket/data", "predict_file": "ram://bucket/data/train.csv"}
    run(run_classifier, **flags, do_train=True, do_predict=True)
    assert len(list(files.read_lines("ram://bucket/tuned/test_results.tsv"))) == 8
    run(export_model, init_checkpoint="ram://bucket/tuned", export_dir="ram://bucket/export")
    assert files.is_file("ram://bucket/export/model.safetensors")
    assert not list(tmp_path.iterdir())


def test_the_memory_of_the_smallest_gpu_is_found():
    from pert_lib.training.on_tensorflow.devices import _gpu_memory

    assert _gpu_memory(["a GPU that is not there"]) is None
    sizes = (("CPU", 1), ("GPU", 16), ("GPU", 8))
    found = [mock.Mock(device_type=kind, memory_limit_bytes=size) for kind, size in sizes]
    with mock.patch.object(tf.compat.v1.Session, "list_devices", return_value=found):
        assert _gpu_memory(["GPU:0", "GPU:1"]) == 8
