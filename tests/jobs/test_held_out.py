"""What is held out was not trained on, under any script, spelling or later command."""

import dataclasses
import itertools
import json
import random
import shutil
import unicodedata

import pytest

import create_pretraining_data
import run_classifier
import run_pretraining
import run_squad
import run_wor
import tokenization
from pert_lib import api
from pert_lib.checkpoints import sources
from pert_lib.checkpoints.description import Description
from pert_lib.data import holdout
from pert_lib.data.corpus import loader, sides
from pert_lib.jobs.finetuning.splits import read_splits
from pert_lib.jobs.finetuning.splits.history import History
from pert_lib.messages import UserError
from pert_lib.tasks.classification.task import Classification
from tests import support

WORDS = ("café", "naïve", "Straße", "the", "ox", "λόγος", "猫", "42", "sing", "İz", "bed", "!")
WORDS_OF = tokenization.BasicTokenizer().tokenize


def texts(count, seed=0):
    rng = random.Random(seed)
    return [" ".join([*rng.choices(WORDS, k=4), f"w{n}"]) for n in range(count)]


def respelt(text, rng):
    changes = (
        str.upper,
        str.title,
        lambda x: unicodedata.normalize("NFD", x),
        lambda x: " ".join(WORDS_OF(x)),
        lambda x: x.replace(" ", rng.choice(["  ", "\u00a0", " \u200b"])),
        lambda x: x.replace(" !", "!"),
    )
    for change in rng.sample(changes, 3):
        text = change(text)
    return text


def splits(script, *arguments, source=None, is_continued=False):
    flags = support.task_settings(script, "--output_dir=unused", "--recipe=chosen", *arguments)
    task = flags.make_task() if script is run_wor else Classification()
    if is_continued:
        task.continue_from(task.head, source.run)
    return read_splits(task, flags, History.of(task, source, is_continued))


def saved(made, folder, job):
    """A model that has recorded `made`, as training does."""
    shutil.copytree(support.REFERENCE, folder)
    source = sources.open_source(prefix := str(folder / support.CHECKPOINT.name))
    run = {"job": job, "data": "", "held_out": made.held_out}
    run |= {"trained_texts": len(made.saved_texts), "unsampled_texts": len(made.unsampled_texts)}
    Description(source.config, source.vocabulary, run, made.saved_texts).write(str(folder))
    return sources.open_source(prefix)


def write_rows(path, found, seed=0):
    rng = random.Random(seed)
    rows = ({"text": text, "label": rng.choice("ab")} for text in found)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return f"--train_file={path}"


def write_pairs(path, count):
    rows = (f"{' '.join(reversed(x.split(' ', 1)))}\t{x}\n" for x in texts(count))
    path.write_text("".join(rows))
    return f"--train_file={path}"


@pytest.mark.parametrize("seed", range(10))
def test_no_change_of_case_accents_or_spacing_puts_a_text_on_both_sides(seed, tmp_path):
    rng = random.Random(seed)
    found = [respelt(text, rng) for text in texts(150, seed) * 3]
    file = write_rows(tmp_path / "t.jsonl", found, seed)
    assert len(splits(run_classifier, "--do_train", file).folds.by_key) == 150
    made = splits(run_classifier, "--do_train", "--num_folds=0", file)
    training, dev = (
        {WORDS_OF(x.text_a)[-1] for x in y} for y in (made.training, made.scored["dev"])
    )
    assert not training & dev and len(training | dev) == 150 and 14 <= len(dev) <= 17

    documents = (loader.Document(n, [text], "sentences") for n, text in enumerate(found))
    by_side = {False: set(), True: set()}
    for is_held, document in sides.of(documents, 0.1):
        by_side[is_held].add(WORDS_OF(document.lines[0])[-1])
    assert not by_side[False] & by_side[True] and len(by_side[True]) == 15


def test_a_split_takes_its_share_of_each_stratum_in_any_order_of_the_rows():
    rows = [(holdout.key(str(n)), "rare" if n < 2 else n % 2) for n in range(402)]
    held = set(itertools.compress(rows, holdout.marks(*zip(*rows, strict=True), 0.1)))
    assert sorted(str(x) for _, x in held) == ["0"] * 20 + ["1"] * 20 + ["rare"]
    rows.reverse()
    assert set(itertools.compress(rows, holdout.marks(*zip(*rows, strict=True), 0.1))) == held


