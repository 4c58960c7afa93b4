"""Real processes that are signalled, killed, and short of disk.

PERT_TEST_KILLS=20 gives the long form of the test of kills.
"""

import contextlib
import json
import os
import random
import resource
import signal
import socket
import subprocess
import time

import pytest

import run_pretraining
from pert_lib.checkpoints import bundle
from tests import support
from tests.support import pretraining_flags

KILLS = int(os.environ.get("PERT_TEST_KILLS", "1"))
pytestmark = pytest.mark.slow


@contextlib.contextmanager
def started(flags, log, **options):
    command = support.command("run_pretraining", **flags)
    with log.open("a") as file, subprocess.Popen(command, stderr=file, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.0002)


def newest(folder):
    return max(bundle.steps_in(str(folder)), default=0)


def is_saving(folder):
    return any("tempstate" in name for name in os.listdir(folder))


def freeze_inside_a_save(process, folder):
    """A stopped process writes nothing, so what is seen then is what a kill leaves."""
    while True:
        wait_until(lambda: is_saving(folder), process)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        if is_saving(folder):
            return
        process.send_signal(signal.SIGCONT)


def test_kills_and_signals_at_any_moment_change_no_bit(records, tmp_path):
    config = support.config_with(tmp_path, hidden_dropout_prob=0.1, num_hidden_layers=1)
    folder, log, rng = tmp_path / "interrupted", tmp_path / "log", random.Random(0)
    flags = pretraining_flags(records, folder, bert_config_file=config, dynamic_permutation=True)
    flags |= {"num_train_steps": 150 * (KILLS + 1), "save_checkpoints_steps": 7}
    # The loop that takes these is shared, so in the short form each back end gets one.
    polite = [signal.SIGTERM, signal.SIGINT][:: 1 if support.ON_JAX else -1][: 1 + (KILLS > 1)]
    for turn, number in enumerate([signal.SIGKILL] * KILLS + polite):
        before = newest(folder)
        with started(flags, log) as process:
            wait_until(lambda before=before: newest(folder) > before, process)
            if is_torn := number == signal.SIGKILL and turn % 2 == 0:
                freeze_inside_a_save(process, folder)
            else:
                time.sleep(rng.uniform(0, 0.1))
            process.send_signal(number)
            code = process.wait(30)
        assert is_saving(folder) or not is_torn
        if number != signal.SIGKILL:
            assert code == 128 + number
            assert f"Stopped at step {newest(folder)}, and saved." in log.read_text()
    assert "Traceback" not in log.read_text()
    support.run(run_pretraining, **flags)
    support.run(run_pretraining, **flags | {"output_dir": tmp_path / "whole"})
    support.assert_same_state(folder, tmp_path / "whole")
    assert not is_saving(folder)


def test_a_disk_that_takes_no_more_is_a_clear_error(records, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    folder, log = tmp_path / "out", tmp_path / "log"
    with started(pretraining_flags(records, folder), log, preexec_fn=limit_file_size) as process:
        assert process.wait(240) == 1
    assert f"Error: Cannot write {folder}/model.ckpt-10" in log.read_text()
    assert "Traceback" not in log.read_text()
    assert not list(folder.glob("model.ckpt*"))


@pytest.fixture
def worker(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}

    def start(index, flags):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        options = {"env": os.environ | {"TF_CONFIG": config, "JAX_NUM_CPU_DEVICES": "2"}}
        return started(flags, tmp_path / f"log{index}", **options)

    return start


def test_two_workers_equal_one_device_and_outlive_a_kill(records, worker, tmp_path):
    folder, whole = tmp_path / "cluster", tmp_path / "whole"
    flags = pretraining_flags(records, folder, num_train_steps=60, save_checkpoints_steps=10)
    flags |= {"do_eval": True, "keep_checkpoint_every_steps": 10, "dynamic_permutation": True}
    with worker(0, flags) as chief:
        with worker(1, flags) as victim:
            wait_until(lambda: newest(folder) >= 10, victim)
        assert newest(folder) < 60
        with worker(1, flags) as successor:
            assert (chief.wait(240), successor.wait(60)) == (0, 0)
    assert "Lost a worker" in (tmp_path / "log0").read_text()
    assert "Wrote" not in (tmp_path / "log1").read_text()

    support.run(run_pretraining, **flags | {"output_dir": whole})
    support.assert_same_state(folder, whole, 1e-5, step=10)
    assert support.results(folder) == pytest.approx(support.results(whole), abs=1e-4)
