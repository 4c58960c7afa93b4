"""bfloat16 is chosen for the training steps, and for nothing else."""

import shutil

import numpy as np
import pytest

import run_classifier
import run_pretraining
from pert_config import BertConfig
from pert_lib import hardware
from pert_lib.checkpoints import bundle
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.training import backends, precision
from tests import support
from tests.support import pretraining_flags, run

WIDE = BertConfig(100)


def with_instructions(monkeypatch, folder, instructions):
    (described := folder / "cpuinfo").write_text(f"flags\t: {instructions}\n")
    monkeypatch.setattr(hardware, "_CPU_INFO", described)


@pytest.fixture
def gaining(monkeypatch, tmp_path):
    """Makes the tests' narrow models and this processor seem to gain from bfloat16."""
    with_instructions(monkeypatch, tmp_path, "avx512_bf16")
    monkeypatch.setattr(precision, "_MIN_WIDTH_FOR_BFLOAT16", 32)


@pytest.mark.parametrize(
    ("instructions", "flags", "config", "resumed", "wanted"),
    [
        ("avx2 avx512_bf16", {}, WIDE, None, "bfloat16"),
        ("avx2 amx_bf16", {}, WIDE, {"schedule": {"precision": "bfloat16"}}, "bfloat16"),
        ("avx2 amx_bf16", {}, WIDE, {"schedule": {}}, "float32"),
        ("avx2 avx512f", {}, WIDE, None, "float32"),
        ("avx2 amx_bf16", {}, BertConfig(100, 32, 1, 1), None, "float32"),
        ("avx2 amx_bf16", {"precision": "float32"}, WIDE, None, "float32"),
        ("avx2 amx_bf16", {"use_xla": True}, WIDE, None, "float32"),
        ("avx2 amx_bf16", {"preset": "pert_base_zh"}, WIDE, None, "float32"),
    ],
)
def test_it_is_chosen_only_where_it_gains_and_nothing_says_otherwise(
    tmp_path, monkeypatch, instructions, flags, config, resumed, wanted
):
    with_instructions(monkeypatch, tmp_path, instructions)
    settings = PretrainingSettings.of({"input_file": "x", "output_dir": "y", **flags})
    is_faster = backends.connect(settings).has_fast_bfloat16
    assert precision.chosen(settings, is_faster, config, resumed).precision == wanted


def test_pretraining_steps_are_those_of_the_flag_and_resume_to_the_bit(records, tmp_path, gaining):
    flags = pretraining_flags(records, None, num_train_steps=4, save_checkpoints_steps=2)
    chosen, given = tmp_path / "chosen", tmp_path / "given"
    run(run_pretraining, **flags | {"output_dir": chosen})
    run(run_pretraining, **flags | {"output_dir": given}, precision="bfloat16")
    support.assert_same_state(chosen, given)

    cut = shutil.copytree(chosen, tmp_path / "cut")
    bundle.remove(bundle.prefix_for(str(cut), 4))
    run(run_pretraining, **flags | {"output_dir": cut})
    support.assert_same_state(cut, chosen)


def test_a_fine_tuned_model_predicts_as_it_will_later_in_float32(tmp_path, gaining, capsys):
    support.write_table(table := tmp_path / "table.csv", 40)
    flags = {"output_dir": tmp_path / "out", "predict_file": table, "do_predict": True}
    training = {"train_file": table, "init_checkpoint": support.CHECKPOINT, "do_train": True}
    run(run_classifier, **flags, **training, num_train_steps=4, eval_fraction=0)
    assert "--precision=bfloat16" in capsys.readouterr().err
    at_once = np.loadtxt(tmp_path / "out/test_results.tsv")
    assert "--precision" not in (tmp_path / "out/flags.txt").read_text()
    run(run_classifier, **flags, precision="float32")
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "out/test_results.tsv"), at_once)
