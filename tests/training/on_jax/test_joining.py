"""JAX's own reading of a cluster's settings, up to a fake of its coordinator."""

import os
from unittest import mock

import jax
import pytest
from jax._src import distributed

from pert_lib.messages import UserError
from pert_lib.settings.common import DeviceSettings
from pert_lib.training.on_jax import devices

SLURM = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "localhost", "SLURM_STEP_NUM_NODES": "2"}
SLURM |= {"SLURM_PROCID": "1", "SLURM_LOCALID": "0"}


@pytest.fixture
def joining(monkeypatch):
    """Yields the fake runtime, and what sets JAX's options."""
    monkeypatch.setattr(distributed, "global_state", distributed.State())
    monkeypatch.setattr(distributed, "_jax", runtime := mock.Mock())
    monkeypatch.setattr(distributed.xla_bridge, "backends_are_initialized", lambda: False)
    monkeypatch.setattr(distributed.config, "update", update := mock.Mock())
    return runtime, update


@pytest.mark.parametrize(("tasks", "visible"), [("2", None), ("8", "0")])
def test_a_task_with_a_machine_to_itself_keeps_all_its_gpus(tasks, visible, joining):
    runtime, update = joining
    with mock.patch.dict(os.environ, SLURM, SLURM_NTASKS=tasks):
        devices._join(devices.cluster.Cluster())
    assert runtime.get_distributed_runtime_client.called
    assert (
        dict(call.args for call in update.call_args_list).get("jax_cuda_visible_devices") == visible
    )


@pytest.mark.parametrize("found", [None, ValueError("coordinator_address should be defined.")])
def test_the_hosts_of_a_tpu_join_and_a_lone_one_goes_on(found):
    with (
        mock.patch.object(jax.distributed, "initialize", side_effect=found) as initialize,
        mock.patch.object(jax, "devices", side_effect=RuntimeError("asked for its chips")),
        pytest.raises(UserError, match="asked for its chips"),
    ):
        devices.connect(DeviceSettings(use_tpu=True, backend="jax"))
    assert initialize.called


@pytest.mark.parametrize(("hosts", "joins"), [("local", False), ("a:8471,b:8471", True)])
def test_a_cluster_is_joined_only_where_several_hosts_are_listed(hosts, joins):
    with (
        mock.patch.dict(os.environ, TPU_PROCESS_ADDRESSES=hosts),
        mock.patch.object(jax.distributed, "initialize") as initialize,
        mock.patch.object(jax, "devices", side_effect=RuntimeError("asked for its chips")),
        pytest.raises(UserError, match="asked for its chips"),
    ):
        devices.connect(DeviceSettings(use_tpu=True, backend="jax"))
    assert initialize.called == joins
