"""Shards are known by their sidecars, by their whole content, and by name when they are damaged."""

import json
import shutil
from pathlib import Path

import pytest
import tensorflow as tf

import create_pretraining_data
import run_pretraining
from pert_lib import files
from pert_lib.checkpoints import sources
from pert_lib.data.examples.making import RecordRecipe
from pert_lib.data.records import inspection as record_sets
from pert_lib.data.records import shards
from pert_lib.messages import UserError
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary
from pert_lib.training.loop import Loop
from pert_lib.training.run_folder.folder import RunFolder
from tests import support
from tests.storage import Storage
from tests.support import pretraining_flags, refusal, run

RECIPE = RecordRecipe("perlm", 8, 1, 0.15, 0.1, True, "none", False, 1, 0)


@pytest.fixture
def paths(records, tmp_path):
    """Three shards of the test's own."""
    return sorted(shutil.copytree(Path(records).parent, tmp_path / "records").glob("train-*"))


def inspect(*paths):
    return record_sets.inspect(",".join(map(str, paths)), "input_file", {})


def sidecar_of(path):
    return Path(shards.sidecar_path(str(path)))


def create(corpus, path, **flags):
    flags = {"vocab_file": support.VOCAB, "max_seq_length": 48, "dupe_factor": 1} | flags
    run(create_pretraining_data, input_file=corpus, output_file=path, num_workers=1, **flags)
    return path


def test_starting_opens_no_shard_that_has_a_sidecar_of_any_release(paths):
    for path in (paths[0].parent / "train-*", support.ROOT / "tests/fixtures/format1/records"):
        with Storage(path.parent) as storage:
            found = inspect(path)
        assert storage.opened.keys() == set(map(shards.sidecar_path, found.sidecars))
        assert found.counts == [len(support.read_records(x)["input_ids"]) for x in found.sidecars]


def test_a_shard_without_a_sidecar_is_opened_only_at_the_first_start(paths, tmp_path):
    recorded = inspect(*paths)
    for path in paths:
        sidecar_of(path).unlink()
    folder = RunFolder(PretrainingSettings(output_dir=str(tmp_path / "out")), True)
    for opened in (3, 0):
        with Storage(paths[0].parent) as storage:
            found = folder.open_records(f"{paths[0].parent}/*", "input_file")
        assert (len(storage.opened), found.identity) == (opened, recorded.identity)


@pytest.mark.parametrize(
    ("objective", "packed"),
    [("perlm", False), ("perlm", True), ("mlm", False), ("mlm_no_nsp", True)],
)
def test_the_layout_in_a_sidecar_is_that_of_the_records(objective, packed, corpus, tmp_path):
    path = create(corpus, tmp_path / "r", objective=objective, pack_sequences=packed)
    lengths = {name: rows.shape[1] for name, rows in support.read_records(path).items()}
    assert inspect(path).layout.lengths == lengths


@pytest.mark.parametrize("has_sidecar", [True, False])
@pytest.mark.parametrize("extra", [5, 14, 40])
def test_a_cut_shard_is_refused_by_name(has_sidecar, extra, paths):
    size = paths[1].stat().st_size // inspect(paths[1]).counts[0]
    paths[1].write_bytes(paths[1].read_bytes()[: 7 * size + extra])
    if not has_sidecar:
        sidecar_of(paths[1]).unlink()
    with pytest.raises(UserError, match=f"{paths[1]} is truncated"):
        inspect(*paths)


def test_a_shard_that_has_outgrown_its_sidecar_is_counted(paths):
    total = sum(inspect(*paths[:2]).counts)
    paths[0].write_bytes(paths[0].read_bytes() + paths[1].read_bytes())
    assert inspect(paths[0]).counts == [total]


