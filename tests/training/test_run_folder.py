"""An `output_dir` loses nothing, and holds one run."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import create_pretraining_data
import export_model
import extract_features
import modeling
import run_classifier
import run_pretraining
from pert_lib import files
from pert_lib.checkpoints import bundle, sources
from pert_lib.checkpoints.description import Description
from pert_lib.files import locks
from pert_lib.messages import UserError
from pert_lib.settings.finetuning import FinetuningSettings
from pert_lib.training.loop import Loop
from pert_lib.training.run_folder import summaries
from pert_lib.training.run_folder.folder import RunFolder
from tests import support
from tests.storage import Storage
from tests.support import pretraining_flags, refusal, run

CONFIG = modeling.BertConfig(vocab_size=8)
FORMAT_1 = support.ROOT / "tests/fixtures/format1"


def train(folder, last_step, **changes):
    """A run in which each step's weights depend on all the steps before. Step 2 is its best."""
    flags = FinetuningSettings(output_dir=str(folder), do_train=True, keep_checkpoint_max=2)
    flags = dataclasses.replace(flags, **{"keep_best_checkpoint": True} | changes)
    place = RunFolder(flags, True)
    place.check_same_run(description := Description(CONFIG, None, {"job": "toy"}))
    step, weights = (place.latest.step, place.latest.arrays["w"]) if place.latest else (0, 1.0)
    with place.training(description, flags):
        while True:
            state = {"global_step": np.int64(step), "w": np.float32(weights)}
            if step in (1, 2) and step > len(place.journal.history):
                place.saver.save_best(state, {})
                place.journal.write("eval_history.jsonl", history_to(step))
            if step >= last_step:
                return
            step, weights = step + 1, np.sin(np.float32(weights) + step)
            place.saver.save({"global_step": np.int64(step), "w": np.float32(weights)})


def history_to(step):
    return "".join(json.dumps({"global_step": n + 1}) + "\n" for n in range(step))


def contents(folder):
    """Every file but the hidden ones, and but those that hold the folder's own name or history."""
    paths = (x for x in folder.rglob("[!.]*") if x.is_file())
    skipped = ("flags.txt", "pert_run.json")
    return {str(x.relative_to(folder)): x.read_bytes() for x in paths if x.name not in skipped}


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "from then on"])
def test_whichever_call_fails_nothing_kept_is_lost_and_the_run_ends_the_same(
    lasting, tmp_path, caplog
):
    commands = [{"last_step": 2, "keep_checkpoint_every_steps": 2}, {"last_step": 5}]
    starts, whole = [tmp_path / "start0", tmp_path / "start1"], tmp_path / "whole"
    whole.mkdir()
    total = 0
    for command, start in zip(commands, starts, strict=True):
        shutil.copytree(whole, start)
        with Storage(whole) as storage:
            train(whole, **command)
        total += len(storage.calls)
        for failing in range(1, len(storage.calls) + 1):
            folder = shutil.copytree(start, tmp_path / "run")
            fails = failing.__le__ if lasting else failing.__eq__
            with Storage(folder, fails) as faulty, contextlib.suppress(files.StorageError):
                train(folder, **command)
            assert len(faulty.calls) >= failing
            saved = {int(x.stem.split("-")[1]) for x in folder.glob("*.index")}
            begun = [path for name, path in faulty.calls[: failing - 1] if name == "SaveV2"]
            written = {bundle.step_of(x) for x in begun if "/best/" not in x}
            written |= set(bundle.steps_in(str(start)))
            assert saved >= written & {2, max(written, default=0)}, failing
            train(folder, **command)
            assert contents(folder) == contents(whole), failing
            shutil.rmtree(folder)
    assert (bundle.steps_in(str(whole)), bundle.steps_in(f"{whole}/best")) == ([2, 4, 5], [2])
    assert "damaged" not in caplog.text
    print(f"Each of {total} calls failed in its turn.")


