"""The JAX back end against TensorFlow's and against itself. There are four CPU devices."""

import itertools
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import export_model
import extract_features
import modeling
import run_pretraining
from benchmarks import workload
from objectives import PerLM
from pert_lib import api
from pert_lib.settings.common import DeviceSettings
from pert_lib.training import backends, update
from tests import support
from tests.support import pretraining_flags, run

ONE_DEVICE = {"distribution_strategy": "one_device"}


def on_tensorflow(script, **flags):
    subprocess.run(support.command(script, **flags, backend="tensorflow"), check=True)


def test_a_run_begun_on_either_back_end_ends_alike_on_the_other(records, tmp_path):
    """From random weights, with dropout, and with a head that stops learning on the way."""
    flags = pretraining_flags(records, None, init_checkpoint=None, vocab_warmup_steps=3)
    flags |= {"bert_config_file": support.config_with_dropout(tmp_path), **ONE_DEVICE}
    flags |= {"save_checkpoints_steps": 5, "do_eval": True}
    theirs, ours = tmp_path / "tensorflow", tmp_path / "jax"
    on_tensorflow("run_pretraining", **flags | {"output_dir": theirs})
    run(run_pretraining, **flags | {"output_dir": ours})
    support.assert_same_state(ours, theirs, 1e-5)
    assert support.results(ours) == pytest.approx(support.results(theirs), abs=1e-5)
    types = [{name: x.dtype for name, x in support.state(f).items()} for f in (ours, theirs)]
    assert types[0] == types[1]

    halves = [
        shutil.copytree(folder, f"{folder}_half", ignore=shutil.ignore_patterns("*ckpt-10*"))
        for folder in (theirs, ours)
    ]
    run(run_pretraining, **flags | {"output_dir": halves[0]})
    on_tensorflow("run_pretraining", **flags | {"output_dir": halves[1]})
    for folder in halves:
        support.assert_same_state(folder, theirs, 1e-5)


def test_muon_gives_tensorflows_weights_and_resumes_to_the_bit(records, tmp_path):
    flags = pretraining_flags(records, None, optimizer="muon", mask_rate=0, **ONE_DEVICE)
    flags |= {"num_train_steps": 4, "save_checkpoints_steps": 2}
    theirs, ours, cut = (tmp_path / name for name in ("tensorflow", "jax", "cut"))
    on_tensorflow("run_pretraining", **flags | {"output_dir": theirs})
    run(run_pretraining, **flags | {"output_dir": ours})
    support.assert_same_state(ours, theirs, 1e-5)
    shutil.copytree(ours, cut, ignore=shutil.ignore_patterns("*ckpt-4*"))
    run(run_pretraining, **flags | {"output_dir": cut})
    support.assert_same_state(cut, ours)


@pytest.mark.parametrize("layout", [{}, {"gradient_accumulation_steps": 2, "recompute": True}])
def test_one_device_gives_the_weights_and_scores_of_four(layout, records, plain, tmp_path, capsys):
    run(
        run_pretraining,
        **pretraining_flags(records, tmp_path, do_eval=True, **ONE_DEVICE, **layout),
    )
    assert "Devices: 1 CPU (JAX" in capsys.readouterr().err
    assert backends.connect(DeviceSettings(backend="jax")).replicas == 4
    support.assert_same_state(tmp_path, plain, 1e-5)
    assert support.results(tmp_path) == pytest.approx(support.results(plain), abs=1e-5)


def small_trainer(parts=1, **flags):
    found = backends.connect(DeviceSettings(backend="jax", **flags))
    model = PerLM(modeling.BertConfig(30522, 8, 1, 2, 8), dtype=found.dtype_policy)
    batches = itertools.repeat(workload.perlm_batch(4, 24))
    schedule = update.Schedule(4, parts, 0.1, 9, 0, 0, 0)
    return backends.trainer(support.with_large_weights(model), schedule, found, lambda _: batches)


