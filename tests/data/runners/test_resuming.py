import errno
import io
import os
import signal
import subprocess
import sys
from unittest import mock

import pytest

import create_pretraining_data as script
from pert_lib import fields, files
from pert_lib.data.records import shards
from pert_lib.data.runners import local_job
from tests import support
from tests.data import jobs

pytestmark = pytest.mark.usefixtures("watched")


def stop_before_writing(corpus, folder, **changes):
    with (
        mock.patch.object(local_job.LocalJob, "write", side_effect=KeyboardInterrupt),
        pytest.raises(SystemExit),
    ):
        jobs.run(corpus, folder, **changes)
    return len(jobs.made_since_last_asked())


@pytest.mark.parametrize("objective", ["perlm", "mlm"])
def test_a_job_killed_twice_goes_on_to_the_same_bytes(objective, corpus, watched, tmp_path, capsys):
    chunks = jobs.run(corpus, tmp_path / "whole", objective=objective)
    summary = capsys.readouterr().err.partition("Used ")[2].replace("/whole/", "/cut/")
    flags = jobs.flags("/dev/stdin", tmp_path / "cut", objective=objective)
    command = [sys.executable, "-m", jobs.__name__, *fields.as_arguments(flags)]
    for fatal in (2, 6):
        (watched / f"die-{fatal}").touch()
        done = subprocess.run(
            command, input=corpus.read_bytes(), cwd=support.ROOT, stderr=subprocess.PIPE
        )
        assert done.returncode == -signal.SIGKILL
        assert f"Working in {tmp_path}/cut/.train.work" in done.stderr.decode()
    assert [index for index, _ in jobs.made_since_last_asked()] == chunks[:6]
    assert jobs.run(corpus, tmp_path / "cut", objective=objective) == chunks[6:] != []
    assert jobs.contents(tmp_path / "cut") == jobs.contents(tmp_path / "whole")
    assert capsys.readouterr().err.partition("Used ")[2] == summary != ""


def test_a_job_stopped_amid_its_shards_makes_nothing_again(corpus, tmp_path):
    write = shards.Writer.write

    def write_and_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with mock.patch.object(shards.Writer, "write", write_and_stop), pytest.raises(SystemExit):
        jobs.run(corpus, tmp_path / "cut")
    assert os.listdir(tmp_path / "cut") == [".train.work"]
    jobs.made_since_last_asked()
    assert jobs.run(corpus, tmp_path / "cut", num_shards=2) == []
    jobs.run(corpus, tmp_path / "whole", num_shards=2)
    assert jobs.contents(tmp_path / "cut") == jobs.contents(tmp_path / "whole")


@pytest.mark.parametrize(
    "change",
    [
        {"random_seed": 1},
        {"masked_lm_prob": 0.2},
        {"do_lower_case": False},
        {"segmenter": "none"},
        {"input_format": "paragraphs"},
        {"eval_fraction": 0.5},
        {"eval_output_file": None},
        {"vocab_file": "swapped"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_settings_reuse_nothing(change, corpus, tmp_path):
    if "vocab_file" in change:
        tokens = support.VOCAB.read_text().replace("\na\nb\n", "\nb\na\n")
        files.write(path := str(tmp_path / "vocab.txt"), tokens)
        change = {"vocab_file": path}
    stop_before_writing(corpus, tmp_path / "cut")
    assert jobs.run(corpus, tmp_path / "cut", **change) == jobs.run(
        corpus, tmp_path / "whole", **change
    )
    assert jobs.contents(tmp_path / "cut") == jobs.contents(tmp_path / "whole")


@pytest.mark.parametrize("harm", ["edit", "shorter text", "torn line", "lost bytes", "more bytes"])
def test_only_the_work_that_still_holds_is_used(harm, corpus, tmp_path):
    (text := tmp_path / "in").write_text(whole := corpus.read_text())
    chunks = stop_before_writing(text, tmp_path / "cut")
    work, middle, before = tmp_path / "cut/.train.work", len(whole) // 2, text.stat()
    if harm == "edit":  # Neither its size nor its date tells.
        text.write_text(whole[:middle] + whole[middle:].replace("cat", "bed", 1))
        os.utime(text, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif harm == "shorter text":
        text.write_text(whole[:middle])
    elif harm == "lost bytes":
        os.truncate(work / "train-05", (work / "train-05").stat().st_size - 1)
    else:
        os.truncate(work / "journal", (work / "journal").stat().st_size - 1 - (harm != "torn line"))
        with (work / "train-05").open("ab") as pile:
            pile.write(b"half a record" * (harm == "more bytes"))
    assert 0 < len(jobs.run(text, tmp_path / "cut")) < chunks - 2
    jobs.run(text, tmp_path / "whole")
    assert jobs.contents(tmp_path / "cut") == jobs.contents(tmp_path / "whole")


def test_a_full_disk_is_named_and_the_job_goes_on_later(corpus, tmp_path, capsys):
    chunks = jobs.run(corpus, tmp_path / "whole")

    class Small(io.FileIO):
        def write(self, data):
            if self.name.endswith("journal") and self.tell() > 3000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    flags = jobs.flags(corpus, tmp_path / "cut", work_dir=tmp_path / "work")
    with mock.patch.object(local_job.io, "FileIO", Small):
        assert f"Cannot write {tmp_path}/work/train.work-" in support.refusal(
            capsys, script, **flags
        )
    jobs.made_since_last_asked()
    assert 0 < len(jobs.run(corpus, tmp_path / "cut", work_dir=tmp_path / "work")) < len(chunks)
    assert jobs.contents(tmp_path / "cut") == jobs.contents(tmp_path / "whole")
    assert os.listdir(tmp_path / "work") == []


def test_a_job_for_a_bucket_works_in_tmpdir(corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    stop_before_writing(corpus, "ram://resumed")
    assert len(os.listdir(tmp_path)) == 1
    assert jobs.run(corpus, "ram://resumed") == os.listdir(tmp_path) == []
    assert files.is_file("ram://resumed/eval")
    flags = jobs.flags(corpus, tmp_path, work_dir="ram://work")
    assert "--work_dir must be on a disk" in support.refusal(capsys, script, **flags)
