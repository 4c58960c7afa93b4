"""What a command shows, what it logs, and what it leaves in its folder."""

import io
import logging
import re
import shutil
import subprocess
import sys
import types

import pytest

import create_pretraining_data
import export_model
import run_classifier
import run_ner
from pert_lib import api, log_file, messages, terminal
from pert_lib.checkpoints import bundle
from pert_lib.messages import log
from tests import support


@pytest.fixture(scope="module")
def finished(made_once):
    """A tagger's run with default flags, in a process of its own, and all that it printed."""

    def train(folder):
        flags = {"train_file": support.write_tagged(folder / "train.txt", 120), "do_train": True}
        flags |= {"init_checkpoint": support.CHECKPOINT, "output_dir": folder / "model"}
        with (folder / "shown").open("w") as shown:
            command = support.command("run_ner", **flags, num_folds=0)
            subprocess.run(command, stdout=shown, stderr=shown, check=True)

    return made_once("finished", train)


@pytest.mark.slow
def test_the_terminal_shows_a_few_plain_lines_and_the_log_has_the_rest(finished):
    shown, logged = ((finished / name).read_text() for name in ("shown", "model/pert.log"))
    assert len(shown.splitlines()) < 20 and not re.search(r"absl|XLA|\d{9}|\r", shown)
    order = ["Read ", "Chosen for", "beside a rule", "The model is in", "Next: "]
    assert re.search(".*".join(order), shown, re.DOTALL)
    assert f"{support.results(finished / 'model')['eval_f1']:.4f}" in shown
    for detail in ("Parameters: ", "evaluation: loss", "eval_f1_ANIMAL = "):
        assert detail in logged and detail not in shown


@pytest.mark.slow
def test_the_logged_rate_follows_the_chosen_one_without_the_bias_correction(finished):
    logged = (finished / "model/pert.log").read_text()
    chosen = float(re.search(r"--learning_rate=(\S+) ", logged)[1])
    step, steps, rate = map(float, re.search(r"Step (\d+)/(\d+).*rate (\S+),", logged).groups())
    assert rate == pytest.approx(chosen * (1 - step / steps), rel=0.01)


@pytest.mark.slow
def test_a_finished_run_keeps_only_weights_and_cannot_be_made_longer(finished, tmp_path, capsys):
    (step,) = bundle.steps_in(str(finished / "model"))
    assert not any(map(bundle.is_slot, support.state(finished / "model")))

    folder = shutil.copytree(finished / "model", tmp_path / "model")
    flags = {"train_file": finished / "train.txt", "output_dir": folder, "do_train": True}
    support.run(run_ner, **flags)
    assert support.results(folder) == pytest.approx(support.results(finished / "model"))
    assert "Adam moments" not in capsys.readouterr().err
    message = support.refusal(capsys, run_ner, **flags, num_train_steps=2 * step)
    assert "not its optimizer" in message and "--init_checkpoint" in message


def test_a_run_whose_length_was_given_can_be_made_longer(tagger):
    assert any(map(bundle.is_slot, support.state(tagger)))
    assert len(bundle.steps_in(str(tagger))) == 1


def test_a_refused_command_leaves_no_folder_but_one_that_was_there(tmp_path, capsys):
    new, model = tmp_path / "new/deeper", {"init_checkpoint": support.CHECKPOINT}
    missing = {"train_file": tmp_path / "none.csv", "do_train": True}
    support.refusal(capsys, run_classifier, **model, **missing, output_dir=new)
    support.refusal(capsys, export_model, init_checkpoint=tmp_path / "none", export_dir=new)
    (empty := tmp_path / "empty.txt").touch()
    flags = {"input_file": empty, "vocab_file": support.VOCAB, "num_workers": 1}
    support.refusal(capsys, create_pretraining_data, **flags, output_file=new / "records")
    with pytest.raises(api.UserError):
        api.finetune("classification", [{"text": "a"}], output_dir=new, **model)
    assert list(tmp_path.iterdir()) == [empty]

    new.mkdir(parents=True)
    support.refusal(capsys, run_classifier, **model, **missing, output_dir=new)
    assert list(new.iterdir()) == []


def test_the_log_file_holds_no_text_of_the_users(tmp_path, capsys):
    with log_file.reporting(str):
        log_file.keep_in(str(tmp_path))
        log.info("Given: my secret", extra={"quotes_text": True})
        log.debug("A detail.")
    assert capsys.readouterr().err == "Given: my secret\n"
    assert re.fullmatch(r"[\d :-]+ A detail.\n", (tmp_path / "pert.log").read_text())


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_a_bar_on_a_terminal_and_plain_lines_in_a_pipe(is_terminal, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    monkeypatch.setattr(stream, "isatty", lambda: is_terminal, raising=False)
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_BARS", 0)
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setenv("COLUMNS", "60")
    handler = terminal.Handler(str, logging.INFO)
    with messages.logging_to(handler), terminal.Progress("Training", 2000, "steps") as bar:
        bar.notes = ["loss 1.5", "a note for which a narrow terminal has no room"]
        bar.update(1000)
        log.info("A message.")
    line = "Training: 1,000/2,000 steps, loss 1.5"
    if is_terminal:
        assert re.search(rf"\r\|\S{{5}} {{5}}\| {line} *\r", stream.getvalue())
        assert stream.getvalue().count("\n") == 1
    else:
        assert stream.getvalue() == f"{line}, {bar.notes[1]}\nA message.\n"


def test_the_time_left_follows_all_the_steps_but_the_compiling_one(monkeypatch, caplog):
    clock = iter([0, 500, 520, 560, 580])
    monkeypatch.setattr(terminal, "time", types.SimpleNamespace(monotonic=lambda: next(clock)))
    with messages.logging_to(caplog.handler), terminal.Progress("Training", 10, "steps") as bar:
        for _ in range(4):
            bar.update(1)
    assert re.findall(r"0:(\d\d:\d\d) left", caplog.text) == ["02:40", "03:30", "02:40"]
