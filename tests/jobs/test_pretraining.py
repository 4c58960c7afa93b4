import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import create_pretraining_data
import modeling
import objectives
import run_pretraining
from objectives import PerLM
from pert_lib import cli
from pert_lib.arrays.hosts import Host
from pert_lib.checkpoints import bundle, model_config
from pert_lib.data.examples.masking import AddedMasks
from pert_lib.data.examples.permuter import Permuter
from pert_lib.data.records import inspection as record_sets
from pert_lib.data.records import stream
from pert_lib.jobs.pretraining import network
from pert_lib.jobs.pretraining.stall_watch import StallWatch
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.training import update
from tests import support
from tests.support import pretraining_flags, refusal, run

CONFIG = modeling.BertConfig.from_json_file(support.REFERENCE / "bert_config.json")


def take(records, count, **options):
    batches = stream.training_batches(record_sets.inspect(records, "", {}), **options)
    return list(batches.take(count).as_numpy_iterator())


@pytest.fixture(scope="module")
def finished(records, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    flags = pretraining_flags(records, folder, do_eval=True, eval_every_steps=2)
    run(run_pretraining, **flags, keep_checkpoint_max=2, keep_checkpoint_every_steps=4)
    return folder


@pytest.fixture
def used(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "used")


def test_a_run_leaves_results_summaries_and_the_checkpoints_asked_for(finished):
    assert support.results(finished).keys() == {
        "global_step", "loss", "perlm_loss", "perlm_accuracy", "perlm_moved_accuracy",
        "perlm_identity_baseline", "masked_lm_loss", "masked_lm_accuracy",
    }  # fmt: skip
    assert bundle.steps_in(str(finished)) == [4, 6, 8, 10]
    assert tf.train.latest_checkpoint(finished) == str(finished / "model.ckpt-10")
    history = map(json.loads, (finished / "eval_history.jsonl").read_text().splitlines())
    assert [entry["global_step"] for entry in history] == [2, 4, 6, 8, 10]
    (events,) = (finished / "train").iterdir()
    tags = {
        v.tag for e in tf.compat.v1.train.summary_iterator(str(events)) for v in e.summary.value
    }
    assert tags >= {"loss", "learning_rate", "perlm_moved_accuracy", "tokens_per_second"}


def test_the_identity_baseline_is_counted_over_every_record(records, finished):
    rows = support.read_records(*tf.io.gfile.glob(records))
    stays = (rows["perlm_labels"] == rows["perlm_positions"])[rows["perlm_weights"] > 0]
    assert support.results(finished)["perlm_identity_baseline"] == pytest.approx(stays.mean())


def test_the_script_follows_the_originals_ten_updates_on_its_records(original_records, tmp_path):
    flags = pretraining_flags(original_records, tmp_path, train_batch_size=4, learning_rate=1e-2)
    run(run_pretraining, **flags | {"num_warmup_steps": 3, "do_eval": True})
    theirs = bundle.read(str(support.REFERENCE / "model.ckpt-10"), with_slots=True)
    ours = support.state(tmp_path)
    assert ours.keys() - theirs.keys() == {bundle.VERSION_KEY}
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=1e-4, err_msg=name)
    assert support.results(tmp_path).keys() >= {"masked_lm_accuracy", "next_sentence_loss"}


@pytest.mark.slow
def test_an_output_dir_of_the_original_resumes_with_its_moments(original_records, tmp_path, capsys):
    for path in support.REFERENCE.glob("model.ckpt-10.*"):
        shutil.copy(path, tmp_path)
    before = support.state(tmp_path)
    run(run_pretraining, **pretraining_flags(original_records, tmp_path, num_train_steps=11))
    assert "at step 10 of 11" in capsys.readouterr().err
    after, name = support.state(tmp_path), "bert/pooler/dense/kernel"
    gradient = (after[f"{name}/adam_m"] - 0.9 * before[f"{name}/adam_m"]) / 0.1
    wanted = 0.999 * before[f"{name}/adam_v"] + 0.001 * gradient**2
    np.testing.assert_allclose(after[f"{name}/adam_v"], wanted, rtol=1e-3, atol=1e-12)
    assert after["global_step"] == 11


@pytest.mark.slow
def test_a_damaged_checkpoint_gives_way_to_the_one_before(records, finished, used, capsys):
    (data,) = used.glob("model.ckpt-10.data-*")
    data.write_bytes(data.read_bytes()[:1000])
    run(run_pretraining, **pretraining_flags(records, used))
    output = capsys.readouterr().err
    assert "model.ckpt-10 is damaged" in output
    assert "at step 8 of 10" in output
    support.assert_same_state(used, finished)


