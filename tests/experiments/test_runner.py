"""How a run's process, its log and the terminal behave, whatever the job."""

import contextlib
import functools
import itertools
import signal
import sys
import types

import pytest
import tensorflow as tf

from pert_lib import files, messages
from pert_lib.experiments import own_process, run_log
from pert_lib.messages import UserError, log
from pert_lib.settings.common import TrainingSettings
from tests.experiments import stand_ins

SETTINGS = TrainingSettings()


@pytest.fixture
def clock(monkeypatch):
    """Ten seconds pass between one look at the clock and the next."""
    ticks = itertools.count(step=10)
    for module in ("experiments.run_log", "log_file"):
        clock = types.SimpleNamespace(monotonic=lambda: next(ticks))
        monkeypatch.setattr(f"pert_lib.{module}.time", clock)


def test_a_bucket_gets_every_line_of_a_log_in_a_few_uploads(clock, monkeypatch):
    flushes = []
    monkeypatch.setattr(tf.io.gfile.GFile, "flush", lambda file: flushes.append(file.name))
    for _ in range(2):
        with run_log.to_file("ram://logs/log.txt", "a", set()):
            for number in range(720):
                sys.stdout.write(f"{number}\n")
    assert 0 < len(flushes) < 2 * 30
    assert list(files.read_lines("ram://logs/log.txt")) == list(map(str, range(720))) * 2


def test_the_terminal_gets_some_lines_of_progress_and_no_others(clock, tmp_path, caplog):
    with messages.logging_to(caplog.handler), run_log.to_file(f"{tmp_path}/log.txt", "a", set()):
        for step in range(3):
            log.info("Read the data.")
            log.info("Step %d", step, extra={"is_progress": True})
    assert caplog.messages == ["  Step 0", "  Step 1", "  Step 2"]
    assert (tmp_path / "log.txt").read_text().count("Read the data.") == 3


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("is_logged", [True, False])
def test_a_stopped_runner_waits_for_the_save(is_logged, stop, tmp_path, capfd):
    log_file, usual = tmp_path / "log.txt", signal.getsignal(stop)
    logged = run_log.to_file(str(log_file), "a", set()) if is_logged else contextlib.nullcontext()
    with pytest.raises(SystemExit, match=str(128 + stop)), logged:
        own_process.call(functools.partial(stand_ins.saves_when_stopped, stop.value), SETTINGS)
    said = "Warning: Stopping. A step in progress is finished and saved first.\n" * is_logged
    assert (log_file.read_text() if is_logged else capfd.readouterr().out) == f"{said}saved\n"
    assert signal.getsignal(stop) == usual


def test_the_warning_of_a_run_is_shown_once(tmp_path, caplog):
    warned = set()
    for _ in range(2):
        with messages.logging_to(caplog.handler), run_log.to_file(f"{tmp_path}/log", "a", warned):
            own_process.call(stand_ins.warns, SETTINGS)
    assert caplog.messages == ["a: 62% are [UNK]."]
    assert (tmp_path / "log").read_text() == "Step 1\nWarning: 62% are [UNK].\n" * 2


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (stand_ins.refuses, "^Pass `vocab_file`.$"),
        (stand_ins.has_a_bug, "ZeroDivisionError"),
        (stand_ins.fails_natively, "status 6. Check failed"),
        (stand_ins.is_killed, "killed, as happens when memory runs out"),
    ],
)
def test_a_failure_in_the_process_is_raised_here(job, message):
    with pytest.raises(UserError, match=message):
        own_process.call(job, SETTINGS)


def test_a_run_that_loses_a_worker_starts_again_as_often_as_it_may(tmp_path):
    settings = TrainingSettings(output_dir=str(tmp_path), max_restarts=2)
    with pytest.raises(UserError, match="A worker is gone"):
        own_process.call(stand_ins.loses_a_worker, settings)
    assert (tmp_path / "starts").read_text() == "xxx"
