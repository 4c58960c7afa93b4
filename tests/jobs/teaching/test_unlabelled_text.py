"""Which texts a student is taught with, whatever the layout of their file."""

import json
import os
import textwrap

import pytest

from pert_lib.jobs.finetuning.splits import read_splits
from pert_lib.jobs.teaching import held_back, reading, recombining, sample
from pert_lib.messages import UserError
from pert_lib.tasks.catalog import TASKS
from pert_lib.tasks.teachings import TEACHINGS

TOPICS = ("card", "loan", "fee", "rate", "app", "limit", "transfer", "refund", "pin", "salary")
TEXTS = [f"Where is the {a} for my {b}, and why?" for a in TOPICS for b in TOPICS]
TRAINING = "review,label\nThe first labelled row is here.,a\nAnd this is the second of them.,b\n"


@pytest.fixture(autouse=True)
def _only_the_files_own_texts(monkeypatch):
    monkeypatch.setattr(recombining, "ENOUGH_TEXTS", 0)


def taught_with(
    folder, content, name="corpus.txt", task="classification", training=TRAINING, **flags
):
    """The texts of the sample, for a run with the training file `training`."""
    (folder / "train.csv").write_text(training)
    (folder / name).write_text(content)
    given = {"output_dir": folder, "do_train": True, "recipe": "chosen", "data_dir": folder}
    given |= {"teacher": "any", "unlabelled_file": folder / name}
    settings = TASKS[task].of(given | flags)
    splits = read_splits(made := settings.make_task(), settings)
    teaching = TEACHINGS[task](made, settings, splits.training)
    unwanted = held_back.HeldBack(teaching, held_back.examples(teaching, splits, None))
    found = sample.draw(
        teaching, reading.read(teaching, splits.training), splits.training, unwanted
    )
    return [x if any(x[1:]) else x[0] for x in map(teaching.texts_of, found)]


def in_documents(join):
    return "\n\n".join(join(TEXTS[first : first + 10]) for first in range(0, 100, 10)) + "\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", "\n".join(reversed(TEXTS))),
        ("documents.txt", in_documents("\n".join)),
        ("paragraphs.txt", in_documents(" ".join)),
        ("wrapped.txt", in_documents(lambda x: textwrap.fill(" ".join(x), 60))),
        ("wiki", '<doc id="1">\n' + in_documents(" ".join) + "</doc>\n"),
        ("same_column.csv", "id,review\n" + "".join(f'7,"{x}"\n' for x in TEXTS)),
        ("usual_key.jsonl", "".join(json.dumps({"id": 7, "text": x}) + "\n" for x in TEXTS)),
        ("articles.jsonl", json.dumps({"text": " ".join(TEXTS)}) + "\n"),
        ("fasttext.txt", "".join(f"__label__a {x}\n" for x in TEXTS)),
    ],
)
def test_any_corpus_gives_the_same_texts_in_the_same_order(name, content, tmp_path):
    found = taught_with(tmp_path, content, name, text_column="review")
    assert sorted(found) == sorted(TEXTS) != found
    assert found == taught_with(tmp_path, "\n".join(TEXTS))


def test_several_files_and_a_pipe_are_read(tmp_path):
    reader, writer = os.pipe()
    with open(writer, "w") as pipe:
        pipe.write("\n".join(TEXTS[50:]))
    named = f"{tmp_path}/corpus.*,/dev/fd/{reader}"
    found = taught_with(tmp_path, "\n".join(TEXTS[:50]), unlabelled_file=named)
    os.close(reader)
    assert sorted(found) == sorted(TEXTS)


def test_sentences_are_joined_where_the_training_texts_are_long(tmp_path):
    training = f"text,label\n{'a long text ' * 30},a\n{'and one more ' * 30},b\n"
    found = taught_with(tmp_path, in_documents("\n".join), training=training)
    assert sorted(found) == sorted(in_documents("\n".join).strip().split("\n\n"))


def test_a_column_is_named_by_its_own_flag(tmp_path):
    table = "".join(f"{number}\ten\t{text}\n" for number, text in enumerate(TEXTS))
    with pytest.raises(UserError, match="`unlabelled_column`"):
        taught_with(tmp_path, table, "corpus.tsv")
    assert sorted(taught_with(tmp_path, table, "corpus.tsv", unlabelled_column=3)) == sorted(TEXTS)