def test_a_finished_run_says_so(records, used, capsys):
    run(run_pretraining, **pretraining_flags(records, used))
    assert "has finished" in capsys.readouterr().err


def test_a_folder_refuses_another_model_or_other_data(records, used, tmp_path, capsys):
    flags = pretraining_flags(records, used)
    config = support.config_with(tmp_path, num_hidden_layers=1)
    assert "different model" in refusal(capsys, run_pretraining, **flags, bert_config_file=config)
    flags["input_file"] = records.replace("*", "00000*")
    assert "different set of training data" in refusal(capsys, run_pretraining, **flags)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_seq_length": 64}, "--max_seq_length is 64, but the records were made with 48"),
        ({"objective": "mlm"}, "--objective is mlm, but the records were made with perlm"),
        ({"input_file": "nothing-*"}, "no file matches nothing-*"),
        ({"input_file": "text.tfrecord"}, "not a TFRecord file"),
        ({"eval_fraction": 0.1}, "--eval_fraction is for text"),
        ({"keep_best_checkpoint": True}, "needs held-out data"),
        ({"init_checkpoint": "./absent.ckpt"}, "there is no ./absent.ckpt.index"),
        ({"config": {"vocab_size": 50}}, "96 tokens, but the model's vocab_size is 50"),
        ({"config": {"num_hidden_layers": 3}}, "lacks encoder weights"),
        ({"gradient_accumulation_steps": 3}, "must be a multiple of 3"),
        ({"lerning_rate": 1}, "Did you mean --learning_rate"),
    ],
)
def test_bad_input_is_refused_before_training(changes, message, records, tmp_path, capsys):
    if changes.get("input_file") == "text.tfrecord":
        changes = {"input_file": shutil.copy(support.VOCAB, tmp_path / "text.tfrecord")}
    if "config" in changes:
        changes = {"bert_config_file": support.config_with(tmp_path, **changes["config"])}
    flags = pretraining_flags(records, tmp_path / "out", **changes)
    assert message in refusal(capsys, run_pretraining, **flags)
    assert not bundle.steps_in(str(tmp_path / "out"))


def test_truncated_records_are_refused(original_records, tmp_path, capsys):
    (cut := tmp_path / "cut").write_bytes(original_records.read_bytes()[:-20])
    assert "cut is truncated" in refusal(
        capsys, run_pretraining, **pretraining_flags(cut, tmp_path)
    )


@pytest.mark.slow
def test_a_loss_that_is_not_finite_leaves_the_last_checkpoint(records, finished, used, capsys):
    flags = pretraining_flags(records, used, num_train_steps=20, learning_rate=1e30)
    assert "checkpoint of step 10 is intact" in refusal(capsys, run_pretraining, **flags)
    support.assert_same_state(used, finished)


def test_each_epoch_holds_every_record_once_in_a_new_order(records):
    stored = support.read_records(*tf.io.gfile.glob(records))["input_ids"].tolist()
    rows = np.concatenate([b["input_ids"] for b in take(records, 200, batch_size=8, seed=1)])
    first, second = (rows[n * len(stored) :][: len(stored)].tolist() for n in (0, 1))
    assert sorted(first) == sorted(second) == sorted(stored)
    assert first != second


@pytest.mark.parametrize("step", [1, 13, 10**6])
def test_a_batch_depends_on_the_step_and_not_on_where_reading_began(step, records, monkeypatch):
    monkeypatch.setattr(stream, "_BLOCK", 20)
    monkeypatch.setattr(stream, "_READERS", 2)
    options = {"batch_size": 7, "seed": 3, "permuter": Permuter()}
    lead = min(step, 90)
    earlier = take(records, lead + 70, first_step=step - lead, **options)
    np.testing.assert_equal(take(records, 70, first_step=step, **options), earlier[lead:])


def test_dynamic_permutation_shuffles_the_same_text_afresh(records):
    fresh = Permuter()
    (stored,), (again,) = (
        take(records, 1, batch_size=64, seed=1, permuter=r) for r in (None, fresh)
    )
    np.testing.assert_array_equal(support.unpermuted(again), support.unpermuted(stored))
    assert (again["perlm_positions"] != stored["perlm_positions"]).any(1).mean() > 0.7