def gradient_of(training):
    training.train(1)
    state = training.snapshot()
    return np.hstack([state[name].ravel() for name in state if name.endswith("adam_m")])


def test_dropout_is_the_same_when_recomputed_fused_or_accumulated_in_place_of_replicas():
    wanted = gradient_of(small_trainer())
    for flags in ({"recompute": True, "fused_attention": True}, {"parts": 4, **ONE_DEVICE}):
        np.testing.assert_allclose(gradient_of(small_trainer(**flags)), wanted, rtol=0, atol=1e-6)
    assert abs(gradient_of(small_trainer(**ONE_DEVICE)) - wanted).max() > 1e-4


def test_an_overflow_in_float16_skips_the_update_and_halves_the_scale():
    training = small_trainer(precision="float16", **ONE_DEVICE)
    training.restore({"pert/loss_scale": np.float32(2**40)})
    before = training.snapshot()
    assert not training.train(2).failures
    np.testing.assert_equal(
        training.snapshot(), before | {"global_step": 2, "pert/loss_scale": 2**38}
    )
    training.restore({"pert/loss_scale": np.float32(256)})
    assert gradient_of(training).any()


def test_each_fine_tuning_script_learns_and_the_api_predicts(classifier, tagger, reader, repairer):
    assert support.results(classifier)["eval_accuracy"] > 0.9
    assert support.results(tagger)["eval_f1"] > 0.9
    assert support.results(reader)["eval_f1"] > 0.9
    assert [x["label"] for x in api.load(classifier).classify(["a cat", "a ox"])] == [
        "home",
        "farm",
    ]
    assert api.load(repairer).reorder(["a b d c e f"]) == ["a b c d e f"]


def test_features_are_those_of_tensorflow(tmp_path):
    (tmp_path / "in").write_text("the cat ||| a bed\nsing\n")
    flags = {"init_checkpoint": support.CHECKPOINT, "input_file": tmp_path / "in", "batch_size": 3}
    run(extract_features, **flags, output_file=tmp_path / "ours")
    on_tensorflow("extract_features", **flags, output_file=tmp_path / "theirs")
    ours, theirs = (
        [
            layer["values"]
            for line in (tmp_path / name).read_text().splitlines()
            for token in json.loads(line)["features"]
            for layer in token["layers"]
        ]
        for name in ("ours", "theirs")
    )
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)


def test_a_remote_tpu_is_refused(records, tmp_path, capsys):
    flags = pretraining_flags(records, tmp_path, use_tpu=True, tpu_name="node")
    assert "every host of the TPU" in support.refusal(capsys, run_pretraining, **flags)


def test_deterministic_ops_gives_xla_a_flag_that_it_accepts():
    """XLA reads its flags once in a process, and aborts on one that it does not know."""
    program = """
import os
from pert_lib.settings.common import DeviceSettings
from pert_lib.training.on_jax import devices
devices.connect(DeviceSettings(deterministic_ops=True))
assert "--xla_gpu_deterministic_ops=true" in os.environ["XLA_FLAGS"].split()
"""
    subprocess.run([sys.executable, "-c", program], cwd=support.ROOT, check=True)


def test_a_step_needs_no_tensorflow():
    program = """
import sys
sys.modules["tensorflow"] = sys.modules["pydantic"] = sys.modules["xopen"] = None
from benchmarks import accelerator
assert accelerator.gradient(accelerator.TOY, {}, 0.1).any()
"""
    subprocess.run([sys.executable, "-c", program], cwd=support.ROOT, check=True)


def test_a_saved_model_is_refused_before_anything_is_written(tmp_path, capsys):
    flags = {"init_checkpoint": support.CHECKPOINT, "export_dir": tmp_path, "format": "saved_model"}
    assert "in a new process" in support.refusal(capsys, export_model, **flags)
    assert not list(tmp_path.iterdir())