def test_many_small_classes_give_the_stated_share_between_them():
    strata = [n // 3 for n in range(300)] + ["large"] * 60 + ["middling"] * 10
    keys = [holdout.key(str(n)) for n in range(370)]
    held = list(itertools.compress(strata, holdout.marks(keys, strata, 0.1)))
    assert (len(held), held.count("large"), held.count("middling")) == (37, 6, 1)
    assert len(set(held)) == 32  # No small class loses two of its three rows.
    assert sum(holdout.marks(keys, strata, 0.1, is_capped=False)) == 107  # As release 0.3 did.


def test_rows_outside_a_sample_are_neither_trained_on_nor_the_dev_set(tmp_path):
    file = write_rows(path := tmp_path / "a.jsonl", texts(200))
    first = splits(run_classifier, "--do_train", "--max_train_examples=50", file)
    later = {"source": saved(first, tmp_path / "model", "classification"), "is_continued": True}
    assert splits(run_classifier, "--do_eval", file, **later).scored == first.scored
    scored = splits(run_classifier, "--do_eval", f"--eval_file={path}", **later)
    assert sum(scored.repeats["dev"]) == 50
    resumed = splits(run_classifier, "--do_train", "--max_train_examples=50", file, **later)
    assert (resumed.training, resumed.saved_texts) == (first.training, first.saved_texts)


def test_no_dev_set_is_drawn_for_a_model_whose_texts_are_unknown(classifier, tmp_path):
    (shutil.copytree(classifier / "best", tmp_path / "model") / "trained_texts.bin").unlink()
    start = {"source": sources.open_source(str(tmp_path / "model"))}
    flags = "--do_train", write_rows(tmp_path / "a.jsonl", texts(200))
    made = splits(run_classifier, *flags, **start)
    assert len(made.training) == 200 and not made.scored and made.has_unlisted_texts
    with pytest.raises(UserError, match=r"new to it, `eval_fraction=0\.1`"):
        splits(run_classifier, *flags, "--do_eval", **start)
    assert splits(run_classifier, *flags, "--eval_fraction=0.1", **start).scored["dev"]


def test_a_later_command_finds_the_same_pairs_and_no_other_share(tmp_path):
    file = write_pairs(tmp_path / "pairs.tsv", 200)
    first = splits(run_wor, "--do_train", "--recipe=bert", file)
    later = {"source": saved(first, tmp_path / "model", "word_order"), "is_continued": True}
    dev = splits(run_wor, "--do_eval", file, **later).scored["dev"]
    assert len(dev) == 20
    assert not {x.words[-1] for x in first.training} & {w for x in dev for w in x.words} - {*WORDS}
    with pytest.raises(UserError, match=r"trained with `eval_fraction=0.05`"):
        splits(run_wor, "--do_eval", "--eval_fraction=0.3", file, **later)
    (tmp_path / "model/trained_texts.bin").unlink()
    with pytest.raises(UserError, match="lost its trained_texts"):
        splits(run_wor, "--do_eval", file, **later)


def test_the_corrections_of_dev_pairs_are_left_out_of_a_clean_file(tmp_path, caplog):
    (clean := tmp_path / "clean.txt").write_text("\n\n".join(texts(200)))
    caplog.set_level("INFO", "pert")
    file = write_pairs(tmp_path / "pairs.tsv", 200)
    made = splits(run_wor, "--do_train", file, f"--clean_file={clean}")
    training, dev = ({frozenset(x.words) for x in y} for y in (made.training, made.scored["dev"]))
    assert len(dev) == 10 and not training & dev
    assert "10 further sentences are not trained on" in caplog.text


def test_training_on_from_a_model_scores_no_text_that_it_saw_before(tmp_path):
    file = write_rows(tmp_path / "a.jsonl", texts(300))
    first = splits(run_classifier, "--do_train", "--num_folds=0", file)
    source = saved(first, tmp_path / "model", "classification")
    file = write_rows(tmp_path / "b.jsonl", texts(400))
    dev = splits(run_classifier, "--do_train", file, source=source).scored["dev"]
    assert len(dev) > 35 and not {x.text_a for x in dev} & {x.text_a for x in first.training}


def test_a_few_added_rows_are_trained_on_and_not_scored(tmp_path):
    old = write_rows(tmp_path / "old.jsonl", texts(300))
    first = splits(run_classifier, "--do_train", old)
    first = dataclasses.replace(first, held_out={"share": 0.1, "rows": ""})
    model = saved(first, tmp_path / "model", "classification")
    more = write_rows(tmp_path / "more.jsonl", texts(320))
    again = splits(run_classifier, "--do_train", more, source=model)
    assert len(again.training) == 320 and not again.scored
    asked = splits(run_classifier, "--do_train", "--do_eval", more, source=model)
    assert 8 <= len(asked.scored["dev"]) <= 11


def test_a_dev_files_overlap_is_counted_and_scored_apart(classifier, tmp_path):
    seen = (classifier.parent / "train.csv").read_text().splitlines()[:4]
    (dev := tmp_path / "dev.csv").write_text("\n".join([*seen, "42 bed sing cat,home"]).upper())
    support.run(
        run_classifier, init_checkpoint=classifier, output_dir=tmp_path, eval_file=dev, do_eval=True
    )
    assert support.results(tmp_path)["eval_overlap"] == 0.75
    assert support.results(tmp_path)["eval_unseen_accuracy"] in (0, 1)
    summary = (tmp_path / "eval_summary.txt").read_text()
    assert summary.startswith("Scores on dev.csv,") and "75.0% of dev.csv was trained on" in summary


def test_unseen_rows_have_an_accuracy_also_where_labels_are_rare(classifier, tmp_path):
    model = support.with_run(classifier, tmp_path / "model", thresholds={"home": 0.4})
    seen = (classifier.parent / "train.csv").read_text().splitlines()
    new = [f"{n} 42 {row}" for n, row in enumerate(seen[1::14])]
    (dev := tmp_path / "dev.csv").write_text("\n".join([*seen[:4], *new]))
    (unseen := tmp_path / "unseen.csv").write_text("\n".join([seen[0], *new]))
    mixed, alone = (api.load(model).evaluate(file) for file in (dev, unseen))
    for name in ("accuracy", "average_precision"):
        assert mixed[f"eval_unseen_{name}"] == pytest.approx(alone[f"eval_{name}"])


@pytest.mark.parametrize("change", ["none", "a new first document"])
def test_records_set_aside_by_an_earlier_job_are_refused(change, corpus, tmp_path, capsys):
    flags = {"input_file": corpus, "output_file": tmp_path / "train", "vocab_file": support.VOCAB}
    flags |= {"dupe_factor": 1, "num_workers": 1, "max_seq_length": 48}
    support.run(create_pretraining_data, **flags, eval_output_file=tmp_path / "held")
    if change != "none":
        flags["input_file"] = tmp_path / "longer.txt"
        flags["input_file"].write_text("the cat sing .\n\n" + corpus.read_text())
    support.run(create_pretraining_data, **flags)
    run = support.pretraining_flags(tmp_path / "train", tmp_path / "out")
    refusal = support.refusal(capsys, run_pretraining, **run, eval_file=tmp_path / "held")
    assert "set aside by another job" in refusal


def test_the_splits_of_earlier_releases_are_found_again(tmp_path):
    """The expected rows are those that commit bc9b609 set aside."""
    (clean := tmp_path / "clean.txt").write_text(
        "".join(f"a b w{n}\nc d w{n}\n\n" for n in range(30))
    )
    (pairs := tmp_path / "pairs.tsv").write_text("".join(f"w{n} x\tx w{n}\n" for n in range(30)))
    folder = shutil.copytree(support.REFERENCE, tmp_path / "model")
    (folder / "pert_run.json").write_text('{"job": "word_order"}')
    (folder / "flags.txt").write_text("--eval_fraction=0.1\n")
    later = {"source": sources.open_source(str(folder / support.CHECKPOINT.name))}
    for path, wanted in ((clean, {"w21", "w1", "w11"}), (pairs, {"w28", "w7", "w3", "w27", "w12"})):
        made = splits(run_wor, "--do_eval", f"--train_file={path}", **later, is_continued=True)
        assert {w for x in made.scored["dev"] for w in x.words if w[0] == "w"} == wanted


def test_a_pair_and_its_reverse_have_one_key():
    assert holdout.key("a b", "C") == holdout.key("c", "a b") != holdout.key("a", "b c")


def test_a_scored_file_to_predict_shows_its_overlap(reader, tmp_path):
    flags = {"predict_file": reader.parent / "train.json", "output_dir": tmp_path}
    support.run(run_squad, init_checkpoint=reader, **flags)
    assert support.results(tmp_path)["eval_overlap"] > 0.8


@pytest.mark.parametrize("named", [None, "a,b"])
def test_a_sample_has_the_labels_of_its_file_unless_its_run_began_with_fewer(tmp_path, named):
    labels = "c" + "ab" * 20  # The sample misses the first row.
    rows = (json.dumps({"text": x, "label": y}) for x, y in zip(texts(41), labels, strict=True))
    (tmp_path / "train.jsonl").write_text("\n".join(rows))
    flags = {"train_file": tmp_path / "train.jsonl", "output_dir": tmp_path / "out"}
    flags |= {"init_checkpoint": support.CHECKPOINT, "max_seq_length": 16, "do_train": True}
    flags |= {"max_train_examples": 6, "train_batch_size": 2, "num_train_steps": 1}
    for given in ({"labels": named} if named else {}, {}):
        support.run(run_classifier, **flags, **given)
        run = sources.open_latest(str(tmp_path / "out")).run
        assert run["labels"] == list("ab" if named else "abc")