def test_a_changed_byte_is_reported_with_its_file(paths, tmp_path, capsys):
    content = bytearray(paths[1].read_bytes())
    content[len(content) // 2] ^= 1
    paths[1].write_bytes(content)
    flags = pretraining_flags(paths[0].parent / "*", tmp_path / "out")
    message = refusal(capsys, run_pretraining, **flags)
    assert message.startswith(f"{paths[1]} is truncated, damaged")


def test_records_that_differ_only_at_their_end_are_other_data(records, tmp_path, capsys):
    rows = list(tf.data.TFRecordDataset(files.expand(records, "")).as_numpy_iterator()) * 2
    flags = pretraining_flags(tmp_path / "r", tmp_path / "out", num_train_steps=1)
    for last in rows[:2]:
        with tf.io.TFRecordWriter(str(path := tmp_path / f"r{rows.index(last)}")) as writer:
            for row in [*rows, last]:
                writer.write(row)
    assert path.stat().st_size > 2 * files.HEAD_BYTES
    (folder := flags["output_dir"]).mkdir()
    for piece in support.REFERENCE.glob("model.ckpt-10.*"):
        shutil.copy(piece, folder)
    files.write_json(f"{folder}/pert_run.json", inspect(tmp_path / "r0").identity)
    message = refusal(capsys, run_pretraining, **flags | {"input_file": tmp_path / "r1"})
    assert "different set of training data" in message


@pytest.mark.parametrize("release", ["this", "first"])
def test_a_resumed_run_reads_in_the_order_in_which_it_began(release, plain, paths, tmp_path):
    folder = shutil.copytree(plain, tmp_path / "out")
    if release == "first":
        described = json.loads((folder / "pert_run.json").read_text())
        del described["shards"]
        (folder / "pert_run.json").write_text(json.dumps(described))
        (folder / "flags.txt").write_text(f"--input_file={paths[0].parent}/train-*\n")
    else:
        paths[0] = paths[0].rename(paths[0].with_name("z"))
    place = RunFolder(PretrainingSettings(output_dir=str(folder)), True)
    found = place.open_records(",".join(map(str, reversed(paths))), "input_file")
    assert list(found.sidecars) == list(map(str, paths))


def test_a_run_saves_the_casing_of_its_records(corpus, records, tmp_path, capsys, monkeypatch):
    cased = create(corpus, tmp_path / "cased", do_lower_case=False, keep_tokens="[MASK]")
    monkeypatch.setattr(Loop, "run", lambda loop: loop.folder.saver.save(loop.trainer.snapshot()))
    flags = pretraining_flags(cased, tmp_path / "out", vocab_file=support.VOCAB)
    for changes, message in [
        ({"do_lower_case": True}, "but the records were made with False"),
        ({"input_file": f"{cased},{records}"}, "mixes two ways of tokenizing"),
        ({"eval_file": records}, "differ in --do_lower_case"),
    ]:
        assert message in refusal(capsys, run_pretraining, **flags | changes)
    run(run_pretraining, **flags)
    saved = sources.open_source(f"{tmp_path}/out").vocabulary
    assert saved.tokenizer.tokenize("A a[MASK]") == ["[UNK]", "a", "[MASK]"]

    path = tmp_path / "out/pert_run.json"  # As the first release saved it.
    path.write_text(path.read_text().replace('"do_lower_case": false', '"do_lower_case": true'))
    run(run_pretraining, **flags)
    assert sources.open_source(f"{tmp_path}/out").vocabulary == saved


def test_two_jobs_share_a_folder_but_not_an_output(tmp_path):
    vocabulary = WordPieceVocabulary.read(str(support.VOCAB))
    slow, quick = (shards.paths_for(f"{tmp_path}/{name}", 2) for name in "ab")
    with shards.Writer(slow, RECIPE, vocabulary) as writer:
        writer.write(slow[:1], iter([b"1"]), 1, int)
        with shards.Writer(quick, RECIPE, vocabulary) as other:
            other.write(quick, iter([b"3", b"4"]), 2, int)
        with pytest.raises(UserError, match="Another job is writing"):
            shards.Writer(slow, RECIPE, vocabulary)
        writer.write(slow[1:], iter([b"2"]), 1, int)
    assert b"".join(tf.data.TFRecordDataset(slow + quick).as_numpy_iterator()) == b"1234"
    assert inspect(*slow, *quick).vocabulary() == vocabulary
    assert len(list(tmp_path.iterdir())) == 9
