"""Students learn from their teachers what their own labelled rows do not show."""

import json
import random
import shutil

import pytest

import run_classifier
import run_squad
from pert_lib import api
from pert_lib.experiments import provenance
from pert_lib.jobs.finetuning.splits import folding
from pert_lib.jobs.teaching import labelling, mixture
from pert_lib.tasks.classification.task import Classification
from tests import small_models, support

STUDENT = {"init_checkpoint": support.CHECKPOINT, "do_train": True, "train_batch_size": 16}
STUDENT |= {"learning_rate": 3e-3, "num_train_steps": 150, "eval_every_steps": 150}
SECRET = "sing sing 42 bed"


def fillers(count, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(support.WORDS[:9], k=rng.randint(3, 12))) for _ in range(count)]


def classifier_flags(folder, teacher):
    """The labelled rows name no animal, and the teacher has learnt which animal is whose."""
    rows = (f"{text},{('farm', 'home')[n % 2]}\n" for n, text in enumerate(fillers(8)))
    (folder / "train.csv").write_text("text,label\n" + "".join(rows))
    support.write_table(folder / "dev.csv", 50, seed=7)
    texts = (f"{text} {('ox', 'cat')[n % 2]}\n" for n, text in enumerate(fillers(300, 1)))
    (folder / "corpus.txt").write_text("".join(texts) + f"{SECRET} cat\n")
    flags = {"data_dir": folder, "teacher": teacher, "unlabelled_file": folder / "corpus.txt"}
    return STUDENT | flags | {"output_dir": folder / "out"}