@pytest.mark.slow
def test_the_script_outlives_failures_while_it_resumes_saves_and_tidies(
    records, plain, tmp_path, capsys
):
    flags = pretraining_flags(records, tmp_path, save_checkpoints_steps=2, keep_checkpoint_max=2)

    def fails(failing, _):
        name, path = storage.calls[-1]
        return name == failing and (tmp_path / "model.ckpt-8.index").exists() and "/." not in path

    for failing in ("listdir", "NewCheckpointReader"):
        with Storage(tmp_path, functools.partial(fails, failing)) as storage:
            message = refusal(capsys, run_pretraining, **flags, keep_checkpoint_every_steps=4)
        assert message.startswith("Cannot read")
        assert bundle.steps_in(str(tmp_path)) == [2, 4, 6, 8]
    run(run_pretraining, **flags)
    assert bundle.steps_in(str(tmp_path)) == [4, 6, 8, 10]
    support.assert_same_state(tmp_path, plain)


@pytest.mark.parametrize("piece", ["index", "data-00000-of-00001"])
@pytest.mark.parametrize("fault", ["unreadable", "cut", "changed"])
def test_only_proven_damage_sends_a_run_back(piece, fault, tmp_path):
    train(tmp_path, 3)
    path = tmp_path / f"model.ckpt-3.{piece}"
    content = path.read_bytes()
    path.unlink()
    if fault == "unreadable":
        path.symlink_to(path)  # Unlike a file's mode, a loop stops root too.
        with pytest.raises(files.StorageError, match=r"Cannot read .*model\.ckpt-3"):
            train(tmp_path, 4)
        assert path.is_symlink()
    else:
        path.write_bytes(content[:5] if fault == "cut" else content[:9] + b"?" + content[10:])
        assert sources.open_latest(str(tmp_path)).step == 2


def test_a_checkpoint_without_its_data_is_damaged(tmp_path):
    train(tmp_path, 3)
    (tmp_path / "model.ckpt-3.data-00000-of-00001").unlink()
    assert sources.open_latest(str(tmp_path)).step == 2


@pytest.mark.parametrize("writer", ["this release", "the first release", "another program"])
def test_what_was_kept_for_good_stays_through_later_commands(writer, tmp_path):
    train(tmp_path, 7, keep_checkpoint_every_steps=3)
    if writer != "this release":
        (tmp_path / "pert_run.json").write_text('{"job": "toy"}')
    if writer == "another program":
        (tmp_path / "flags.txt").unlink()
    train(tmp_path, 11, keep_checkpoint_every_steps=4)
    train(tmp_path, 15)
    theirs = [5, 7] * (writer == "another program")
    assert bundle.steps_in(str(tmp_path)) == sorted([3, 6, 8, 14, 15, *theirs])


def test_a_long_tail_of_checkpoints_and_one_that_is_an_input_stay(tmp_path):
    train(tmp_path, 7, keep_checkpoint_max=7)
    default = FinetuningSettings.keep_checkpoint_max
    train(tmp_path, 9, keep_checkpoint_max=default, init_checkpoint=f"{tmp_path}/./model.ckpt-1")
    assert bundle.steps_in(str(tmp_path)) == [1, *range(3, 10)]


def test_a_second_job_is_refused_but_a_reader_and_a_later_job_are_not(tmp_path):
    train(tmp_path, 1)
    flags = FinetuningSettings(output_dir=str(tmp_path), do_train=True)
    first, slow = RunFolder(flags, True), RunFolder(flags, True)
    description = Description(CONFIG, None, {"job": "toy"})
    with pytest.raises(ZeroDivisionError), first.training(description, flags):
        with pytest.raises(UserError, match="Another job is training"):
            train(f"{tmp_path}/.", 2)
        assert RunFolder(flags, False).latest.step == 1
        assert RunFolder(dataclasses.replace(flags, do_train=False), True).latest.step == 1
        raise ZeroDivisionError
    train(tmp_path, 2)
    with pytest.raises(UserError, match="while this one was starting"):
        slow.training(description, flags).__enter__()