def test_a_packed_loss_equals_that_of_its_documents_apart(corpus, tmp_path):
    flags = {"input_file": corpus, "output_file": tmp_path / "packed", "vocab_file": support.VOCAB}
    run(create_pretraining_data, **flags, max_seq_length=64, dupe_factor=1, pack_sequences=True)
    (packed,) = take(str(tmp_path / "packed"), 1, batch_size=64, seed=0)
    apart = []
    for row, documents in enumerate(packed["document_ids"]):
        for document in range(1, documents.max() + 1):
            (inside,) = np.nonzero(documents == document)
            own = np.isin(packed["perlm_positions"][row], inside) * packed["perlm_weights"][row]
            apart.append(
                {
                    name: np.pad(packed[name][row, inside], (0, 64 - len(inside)))
                    for name in ("input_ids", "input_mask", "segment_ids")
                }
                | {
                    name: np.where(own, packed[name][row] - inside[0], 0)
                    for name in ("perlm_positions", "perlm_labels")
                }
                | {"perlm_weights": own}
            )
    assert len(apart) > 80
    model = support.with_large_weights(PerLM(CONFIG))
    apart = {
        name: np.stack([x[name] for x in apart]).astype(packed[name].dtype) for name in apart[0]
    }
    together, alone = (model.measure(b, None, ("perlm_loss",))[0] for b in (packed, apart))
    np.testing.assert_allclose(together, alone, rtol=1e-5)


# The original order is [CLS] 5 6 7 8 [SEP]. Positions 1, 2 and 3 form a cycle.
CYCLE = {
    "input_ids": np.array([[2, 7, 5, 6, 8, 3, 0]], np.int32),
    "input_mask": np.array([[1, 1, 1, 1, 1, 1, 0]], np.int32),
    "perlm_positions": np.array([[1, 2, 3, 0]], np.int32),
    "perlm_labels": np.array([[2, 3, 1, 0]], np.int32),
    "perlm_weights": np.array([[1, 1, 1, 0]], np.float32),
}


def test_full_prediction_makes_every_other_real_position_point_at_itself():
    positions, labels, weights = PerLM(CONFIG, full_prediction=True).targets(CYCLE)
    np.testing.assert_array_equal(positions, [range(7)])
    np.testing.assert_array_equal(labels, [[0, 2, 3, 1, 4, 5, 6]])
    np.testing.assert_array_equal(weights, CYCLE["input_mask"])


def test_the_global_space_predicts_the_original_tokens_and_both_adds_the_losses():
    losses = {}
    for space in ("local", "both", "global"):
        model = support.with_large_weights(PerLM(CONFIG, prediction_space=space))
        names = model.losses_at(0)
        losses[space] = model.means(model.measure(CYCLE, None, names).numpy(), names)["loss"]
    states = model.encoder.encode(CYCLE)[-1][0, 1:4]
    logits = model.vocabulary_head(states, model.encoder.get_embedding_table())
    wanted = -tf.nn.log_softmax(logits).numpy()[[0, 1, 2], [5, 6, 7]].mean()
    assert losses["global"] == pytest.approx(wanted, abs=1e-5)
    assert losses["both"] == pytest.approx(losses["local"] + losses["global"], abs=1e-5)


@pytest.mark.slow
def test_the_vocabulary_head_learns_during_its_warm_up_only(records, tmp_path):
    flags = pretraining_flags(records, tmp_path, init_checkpoint=None, save_checkpoints_steps=2)
    config = support.REFERENCE / "bert_config.json"
    run(
        run_pretraining,
        **flags,
        preset="small_budget",
        vocab_warmup_steps=5,
        bert_config_file=config,
    )
    at = {step: bundle.read(bundle.prefix_for(str(tmp_path), step)) for step in (4, 6, 10)}
    vocabulary, position = "cls/predictions/output_bias", "cls/perlm/output_bias"
    assert (at[4][vocabulary] != at[6][vocabulary]).any()
    assert (at[6][vocabulary] == at[10][vocabulary]).all()
    assert (at[6][position] != at[10][position]).any()


@pytest.mark.slow
@pytest.mark.parametrize(("warmup", "is_warned"), [(2, True), (1, False)])
def test_a_run_that_ends_in_its_vocabulary_warm_up_is_warned(
    records, tmp_path, capsys, warmup, is_warned
):
    flags = pretraining_flags(records, tmp_path, num_train_steps=2, num_warmup_steps=1)
    run(run_pretraining, **flags, vocab_warmup_steps=warmup)
    assert ("ends within --vocab_warmup_steps" in capsys.readouterr().err) == is_warned