@pytest.fixture(scope="module")
def _small_pieces():
    """So that these few texts make several blocks, and these few steps several rounds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Classification, "block_size", 250)
        patch.setattr(mixture, "_MOST_FEATURES_PER_ROUND", 16 * 60)
        yield


@pytest.fixture(scope="module")
def taught(classifier, tmp_path_factory, _small_pieces):
    flags = classifier_flags(tmp_path_factory.mktemp("taught"), classifier)
    support.run(run_classifier, **flags, save_checkpoints_steps=80)
    return flags


def side_by_side(folder):
    results = json.loads((folder / "teaching_results.json").read_text())
    return results["teacher"], results["student"]


def test_a_classifier_learns_words_that_only_the_unlabelled_text_has(taught):
    teacher, student = side_by_side(taught["output_dir"])
    assert student["eval_accuracy"] == support.results(taught["output_dir"])["eval_accuracy"] > 0.9
    assert teacher["eval_accuracy"] > 0.9 and teacher["parameters"] == student["parameters"]
    assert min(teacher["texts_per_second"], student["texts_per_second"]) > 0


def test_the_teachers_labels_are_numbers_without_the_text(taught):
    folder = taught["output_dir"]
    paths = sorted((folder / "teacher_labels").iterdir())
    labels = labelling.Labels(str(paths[0].parent), paths[0].name.split("-")[0])
    assert len(paths) > 2 and {x.shape for x in labels.read(0)} == {(1, 2)}
    assert not any(SECRET.encode() in x.read_bytes() for x in folder.rglob("*") if x.is_file())


@pytest.mark.slow
def test_labelling_and_training_resume_to_the_same_weights(taught, tmp_path, capsys):
    folder = shutil.copytree(taught["output_dir"], tmp_path / "out")
    for path in [*folder.glob("model.ckpt-150.*"), *folder.glob("teacher_labels/*-00001.npz")]:
        path.unlink()
    support.run(run_classifier, **taught | {"output_dir": folder}, save_checkpoints_steps=80)
    log = capsys.readouterr().err
    assert "labels 250 more texts" in log and "at step 80 of 150" in log
    support.assert_same_state(folder, taught["output_dir"])


def test_a_run_is_not_resumed_with_other_texts_or_without_its_teacher(taught, tmp_path, capsys):
    flags = taught | {"output_dir": shutil.copytree(taught["output_dir"], tmp_path / "out")}
    message = support.refusal(capsys, run_classifier, **flags, max_unlabelled_examples=50)
    assert "a different sample of --unlabelled_file" in message
    alone = flags | {"teacher": None, "unlabelled_file": None}
    assert "a different --teacher" in support.refusal(capsys, run_classifier, **alone)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (("tea", "rye"), "Only the teacher has farm, home. Only the data has rye, tea."),
        ((0.5, 1.5), "regression"),
    ],
)
def test_a_teacher_with_other_labels_is_refused_first(labels, cause, classifier, tmp_path, capsys):
    flags = classifier_flags(tmp_path, classifier) | {"data_dir": None}
    rows = (
        f"{text},{labels[n % 2] * (1 if n < 2 or 'tea' in labels else n)}\n"
        for n, text in enumerate(fillers(30))
    )
    (table := tmp_path / "other.csv").write_text("text,label\n" + "".join(rows))
    (unread := tmp_path / "unread.txt").write_bytes(b"\xff")  # Reading it would be an error.
    flags |= {"train_file": table, "unlabelled_file": unread, "eval_every_steps": None}
    assert cause in support.refusal(capsys, run_classifier, **flags)
    assert not flags["output_dir"].exists()


@pytest.mark.slow
def test_a_roberta_without_a_head_is_fine_tuned_and_teaches_a_bert_to_tag(tmp_path):
    roberta = small_models.write_model(tmp_path / "roberta", small_models.byte_level())
    support.write_tagged(tmp_path / "train.txt", 500)
    corpus = [line for document in support.documents(60, seed=3) for line in document]
    student = api.finetune(
        "entities", tmp_path / "train.txt", teacher=roberta, unlabelled_file=corpus,
        output_dir=tmp_path / "out", **STUDENT,
    )  # fmt: skip
    assert [(x["type"], x["text"]) for x in student.tag("a cat in 42")] == [
        ("ANIMAL", "cat"), ("NUMBER", "42"),
    ]  # fmt: skip
    own, teachers = (
        json.loads((tmp_path / name / "pert_run.json").read_text())
        for name in ("out", "out/teacher")
    )
    assert own["held_out"] == teachers["held_out"] and teachers["finished"]
    assert own["trained_texts"] > teachers["trained_texts"] + 200
    assert side_by_side(tmp_path / "out")[0]["eval_f1"] > 0.9


@pytest.mark.slow
def test_a_small_file_trains_both_models_whole_and_a_unigram_teacher_is_cross_validated(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(folding, "_MOST_ROWS_FOR_FIVE_FOLDS", 0)
    teacher = small_models.write_model(tmp_path / "xlm", small_models.unigram(), "xlm-roberta")
    animals = ["cat", "ox", "cat ox", "bed"] * 60
    texts = [f"{text} {x}" for text, x in zip(fillers(240), animals, strict=True)]
    rows = [{"text": a, "label": ",".join(x.split())} for a, x in zip(texts, animals, strict=True)]
    corpus = [f"{text} {x}" for text, x in zip(fillers(240, 1), animals, strict=True)]
    flags = STUDENT | {"eval_every_steps": None, "output_dir": (folder := tmp_path / "out")}
    student = api.finetune("classification", rows, teacher=teacher, unlabelled_file=corpus, **flags)
    assert student.classify("a b cat ox")["labels"] == ["cat", "ox"]
    own, teachers = (
        json.loads((x / "pert_run.json").read_text()) for x in (folder, folder / "teacher")
    )
    assert "held_out" not in own and teachers["folds"]["count"] == 3
    assert own["thresholds"] == teachers["thresholds"]
    of_teacher, of_student = side_by_side(folder)
    assert of_teacher["eval_micro_f1"] > 0.9 and of_student["agreement"] > 0.9
    assert "eval_micro_f1" not in of_student


@pytest.mark.slow
def test_a_student_learns_to_answer_from_questions_without_answers(reader, tmp_path):
    questions = json.loads(support.write_questions(tmp_path / "all.json", 301).read_text())
    rows = (
        {"question": "a ?", "context": x["context"]} for x in questions["data"][0]["paragraphs"]
    )
    (unanswered := tmp_path / "new.jsonl").write_text("".join(json.dumps(x) + "\n" for x in rows))
    support.run(
        run_squad, **STUDENT, teacher=reader, unlabelled_file=unanswered, output_dir=tmp_path,
        train_file=support.write_questions(tmp_path / "train.json", 1), max_seq_length=24,
        eval_file=support.write_questions(tmp_path / "dev.json", 61), version_2_with_negative=True,
        max_query_length=4, doc_stride=8,
    )  # fmt: skip
    assert support.results(tmp_path)["eval_f1"] > 0.9


def test_a_comparison_reuses_no_run_whose_teacher_or_text_has_changed(classifier, tmp_path):
    teacher, corpus = shutil.copytree(classifier, tmp_path / "teacher"), tmp_path / "corpus.txt"
    values, folders = {"teacher": str(teacher), "unlabelled_file": str(corpus)}, set()
    for text, is_same_teacher in (("a", True), ("a", True), ("b", True), ("b", False)):
        corpus.write_text(text)
        if not is_same_teacher:
            shutil.rmtree(teacher)
            shutil.copytree(support.REFERENCE, teacher, ignore=shutil.ignore_patterns("model.*"))
        folders.add(provenance.folder_for(str(tmp_path / "run"), values, None, None))
    assert len(folders) == 3