def test_ids_are_not_taken_for_texts_where_the_first_record_lacks_its_text(tmp_path):
    rows = [{"id": 1}, *({"id": number, "text": x} for number, x in enumerate(TEXTS, 2))]
    with pytest.raises(UserError, match="line 1: no text column"):
        taught_with(tmp_path, "\n".join(map(json.dumps, rows)), "corpus.jsonl")


def test_pairs_need_pairs(tmp_path):
    training = "text,text_b,label\nup,down,a\nleft,right,b\n"
    found = taught_with(tmp_path, "text,text_b\nin,out\ndown,up\n", "new.csv", training=training)
    assert found == [("in", "out")]
    with pytest.raises(UserError, match="text_b"):
        taught_with(tmp_path, "text\nin\n", "new.csv", training=training)


@pytest.mark.parametrize("flags", [{}, {"do_eval": False}, {"max_eval_examples": 1}])
def test_no_dev_or_test_text_is_taught_even_if_this_command_does_not_score_it(flags, tmp_path):
    long = "This sentence is long enough to belong to one text alone"
    (tmp_path / "dev.csv").write_text(f"text,label\nMy card is lost!,a\nThanks. {long}. Bye.,b\n")
    (tmp_path / "test.csv").write_text("text\nIs the café open?\n")
    leaks = ["my card is LOST", "is the cafe open ?", "hello . my card is lost . help", f"{long}."]
    kept = ["Thanks. It was of use to me.", *TEXTS]
    content = "\n".join([*leaks, *kept, "", TEXTS[0].upper(), "The first labelled row is here."])
    assert sorted(taught_with(tmp_path, content, **flags)) == sorted(kept)


def test_rows_that_are_set_aside_are_not_taught_but_those_outside_the_sample_are(tmp_path):
    table = "text,label\n" + "".join(f'"{x}",{"ab"[n % 2]}\n' for n, x in enumerate(TEXTS))
    found = taught_with(tmp_path, table, "all.csv", training=table, max_train_examples=20)
    assert len(found) == 100 - 10 - 20
    with pytest.raises(UserError, match=r"no text to teach with.*10 that are or contain a dev"):
        taught_with(tmp_path, table, "all.csv", training=table)


def test_a_sample_is_the_start_of_the_whole_shuffled_file(tmp_path):
    whole = taught_with(tmp_path, "\n".join(TEXTS))
    assert taught_with(tmp_path, "\n".join(TEXTS * 2), max_unlabelled_examples=7) == whole[:7]


def test_a_tagged_file_gives_its_words_without_their_tags(tmp_path):
    tagged = "Ann B-PER\nran O\n\nIn O\nthe O\nU.S. B-LOC\n"
    training = "word,tag\nBob,B-PER\nsat,O\ndown,O\n"
    found = taught_with(tmp_path, tagged, task="entities", training=training)
    assert sorted(found) == ["Ann ran", "In the U.S."]


def test_a_new_question_may_be_about_a_training_context_but_not_a_dev_one(tmp_path):
    training = "question,context,answer\nWho?,Ann ran.,Ann\n"
    (tmp_path / "dev.csv").write_text("question,context,answer\nWho?,Bob sat.,Bob\n")
    new = "question,context\nWho?,Ann ran.\nDid what?,Ann ran.\nDid what?,Bob sat.\n"
    found = taught_with(tmp_path, new, "new.csv", "questions", training)
    assert found == [("Did what?", "Ann ran.")]


def test_no_reordering_of_a_dev_sentence_is_taught(tmp_path):
    training = "wrong,right\nran Ann home,Ann ran home\n"
    (tmp_path / "dev.csv").write_text("wrong,right\nsat Bob down,Bob sat down\n")
    found = taught_with(tmp_path, "down sat Bob\nthe ox left\n", "x.txt", "word_order", training)
    assert found == ["the ox left"]


def test_a_small_file_is_filled_up_with_its_own_words_but_with_no_dev_text(tmp_path, monkeypatch):
    monkeypatch.setattr(recombining, "ENOUGH_TEXTS", 250)
    found = taught_with(tmp_path, "\n".join(TEXTS))
    made = sorted(set(found) - set(TEXTS))
    assert set(TEXTS) < set(found) and 80 < len(made) <= 150
    assert set(" ".join(made).split()) <= set(" ".join(TEXTS).split())
    (tmp_path / "dev.csv").write_text(f'text,label\n"{made[0]}",a\n')
    assert set(taught_with(tmp_path, "\n".join(TEXTS))) == set(found) - {made[0]}
