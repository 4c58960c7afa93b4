"""Every test runs on this machine, on runners that download nothing."""

import os
import signal
import socket
import subprocess
import sys
from unittest import mock

import pytest
import tensorflow as tf

import create_pretraining_data as script
from pert_lib import files
from pert_lib.data.records import inspection, shards
from pert_lib.data.runners import work_folder
from pert_lib.files import storage
from pert_lib.messages import UserError
from tests import support
from tests.data import jobs

beam = pytest.importorskip("apache_beam")
beam_pipeline = pytest.importorskip("pert_lib.data.runners.beam_pipeline")
pytestmark = pytest.mark.usefixtures("watched")
LOCAL = "--runner=FnApiRunner"
TRAIN = [f"train-0000{index}-of-00003" for index in range(3)]


def read(folder, names):
    paths = [f"{folder}/{name}" for name in names]
    return list(tf.data.TFRecordDataset(paths).as_numpy_iterator())


def assert_alike(first, second):
    """The same files, the same records in each split, and sidecars that differ only by order."""
    assert files.names_in(str(first)) == files.names_in(str(second))
    for names in (TRAIN, ["eval"]):
        assert sorted(read(first, names)) == sorted(read(second, names))
    for name in [*TRAIN, "eval"]:
        one, other = (files.read_json(f"{folder}/.{name}.json") for folder in (first, second))
        assert {key for key in one | other if one[key] != other[key]} <= {"digest", "fingerprint"}


@pytest.mark.parametrize("objective", ["perlm", "mlm"])
def test_beam_gives_the_local_records_though_every_bundle_is_repeated(
    objective, corpus, tmp_path, capsys
):
    said = []
    runs = {"local": None, "beam": LOCAL, "twice": f"{LOCAL} --direct_runner_bundle_repeat=1"}
    for name, options in runs.items():
        flags = {"objective": objective, "deduplicate": True, "beam_options": options}
        jobs.run(f"{corpus},{corpus}", tmp_path / name, **flags)
        said.append(capsys.readouterr().err.partition("Original")[2].replace(f"/{name}/", "/"))
    assert said[0] == said[1] == said[2] != ""
    assert_alike(tmp_path / "local", tmp_path / "beam")
    assert jobs.contents(tmp_path / "beam") == jobs.contents(tmp_path / "twice")


def test_the_sidecars_are_those_that_reading_the_shards_would_give(corpus, tmp_path):
    jobs.run(corpus, tmp_path, beam_options=LOCAL)
    paths = [str(tmp_path / name) for name in TRAIN]
    recorded = inspection.inspect(",".join(paths), "input_file", {})
    for path in paths:
        os.remove(shards.sidecar_path(path))
    counted = inspection.inspect(",".join(paths), "input_file", {})
    assert recorded.layout == counted.layout and "stamp" not in recorded.sidecars[paths[0]]
    for key in ("records", "digest", "fingerprint"):
        assert [x[key] for x in recorded.sidecars.values()] == [
            x[key] for x in counted.sidecars.values()
        ]


def test_each_shard_is_a_shuffle_of_all_the_text(tmp_path):
    texts = [[f"{first} of the {n}"] for first in ("a", "the") for n in range(600)]
    (tmp_path / "in").write_text(support.as_text(texts))
    jobs.run(tmp_path / "in", tmp_path / "out", beam_options=LOCAL)
    for name in TRAIN:
        first = support.unpermuted(support.read_records(tmp_path / "out" / name))[:, 1]
        assert (first[1:] != first[:-1]).mean() == pytest.approx(0.5, abs=0.08)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_worker_processes_share_one_file_and_one_of_them_dies(corpus, watched, tmp_path, capsys):
    chunks = jobs.run(corpus, tmp_path / "calm", beam_options=LOCAL)
    (watched / "die-5").touch()
    options = f"{LOCAL} --direct_num_workers=2 --direct_running_mode=multi_processing"
    support.run(script, **jobs.flags(corpus, tmp_path / "rough", beam_options=options))
    indices, processes = zip(*jobs.made_since_last_asked(), strict=True)
    assert "Going on from the finished chunks" in capsys.readouterr().err
    assert sorted(indices) == chunks and len(set(processes) - {os.getpid()}) > 1
    assert jobs.contents(tmp_path / "rough") == jobs.contents(tmp_path / "calm")


