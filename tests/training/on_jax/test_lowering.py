"""Steps are lowered for accelerators, and compiled for a TPU if libtpu is installed. None runs."""

import dataclasses
import os

import jax
import pytest
from jax.experimental import topologies
from jax.sharding import AbstractMesh

import modeling
from pert_lib import hardware
from pert_lib.jobs.planning import compiler, isolation
from pert_lib.settings.common import DeviceSettings
from pert_lib.training import update
from pert_lib.training.on_jax import devices, trainer
from tests import steps

CONFIG = modeling.BertConfig(96, 128, 2, 2, 128)
MACHINE = hardware.MACHINES["v5e-8"]


@pytest.fixture(scope="module")
def tpu(tmp_path_factory):
    if not isolation.has_tpu_compiler():
        return devices.Devices(AbstractMesh((8,), (devices.AXIS,)), "mixed_bfloat16", "tpu")
    os.environ |= isolation.settings(MACHINE.accelerator_type, str(tmp_path_factory.mktemp("log")))
    found = topologies.get_topology_desc(MACHINE.topology, "tpu").devices
    return devices.on(found, DeviceSettings(precision="bfloat16"))


def for_tpu(step, variables, batch, found):
    arguments = (
        compiler.described(variables, found.everywhere),
        compiler.described(batch, found.by_replica),
    )
    if isolation.has_tpu_compiler():
        step.lower(*arguments).compile()
    return jax.export.export(step, platforms=["tpu"])(*arguments).mlir_module()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("kind", steps.KINDS)
def test_every_step_lowers_for_a_tpu(kind, fused, tpu):
    found = dataclasses.replace(tpu, fused_attention=fused, recompute=fused)
    model, batch = steps.model_of(kind, CONFIG), steps.batch_of(kind, 16, 128)
    training = trainer.Trainer(
        model, update.Schedule(16, 1 + fused, 1e-4, 9, 1, 0.1, 0), found, None
    )
    programs = [
        for_tpu(training.make_step(model.losses_at(0)), training.variables, batch, found),
        for_tpu(
            found.map_step(steps.evaluation_of(model, found), model.weights),
            model.weights,
            batch,
            found,
        ),
    ]
    assert "all_reduce" in programs[0]
    for program in programs:
        assert ("tpu_custom_call" in program) == fused


def test_recomputation_lowers_the_memory_that_a_compiler_asks_for():
    temporaries = []
    for recompute in (False, True):
        found = dataclasses.replace(devices.single(), recompute=recompute)
        model = steps.model_of("perlm", dataclasses.replace(CONFIG, num_hidden_layers=5), "float32")
        training = trainer.Trainer(model, update.Schedule(8, 1, 1e-4, 9, 1, 0.1, 0), found, None)
        state = compiler.described(training.variables, found.everywhere)
        lowered = training.make_step(("perlm_loss",)).lower(state, steps.batch_of("perlm", 8, 256))
        temporaries.append(lowered.compile().memory_analysis().temp_size_in_bytes)
    assert temporaries[1] < temporaries[0] / 2


def test_a_fused_step_lowers_for_a_gpu():
    found = devices.Devices(AbstractMesh((8,), (devices.AXIS,)), "mixed_bfloat16", "gpu", True)
    model, batch = steps.model_of("perlm", CONFIG), steps.batch_of("perlm", 16, 128)
    training = trainer.Trainer(model, update.Schedule(16, 1, 1e-4, 9, 1, 0.1, 0), found, None)
    traced = training.make_step(model.losses_at(0)).trace(
        compiler.described(training.variables, found.everywhere),
        compiler.described(batch, found.by_replica),
    )
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "attention_forward" in program
    assert "attention_backward" in program
    assert "residual_norm_forward" in program
    assert "residual_norm_backward" in program
