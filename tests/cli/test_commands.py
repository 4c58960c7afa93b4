"""The scripts as commands: the original's command lines, help, and the demo."""

import importlib
import re
import shlex
import subprocess
import sys
import tomllib

import numpy as np
import pytest

import create_pretraining_data
import demo
import demo_wor
import run_classifier
import run_pretraining
import run_squad
from pert_lib import cli, configs
from pert_lib.demo import repairs
from pert_lib.demo.text import python_prose
from pert_lib.settings.pretraining import PretrainingSettings
from tests import support

PROJECT = tomllib.loads((support.ROOT / "pyproject.toml").read_text())
SCRIPTS = [entry.partition(":")[0] for entry in PROJECT["project"]["scripts"].values()]
MODEL = f"--vocab_file={support.VOCAB} --bert_config_file={support.REFERENCE}/bert_config.json"


def test_help_needs_no_tensorflow_and_importing_defines_no_flag():
    program = f"""
import contextlib, importlib, sys
from absl import flags
for name in {SCRIPTS}:
    with contextlib.suppress(SystemExit):
        importlib.import_module(name).main(["--help"])
assert "tensorflow" not in sys.modules and "output_dir" not in flags.FLAGS
"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=support.ROOT, capture_output=True, check=True
    )
    assert done.stdout.count(b"  --preset\n") == len(SCRIPTS) == 12


def test_every_file_at_the_top_is_installed():
    modules = sorted(path.stem for path in support.ROOT.glob("*.py"))
    assert PROJECT["tool"]["setuptools"]["py-modules"] == modules


def test_the_originals_pretraining_commands_run(corpus, tmp_path):
    shape = "--max_seq_length=64 --max_predictions_per_seq=20"
    create_pretraining_data.main(
        f"--input_file={corpus} --output_file={tmp_path}/examples --vocab_file={support.VOCAB} "
        f"--do_lower_case=True {shape} --masked_lm_prob=0.15 --random_seed=12345 "
        "--dupe_factor=5".split()
    )
    run_pretraining.main(
        f"--input_file={tmp_path}/examples --output_dir={tmp_path} --do_train=True --do_eval=True "
        f"{MODEL.split()[1]} --init_checkpoint={support.CHECKPOINT} --train_batch_size=32 {shape} "
        "--num_train_steps=2 --num_warmup_steps=1 --learning_rate=2e-5 --use_tpu=False "
        "--num_tpu_cores=8 --iterations_per_loop=1000 --max_eval_steps=2".split()
    )
    assert support.results(tmp_path)["global_step"] == 2


@pytest.mark.slow
def test_the_originals_mrpc_commands_train_and_then_predict(data, tmp_path):
    shared = f"--task_name=MRPC --data_dir={data}/glue/MRPC {MODEL} --max_seq_length=64"
    run_classifier.main(
        f"{shared} --do_train=true --do_eval=true --init_checkpoint={support.CHECKPOINT} "
        f"--train_batch_size=32 --learning_rate=2e-5 --num_train_epochs=0.03 "
        f"--output_dir={tmp_path}".split()
    )
    assert support.results(tmp_path)["global_step"] == 3
    run_classifier.main(
        f"{shared} --do_predict=true --init_checkpoint={tmp_path} --output_dir={tmp_path}".split()
    )
    assert len((tmp_path / "test_results.tsv").read_text().splitlines()) == 1725


def test_a_flag_file_is_overridden_by_what_follows_and_a_stray_word_is_refused(tmp_path, capsys):
    (path := tmp_path / "my.flags").write_text("--doc_stride=7\n--max_seq_length=99\n")
    flags = support.task_settings(
        run_squad, f"--flagfile={path}", "--doc_stride=9", "--preset=squad2", "--output_dir=x"
    )
    assert (flags.doc_stride, flags.max_seq_length, flags.train_batch_size) == (9, 99, 64)
    assert "Unexpected argument 'False'" in support.refusal(
        capsys, run_squad, "--do_train", "False"
    )
    assert "does not take an argument" in support.refusal(capsys, run_squad, "--nodo_train=true")


def test_another_scripts_preset_is_refused_by_name(capsys):
    assert "mrpc is for run_classifier.py." in support.refusal(capsys, run_squad, preset="mrpc")
    assert "no flag --typo" in support.refusal(capsys, run_squad, preset="squad2", typo=1)
    assert set(map(configs.script_of, configs.names(".flags"))) <= {f"{x}.py" for x in SCRIPTS}


def test_the_demos_text_repeats_no_paragraph():
    paragraphs = list(filter(None, python_prose().splitlines()))
    assert len(set(paragraphs)) == len(paragraphs) > 500


def test_the_demo_picks_its_sentences_by_their_text_and_never_by_the_outcome():
    def repair(text, is_right):
        original = text.split()
        shuffled = [original[2], *original[:2], *original[3:]]
        return repairs.Repair(original, shuffled, original if is_right else shuffled, [0, 1, 2])

    found = [repair("a b c ( d )", True), repair("e e g h .", False), repair("i j k l .", True)]
    assert list(repairs.lines_for(found, 1)) == [
        "Shuffled: «g» «e» «e» h.",
        "Restored: «g» «e» «e» h.  (wrong)",
        "Original: «e» «e» «g» h.",
        "",
    ]
    assert [x.odds_of_a_guess for x in found] == [1 / 5, 1 / 2, 1 / 5]


@pytest.mark.slow
def test_the_demo_reports_repairs_plots_and_suggests_commands_that_run(
    corpus, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(sys, "argv", ["demo.py"])
    flags = {"input_file": corpus, "init_checkpoint": support.REFERENCE, "output_dir": tmp_path}
    support.run(demo, **flags, num_train_steps=2)
    printed = capsys.readouterr().out
    after = support.results(tmp_path / "1/model")["perlm_moved_accuracy"]
    rows = support.read_records(tmp_path / "1/eval.tfrecord")
    row, _ = np.nonzero((rows["perlm_labels"] != rows["perlm_positions"]) * rows["perlm_weights"])
    chance = np.mean(1 / rows["input_mask"][row].sum(1))
    assert f"{chance:.1%} by chance, {after:.1%} after" in printed
    assert printed.count("Restored: ") == printed.count("(right)") + printed.count("(wrong)") == 5
    assert printed.count("Original: ") == printed.count("(wrong)") > 0
    assert (tmp_path / "1/curve.png").read_bytes().startswith(b"\x89PNG")
    for line in printed.splitlines()[-2:]:
        _, script, *arguments = shlex.split(line)
        importlib.import_module(script.removesuffix(".py")).main(arguments)
    assert (tmp_path / "1/export/model.safetensors").exists()


@pytest.mark.slow
@pytest.mark.parametrize("with_pairs", [False, True])
def test_the_word_order_demo_shows_held_out_repairs_and_its_runs_scores(
    with_pairs, corpus, tmp_path, capsys
):
    flags = {"init_checkpoint": support.REFERENCE, "num_hidden_layers": 1, "output_dir": tmp_path}
    flags["input_file"] = corpus
    if with_pairs:
        (pairs := tmp_path / "pairs").write_text("".join(f"{i} a b\ta {i} b\n" for i in range(99)))
        flags["pairs_file"] = pairs
    support.run(demo_wor, **flags, num_train_steps=2)
    printed, scores = capsys.readouterr().out, support.results(tmp_path / "1/model")
    assert printed.count("Given: ") == 8
    assert ("with real errors" in printed) == with_pairs
    assert f"restores {scores['eval_restored']:.0%} of the wrong ones" in printed
    assert f"changes {scores['eval_false_alarms']:.0%} of the correct" in printed


def test_help_opens_with_a_first_runs_flags_and_lists_every_other_once(capsys):
    with pytest.raises(SystemExit):
        cli.run(PretrainingSettings, run_pretraining.pretrain, ["--help"])
    _, *parts = re.split(r"\n\n([A-Z][a-z ]+):\n", capsys.readouterr().out)
    groups = {
        title: re.findall(r"^  --(\w+)", text, re.MULTILINE)
        for title, text in zip(parts[::2], parts[1::2], strict=True)
    }
    assert list(groups)[:2] == ["First run", "Data"]
    assert set(groups["First run"]) == {"input_file", "init_checkpoint", "output_dir", "do_train"}
    assert "learning_rate" in groups["Training"] and "use_tpu" in groups["Devices"]
    listed = [name for title in groups.keys() - {"Other"} for name in groups[title]]
    assert sorted(listed) == sorted(
        vars(PretrainingSettings()).keys() - {"given", "chosen", "has_preset"}
    )
