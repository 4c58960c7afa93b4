"""The recipe for a model with random weights, as it runs."""

import random
import shutil

import numpy as np
import pytest

import run_pretraining
from pert_lib.checkpoints import bundle
from pert_lib.data.examples.permuter import Permuter
from pert_lib.data.records import inspection, stream
from tests import support
from tests.support import pretraining_flags, refusal, run

RANDOM = {"init_checkpoint": None, "bert_config_file": support.REFERENCE / "bert_config.json"}


def test_the_default_learns_order_long_before_the_papers_start_does(tmp_path):
    """Each text runs through the alphabet from a random letter: only its tokens give the order."""
    rng, letters = random.Random(0), "abcdefghijklmnopqrstuvwxyz" * 2
    starts = (rng.randrange(26) for _ in range(2000))
    lines = (" ".join(letters[n:][: rng.randint(18, 26)]) for n in starts)
    (text := tmp_path / "text").write_text("\n\n".join(lines))
    flags = {"input_file": text, "vocab_file": support.VOCAB, "max_seq_length": 32, **RANDOM}
    flags |= {"do_train": True, "num_train_steps": 60, "learning_rate": 1e-2, "num_workers": 1}
    flags |= {"train_batch_size": 32, "eval_every_steps": 60}
    plain = {"sinusoidal_init": False, "query_key_init_gain": 0, "vocab_warmup_steps": 0}
    run(run_pretraining, **flags, output_dir=tmp_path / "default")
    run(run_pretraining, **flags, **plain, output_dir=tmp_path / "plain")
    ours, papers = (support.results(tmp_path / x) for x in ("default", "plain"))
    assert ours["perlm_moved_accuracy"] > max(0.3, 3 * papers["perlm_moved_accuracy"])


def test_muon_and_the_falling_selection_resume_to_the_bit(records, tmp_path):
    flags = pretraining_flags(records, tmp_path / "whole", **RANDOM, save_checkpoints_steps=5)
    run(run_pretraining, **flags, optimizer="muon", initial_selection_rate=0.4)
    cut = shutil.copytree(tmp_path / "whole", tmp_path / "cut")
    bundle.remove(bundle.prefix_for(str(cut), 10))
    run(run_pretraining, **flags | {"output_dir": cut})
    support.assert_same_state(cut, tmp_path / "whole")

    state = support.state(cut)
    without_v = {name for name, x in state.items() if name.endswith("adam_v") and not x.any()}
    matrices = {x for x in state if x.startswith("bert/encoder") and x.endswith("kernel/adam_v")}
    assert len(matrices) == 12 and matrices <= without_v
    assert "cls/perlm/transform/dense/kernel/adam_v" not in without_v


@pytest.mark.parametrize(("step", "share"), [(0, 0.3), (50, 0.225), (100, 0.15)])
def test_the_selected_share_falls_in_a_line(records, step, share):
    found = inspection.inspect(records, "input_file", {})
    selection = stream.SelectionSchedule(0.3, num_train_steps=100, slots=14)
    batches = stream.training_batches(found, 256, 0, step, Permuter(), selection=selection)
    batch = next(batches.as_numpy_iterator())
    text_tokens = np.sum(batch["input_mask"]) - 3 * 256
    assert batch["perlm_weights"].sum() / text_tokens == pytest.approx(share, abs=0.015)


def test_a_permutation_that_another_program_made_is_kept(records, tmp_path, capsys):
    foreign = shutil.copy(next(iter(inspection.inspect(records, "", {}).sidecars)), tmp_path / "x")
    passes = {"num_train_steps": 2, "train_batch_size": 1024, "mask_rate": 0}
    run(run_pretraining, **pretraining_flags(foreign, tmp_path / "out", **passes))
    assert "--dynamic_permutation=False" in capsys.readouterr().err


def test_settings_that_cannot_work_are_refused(records, tmp_path, capsys):
    flags = pretraining_flags(records, tmp_path / "out", **RANDOM)
    fixed = {"initial_selection_rate": 0.3, "dynamic_permutation": False}
    assert "needs --dynamic_permutation" in refusal(capsys, run_pretraining, **flags, **fixed)
    both = {"local_attention_init": True, "sinusoidal_init": True}
    assert "would overwrite" in refusal(capsys, run_pretraining, **flags, **both)
    trained = flags | {"init_checkpoint": support.CHECKPOINT, "cooccurrence_init": True}
    assert "for random weights" in refusal(capsys, run_pretraining, **trained)
    flags["bert_config_file"] = support.config_with(tmp_path, num_attention_heads=8)
    assert "at least 8" in refusal(capsys, run_pretraining, **flags, local_attention_init=True)