def test_the_lock_of_another_process_holds_until_it_is_killed(tmp_path):
    program = f"import filelock; (lock := filelock.FileLock('{tmp_path}/.claim')).acquire()"
    command = [sys.executable, "-c", f"{program}; print(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(UserError, match="Another job is training"):
            train(tmp_path, 1)
        process.kill()
    train(tmp_path, 1)
    assert bundle.steps_in(str(tmp_path)) == [1]


def test_on_a_bucket_a_living_lock_refuses_a_dead_one_lapses_and_a_lost_one_stops(monkeypatch):
    monkeypatch.setattr(locks, "RENEWAL_SECONDS", 0.3)
    path = "ram://claims/.claim"
    with locks.hold(path, "in use"), pytest.raises(UserError, match="in use"):
        locks.hold(path, "in use").__enter__()
    assert not files.is_file(path)
    files.write(path, "a machine that was lost")
    train("ram://claims", 1)
    assert bundle.steps_in("ram://claims") == [1]
    with locks.hold(path, "in use") as confirm:
        files.write(path, "a job that began at the same moment")
        with pytest.raises(UserError, match="in use"):
            confirm()
    assert files.is_file(path)


@pytest.fixture
def table(tmp_path):
    support.write_table(tmp_path / "train.csv", 16)
    flags = {"init_checkpoint": support.CHECKPOINT, "output_dir": tmp_path / "out"}
    names = ("train_file", "eval_file", "predict_file")
    return flags | dict.fromkeys(names, tmp_path / "train.csv") | {"train_batch_size": 8}


def test_the_originals_pretraining_folder_is_not_taken_for_a_finished_fine_tuning(table, capsys):
    table["output_dir"].mkdir()
    for path in support.REFERENCE.glob("model.ckpt-10.*"):
        shutil.copy(path, table["output_dir"])
    for do_train in (True, False):
        message = refusal(capsys, run_classifier, **table, do_train=do_train, do_eval=True)
        assert "no trained classifi" in message
    assert len(os.listdir(table["output_dir"])) == 2


@pytest.mark.slow
def test_a_diverged_run_gives_no_result_and_is_not_to_be_resumed(table, capsys):
    flags = table | {"do_train": True, "save_checkpoints_steps": 1, "warmup_proportion": 0}
    flags["keep_best_checkpoint"] = False  # Or the sound model of step 0 would be kept, and used.
    message = refusal(capsys, run_classifier, **flags, learning_rate=1e6)
    assert "intact" not in message
    assert "in a new --output_dir, with a lower --learning_rate" in message
    assert "not finite" in refusal(capsys, run_classifier, **table, do_predict=True)
    assert not [*table["output_dir"].glob("*results*"), *table["output_dir"].glob("*labels*")]


def test_weights_that_are_not_finite_are_never_saved(tmp_path):
    place = RunFolder(FinetuningSettings(output_dir=str(tmp_path)), True)
    with pytest.raises(UserError, match="step 1 are not finite"):
        place.saver.save({"global_step": np.int64(1), "w": np.float32("nan")})
    assert not os.listdir(tmp_path)


def test_the_export_has_the_weights_that_were_scored_and_names_their_step(
    classifier, tmp_path, capsys
):
    step = int(support.results(classifier)["global_step"])
    longer, last = str(shutil.copytree(classifier, tmp_path / "run")), support.state(classifier)
    later = {"global_step": np.int64(151), "output_weights": -last["output_weights"]}
    bundle.write(prefix := bundle.prefix_for(longer, 151), last | later)
    bundle.write_pointer(longer, [prefix])
    run(export_model, init_checkpoint=longer, export_dir=(out := tmp_path / "out"))
    assert f"(step {step})" in capsys.readouterr().err
    exported, best = sources.open_source(str(out)), support.state(classifier / "best")
    np.testing.assert_array_equal(exported.arrays["output_weights"], best["output_weights"])


def test_the_best_checkpoint_stands_for_a_run_only_while_the_run_keeps_one(tmp_path):
    train(tmp_path, 3)
    assert sources.open_source(str(tmp_path)).step == 2
    train(tmp_path, 4, keep_best_checkpoint=False)
    assert sources.open_source(str(tmp_path)).step == 4


@pytest.mark.parametrize(
    "fault",
    [
        MemoryError(),
        tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor with shape[9]"),
    ],
)
def test_full_memory_is_not_blamed_on_the_disk(fault, tmp_path, monkeypatch, capsys):
    def exhaust(*_, **__):
        raise fault
        yield

    monkeypatch.setattr("pert_lib.jobs.extraction.json_lines", exhaust)
    flags = {"input_file": support.VOCAB, "output_file": tmp_path / "out"}
    message = refusal(capsys, extract_features, **flags, init_checkpoint=support.CHECKPOINT)
    assert "Out of memory" in message and "--batch_size" in message
    with pytest.raises(MemoryError), files.writing("checkpoint"):
        next(exhaust())


def test_no_output_replaces_an_input(table, tmp_path, capsys, monkeypatch):
    model = shutil.copytree(support.REFERENCE, tmp_path / "model")
    for path in model.glob("model.ckpt-10*"):
        path.unlink()
    (model / "test_results.tsv").write_text("text\na\n")
    (tmp_path / "link").symlink_to(model)
    monkeypatch.chdir(tmp_path)
    before = contents(model)
    extracting = {"init_checkpoint": "model", "input_file": "model/test_results.tsv"}
    making = {"input_file": "train.csv", "vocab_file": "model"}
    tuning = table | {"output_dir": "link", "do_train": True, "init_checkpoint": "model"}
    for script, flags in [
        (extract_features, extracting | {"output_file": "./link/test_results.tsv"}),
        (extract_features, extracting | {"output_file": "model/bert_model.ckpt.index"}),
        (create_pretraining_data, making | {"output_file": "model/vocab.txt"}),
        (run_classifier, tuning | {"predict_file": "model/test_results.tsv", "do_predict": True}),
        (run_classifier, tuning | {"predict_file": None, "data_dir": "model", "do_predict": True}),
        (
            run_classifier,
            tuning | {"bert_config_file": support.config_with(".", hidden_act="relu")},
        ),
    ]:
        assert "would overwrite the input" in refusal(capsys, script, **flags)
    assert contents(model) == before
    flags = FinetuningSettings(output_dir="link", init_checkpoint="model", do_train=True)
    place = RunFolder(flags, True)
    place.begin_training(Description(place.initial.config, place.initial.vocabulary, {}), flags)
    assert contents(model) == before and (model / "pert_run.json").exists()


def test_an_output_dir_of_format_1_resumes(tmp_path, capsys):
    folder = shutil.copytree(FORMAT_1, tmp_path / "old")
    flags = {"input_file": folder / "records", "output_dir": folder, "do_train": True}
    run(run_pretraining, **flags, num_train_steps=21, train_batch_size=4)
    assert "at step 20 of 21" in capsys.readouterr().err
    (folder / ".records.json").unlink()  # As a copy with `*` would.
    run(run_pretraining, **flags, num_train_steps=21, train_batch_size=4)
    assert bundle.steps_in(str(folder)) == [20, 21]


@pytest.fixture
def clock(monkeypatch):
    """Ten seconds pass between one look at the clock and the next."""
    ticks = itertools.count(step=10)
    fake = type("Time", (), {"monotonic": lambda: next(ticks)})
    monkeypatch.setattr(summaries, "time", fake)


def test_a_bucket_gets_every_summary_in_a_few_bounded_uploads(clock):
    events, uploads = summaries.Summaries("ram://events"), set()
    for step in range(720):  # Two hours.
        events.add("train", step, {"loss": step})
        paths = tf.io.gfile.glob("ram://events/train/*")
        uploads |= {(path, files.stat(path).length) for path in paths}
    events.close()
    assert len(uploads) < 30
    paths = tf.io.gfile.glob("ram://events/train/*")
    assert len(paths) > 1
    found = (event for path in paths for event in tf.compat.v1.train.summary_iterator(path))
    assert sorted(event.step for event in found if event.summary.value) == list(range(720))


def test_a_slow_run_saves_by_the_clock_unless_its_steps_are_given(records, tmp_path, monkeypatch):
    advance = Loop._advance
    monkeypatch.setattr(Loop, "_advance", lambda *args: (400.0, advance(*args)[1]))
    timed, given = tmp_path / "timed", tmp_path / "given"
    run(run_pretraining, **pretraining_flags(records, timed))
    run(run_pretraining, **pretraining_flags(records, given, save_checkpoints_steps=1000))
    assert list(bundle.steps_in(str(timed))) == [3, 6, 9, 10]
    assert list(bundle.steps_in(str(given))) == [10]
    support.assert_same_state(timed, given)