def test_a_stall_is_warned_of_long_after_warm_up_with_the_remedy(caplog):
    watch = StallWatch(PretrainingSettings(num_warmup_steps=100, max_seq_length=64))
    watch(500, {"perlm_moved_accuracy": 0.0})
    watch(2000, {"perlm_moved_accuracy": 0.1})
    assert not caplog.text
    watch(3000, {"perlm_moved_accuracy": 0.01})
    assert "Start again with `local_attention_init`" in caplog.text
    watch.conclude()
    assert len(caplog.records) == 1


@pytest.mark.parametrize(
    ("accuracy", "chance", "is_warned"),
    [(0.01, 0.016, True), (0.1, 0.016, False), (0.016, 0.002, False), (0.1, 0.09, True)],
)
def test_a_short_run_that_ends_at_chance_says_so(accuracy, chance, is_warned, caplog):
    watch = StallWatch(PretrainingSettings(num_warmup_steps=4, max_seq_length=64))
    watch(40, {"perlm_moved_accuracy": accuracy, "perlm_moved_chance": chance})
    watch.conclude()
    assert ("more `num_train_steps`" in caplog.text) == is_warned


def test_steps_and_replicas_have_their_own_dropout_seeds():
    seeds = [update.dropout_seed(s, t, part) for s in (1, 2) for t in (0, 1) for part in (0, 1)]
    assert len({tuple(seed.numpy()) for seed in seeds}) == 8


@pytest.mark.parametrize(
    ("name", "millions"), [("base_zh", 102), ("base_en", 109), ("large_zh", 326), ("large_en", 335)]
)
def test_each_preset_builds_a_model_of_berts_size(name, millions):
    flags = cli.parse(
        PretrainingSettings, [f"--preset=pert_{name}", "--input_file=x", "--output_dir=y"]
    )
    with tf.Graph().as_default():  # Here the weights take no memory.
        config = model_config.read(flags.bert_config_file)
        model = network.build(
            objectives.BY_NAME[flags.objective], flags, config, flags.dtype_policy
        )
    assert round(model.encoder.count_params() / 1e6) == millions
    assert model.position_head.bias.shape == (flags.max_seq_length,)
    assert (flags.num_train_steps, flags.learning_rate) == (2_000_000, 1e-4)


def test_a_head_that_was_never_trained_is_not_scored(records, tmp_path, capsys):
    flags = support.pretraining_flags(records, tmp_path, do_train=False, do_eval=True)
    message = support.refusal(capsys, run_pretraining, **flags)
    assert "no trained head for perlm" in message and "cls/perlm/" in message
    assert not (tmp_path / "eval_results.txt").exists()


def test_added_masks_hide_other_tokens_than_the_permuted_ones_at_berts_shares(records):
    masks = AddedMasks(0.25, 12, mask_id=4, vocab_size=96)
    (plain,), (masked,) = (take(records, 1, batch_size=900, seed=1, masks=x) for x in (None, masks))
    row, slot = np.nonzero(masked["masked_lm_weights"])
    places = masked["masked_lm_positions"][row, slot]
    is_masked = np.zeros(plain["input_ids"].shape, bool)
    is_masked[row, places] = True
    is_text = (plain["input_mask"] > 0) & ~np.isin(plain["input_ids"], [2, 3])
    assert is_masked.sum() == len(places) == pytest.approx(0.25 * is_text.sum(), rel=0.02)
    assert is_text[is_masked].all()
    assert not (np.take_along_axis(is_masked, plain["perlm_positions"], 1)).any()
    np.testing.assert_array_equal(
        masked["masked_lm_ids"][row, slot], plain["input_ids"][row, places]
    )
    np.testing.assert_array_equal(masked["input_ids"][~is_masked], plain["input_ids"][~is_masked])
    assert (masked["input_ids"][is_masked] == 4).mean() == pytest.approx(0.8, abs=0.02)


def test_each_host_masks_its_rows_as_one_host_would(records):
    options = {"batch_size": 8, "seed": 1, "masks": AddedMasks(0.25, 12, 4, 96)}
    (whole,), (second,) = (take(records, 1, **options, host=x) for x in (Host(), Host(1, 2)))
    np.testing.assert_equal(second, {name: rows[4:] for name, rows in whole.items()})


def test_a_position_loss_of_no_weight_leaves_the_position_head_as_it_began(records, tmp_path):
    flags = pretraining_flags(records, tmp_path, num_train_steps=3, position_loss_weight=0)
    run(run_pretraining, **flags, do_eval=True)
    state, results = support.state(tmp_path), support.results(tmp_path)
    assert not state["cls/perlm/output_bias"].any() and state["cls/predictions/output_bias"].any()
    assert results["loss"] == results["masked_lm_loss"]