@pytest.fixture
def dask(watched):
    """The options for a scheduler and two workers on loopback. No nanny revives a dead one."""
    distributed = pytest.importorskip("distributed")
    flags = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with distributed.LocalCluster(n_workers=0, protocol="tcp", **flags) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
        command += ["--no-nanny", "--nthreads=1"]
        workers = [subprocess.Popen(command, cwd=support.ROOT) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            yield f"--runner=DaskRunner --dask_client_address={cluster.scheduler_address}", workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.slow
def test_dasks_workers_share_the_chunks_and_one_of_them_dies(dask, corpus, watched, tmp_path):
    options, workers = dask
    chunks = jobs.run(corpus, tmp_path / "local")
    support.run(script, **jobs.flags(corpus, tmp_path / "calm", beam_options=options))
    indices, processes = zip(*jobs.made_since_last_asked(), strict=True)
    assert sorted(indices) == chunks
    assert set(processes[1:]) == {worker.pid for worker in workers}  # The launcher sizes the first.
    (watched / "die-5").touch()
    assert set(jobs.run(corpus, tmp_path / "rough", beam_options=options)) == set(chunks)
    assert {worker.poll() for worker in workers} == {None, -signal.SIGKILL}
    assert jobs.contents(tmp_path / "rough") == jobs.contents(tmp_path / "calm")
    assert_alike(tmp_path / "local", tmp_path / "rough")


def test_a_shard_that_a_worker_could_not_hold_is_refused_first(
    corpus, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("pert_lib.data.runners.beam_job._LARGEST_SHARD", 1000)
    monkeypatch.setattr(beam, "Pipeline", pipeline := mock.Mock())
    flags = jobs.flags(corpus, tmp_path, beam_options="--runner=SparkRunner")
    assert "Pass --num_shards=" in support.refusal(capsys, script, **flags)
    assert len(jobs.made_since_last_asked()) == 1 and not pipeline.called


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_launcher_has_named_its_job_and_cancels_it(number, corpus, tmp_path, capsys):
    job = mock.Mock(["job_id", "wait_until_finish", "cancel"], job_id=lambda: "2026-7")
    job.wait_until_finish.side_effect = lambda: signal.raise_signal(number)
    with (
        mock.patch.object(beam.Pipeline, "run", return_value=job),
        pytest.raises(SystemExit) as stop,
    ):
        jobs.run(corpus, tmp_path, beam_options=LOCAL)
    assert stop.value.code == 128 + number and job.cancel.called
    assert "id is 2026-7" in capsys.readouterr().err


def test_the_vocabulary_is_written_once(corpus, tmp_path):
    with mock.patch.object(
        storage.Disk, "rename", autospec=True, side_effect=storage.Disk.rename
    ) as rename:
        jobs.run(corpus, tmp_path, beam_options=LOCAL)
    assert sum("/.vocab-" in call.args[-1] for call in rename.call_args_list) == 1


def test_a_failed_job_leaves_no_shard_and_goes_on_later(corpus, tmp_path, capsys):
    write, calls = shards.Writer.write, []

    def fail_at_the_third(*arguments):
        calls.append(write(*arguments))
        if len(calls) == 3:
            raise UserError("The disk is full.")

    flags = jobs.flags(corpus, tmp_path / "cut", beam_options=LOCAL)
    with mock.patch.object(shards.Writer, "write", fail_at_the_third):
        assert support.refusal(capsys, script, **flags) == "The disk is full.\n"
    assert os.listdir(tmp_path / "cut") == [".train.work"]
    chunks = len(jobs.made_since_last_asked())
    (longer := tmp_path / "in").write_text(corpus.read_text() + "\nthe cat")
    assert 0 < len(jobs.run(longer, tmp_path / "cut", beam_options=LOCAL)) <= 2 < chunks
    jobs.run(longer, tmp_path / "local")
    assert_alike(tmp_path / "cut", tmp_path / "local")


def test_a_bucket_holds_the_work_and_the_shards(corpus, tmp_path):
    jobs.run(corpus, "ram://beamed", beam_options=LOCAL)
    jobs.run(corpus, tmp_path)
    assert_alike("ram://beamed", tmp_path)


def test_a_folder_that_the_workers_cannot_see_is_named(corpus, tmp_path, capsys):
    build = beam_pipeline.build

    def build_elsewhere(*arguments):
        os.rmdir(tmp_path / ".eval.attempts")
        build(*arguments)

    with mock.patch.object(beam_pipeline, "build", build_elsewhere):
        said = support.refusal(capsys, script, **jobs.flags(corpus, tmp_path, beam_options=LOCAL))
    assert said.startswith(f"Beam's workers cannot see {tmp_path}/.eval.attempts.")


def test_the_direct_runner_is_the_one_that_downloads_nothing(corpus, tmp_path, capsys):
    with mock.patch.object(beam.runners, "create_runner", side_effect=ValueError("x")) as create:
        for options in ("--runner=DirectRunner", "--runner direct", "--job_name=a"):
            support.refusal(capsys, script, **jobs.flags(corpus, tmp_path, beam_options=options))
    assert create.call_args_list == [mock.call("FnApiRunner")] * 3


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a", "--runner=Nothing", "--beam_options: Unexpected pipeline runner"),
        ("a", f"{LOCAL} --direct_num_workers=two", "Beam refused them"),
        ("a", f"{LOCAL} --job_name='a", "No closing quotation"),
        ("a", "--runner=DaskRunner", "name Dask's scheduler"),
        ("", LOCAL, "holds no text"),
        ("a", LOCAL, "2 records cannot fill 3 shards"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(
    text, options, message, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(work_folder, "_WORTH_KEEPING_BYTES", 1 << 20)
    (tmp_path / "in").write_text(text)
    flags = jobs.flags(tmp_path / "in", tmp_path, beam_options=options, eval_output_file=None)
    assert message in support.refusal(capsys, script, **flags)
    assert os.listdir(tmp_path) == ["in"]


@pytest.mark.parametrize("accepts", [False, True])
def test_a_scheduler_that_is_down_is_named_after_the_wait_given(accepts, corpus, tmp_path, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        if accepts:  # It never answers.
            closed.listen()
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        options = f"--runner=DaskRunner --dask_client_address={address} --dask_connection_timeout=1"
        flags = jobs.flags(corpus, tmp_path, beam_options=options)
        message = support.refusal(capsys, script, **flags)
    assert f"{address} after 1 s. Check that Dask's scheduler is running" in message


def test_without_beam_the_way_to_install_it_is_said(corpus, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam", None)
    flags = jobs.flags(corpus, tmp_path, beam_options=LOCAL)
    assert "pip install '.[beam]'" in support.refusal(capsys, script, **flags)
