"""Training teaches what it is meant to, however it is cut up."""

import random
import re
import shutil
import weakref

import numpy as np
import pytest

import create_pretraining_data
import run_classifier
import run_pretraining
from pert_lib.checkpoints import bundle
from pert_lib.training.loop import Loop
from tests import support


def test_perlm_learns_to_find_moved_tokens_and_its_progress_says_so(tmp_path, capsys):
    """Each text runs through the alphabet from a random letter: only its tokens give the order."""
    rng, letters = random.Random(0), "abcdefghijklmnopqrstuvwxyz" * 2
    starts = (rng.randrange(26) for _ in range(3000))
    (text := tmp_path / "text").write_text("\n\n".join(" ".join(letters[n:][:14]) for n in starts))
    records = {"output_file": tmp_path / "train", "eval_output_file": tmp_path / "eval"}
    flags = {"input_file": text, "vocab_file": support.VOCAB, "max_seq_length": 17}
    flags |= {"masked_lm_prob": 0.3, "short_seq_prob": 0, "dupe_factor": 2, "eval_fraction": 0.1}
    support.run(create_pretraining_data, **flags, **records, num_workers=1)
    support.run(
        run_pretraining,
        **{"preset": "small_budget", "input_file": tmp_path / "train", "do_train": True},
        **{"eval_file": tmp_path / "eval", "do_eval": True, "eval_batch_size": 100},
        **{"num_train_steps": 600, "vocab_warmup_steps": 600, "train_batch_size": 32},
        bert_config_file=support.REFERENCE / "bert_config.json",
        learning_rate=1e-2,
        dynamic_permutation=False,
        output_dir=tmp_path / "model",
    )
    results, rows = support.results(tmp_path / "model"), support.read_records(tmp_path / "eval")
    shifts = (rows["perlm_labels"] - rows["perlm_positions"])[rows["perlm_weights"] > 0]
    _, counts = np.unique(shifts[shifts != 0], return_counts=True)
    best_rule_that_reads_no_text = counts.max() / counts.sum()
    assert results["perlm_moved_accuracy"] > 2 * best_rule_that_reads_no_text
    assert results["perlm_accuracy"] > results["perlm_identity_baseline"] + 0.1

    log = capsys.readouterr().err
    line = r"perlm_moved_accuracy \S+ \(chance (\S+)\).*\(identity baseline \S+\), learning rate"
    assert {float(x) for x in re.findall(line, log)} == {round(1 / 17, 4)}
    size = sum(x.size for x in bundle.read(f"{tmp_path}/model/model.ckpt-600").values() if x.ndim)
    assert f"Parameters: {size:,}." in log


@pytest.fixture(scope="module")
def fine_tuning(tmp_path_factory):
    """Flags, and the folder of a run with them that nothing interrupted."""
    folder = tmp_path_factory.mktemp("whole")
    support.write_table(folder / "train.csv", 40)
    flags = {"init_checkpoint": support.CHECKPOINT, "train_file": folder / "train.csv"}
    flags |= {"bert_config_file": support.config_with(folder, num_hidden_layers=1)}
    flags |= {"do_train": True, "train_batch_size": 12, "learning_rate": 1e-3}
    flags |= {"num_train_steps": 9, "save_checkpoints_steps": 4}
    support.run(run_classifier, **flags, output_dir=folder / "model")
    return flags, folder / "model"


@pytest.mark.slow
def test_fine_tuning_resumed_within_an_epoch_changes_no_bit_and_frees_what_it_read(
    fine_tuning, tmp_path, monkeypatch
):
    flags, whole = fine_tuning
    folder = shutil.copytree(whole, tmp_path / "cut")
    for step in (8, 9):
        bundle.remove(bundle.prefix_for(str(folder), step))
    read, advance, loaded, alive = bundle.read, Loop._advance, [], []

    def watched_read(*arguments, **options):
        arrays = read(*arguments, **options)
        loaded.extend(weakref.ref(x) for name, x in arrays.items() if name.endswith("adam_v"))
        return arrays

    def watched_advance(*arguments):
        alive.extend(reference() is not None for reference in loaded)
        return advance(*arguments)

    monkeypatch.setattr(bundle, "read", watched_read)
    monkeypatch.setattr(Loop, "_advance", watched_advance)
    support.run(run_classifier, **flags, output_dir=folder)
    support.assert_same_state(folder, whole)
    assert alive and not any(alive)


@pytest.mark.slow
def test_fine_tuning_in_accumulated_parts_equals_whole_batches(fine_tuning, tmp_path):
    flags, whole = fine_tuning
    support.run(run_classifier, **flags, output_dir=tmp_path, gradient_accumulation_steps=3)
    support.assert_same_state(tmp_path, whole, 1e-5)
