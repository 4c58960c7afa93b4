"""A teacher's answers reach the right tokens and labels of a student with another vocabulary."""

import dataclasses
import types

import numpy as np
import pytest
import scipy.special

from pert_lib.checkpoints import model_files
from pert_lib.tasks.catalog import TASKS
from pert_lib.tasks.classification.processors import InputExample
from pert_lib.tasks.entities.task import EntityState
from pert_lib.tasks.entities.teaching import converted
from pert_lib.tasks.features import Setup
from pert_lib.tasks.heads import HEADS
from pert_lib.tasks.questions.read import Question
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.teachings import TEACHINGS
from pert_lib.tasks.word_order.decode import Repair
from pert_lib.tasks.word_order.orders import Move
from pert_lib.tasks.word_order.tags import LABELS
from tests import small_models, support

WORD_PIECES = model_files.load_vocabulary(str(support.VOCAB), None)
BIO = ("O", "B-PER", "I-PER", "B-LOC", "I-LOC")


@pytest.fixture(scope="module", params=[small_models.byte_level, small_models.unigram])
def vocabulary(request, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("vocabulary") / "tokenizer.json")
    request.param().save(path)
    return model_files.load_vocabulary(path, None)


def teaching_of(task, training=(), **flags):
    settings = TASKS[task].of({"output_dir": "unused", **flags})
    return TEACHINGS[task](settings.make_task(), settings, training)


@pytest.mark.parametrize(
    ("head", "shape", "axis"),
    [("classification", (3, 4), 1), ("tagging", (3, 5, 4), 2), ("span", (3, 5, 2), 1)],
)
def test_the_loss_for_probabilities_is_their_cross_entropy(head, shape, axis):
    logits, others = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    wanted = scipy.special.softmax(others, axis)
    expected = -(wanted * scipy.special.log_softmax(logits, axis)).sum(axis)
    np.testing.assert_allclose(HEADS[head].soft_losses(logits, wanted), expected, rtol=1e-5)


def test_each_of_several_labels_has_its_own_cross_entropy():
    logits, wanted = np.float32([[2, -1]]), np.float32([[0.25, 1]])
    said = scipy.special.expit(logits)
    expected = -wanted * np.log(said) - (1 - wanted) * np.log(1 - said)
    np.testing.assert_allclose(HEADS["multi_label"].soft_losses(logits, wanted), expected, 1e-5)


@pytest.mark.parametrize(
    ("problem", "answer", "labels", "expected"),
    [
        (
            "single_label",
            [0.25, 0.75],
            ("bad", "good"),
            {"targets": 0, "soft_targets": [0.75, 0.25]},
        ),
        (
            "multi_label",
            [0.25, 0.75],
            ("bad", "good"),
            {"targets": [1, 0], "soft_targets": [0.75, 0.25]},
        ),
        ("regression", [1250.5], ("score",), {"targets": [1250.5]}),
    ],
)
def test_labels_are_matched_by_name_and_every_window_gets_them(problem, answer, labels, expected):
    teaching = teaching_of("classification", problem_type=problem, long_texts="windows")
    examples, setup = [InputExample(None, "the cat " * 8)], Setup(WORD_PIECES, 12, labels)
    features = teaching.encode(examples, [np.array([answer])], ("GOOD", "Bad"), setup)
    assert len(features.ids) > 1 and features.samples_windows
    for window in range(len(features.ids)):
        assert {name: x[window].tolist() for name, x in features.arrays.items()} == expected


def certain(tags, labels):
    return np.column_stack([np.arange(len(tags)), np.array(tags)[:, None] == np.array(labels)])


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("I-PER I-PER O I-LOC B-LOC", "B-PER I-PER O B-LOC B-LOC"),
        ("B-per E-per O S-loc S-loc", "B-PER I-PER O B-LOC B-LOC"),
        ("B-PER I-PER I-PER B-LOC B-LOC", "B-PER I-PER E-PER S-LOC S-LOC"),
        ("PER PER O LOC", "B-PER I-PER O B-LOC"),
    ],
)
def test_tags_are_converted_to_the_students_scheme(theirs, ours):
    teachers, students = (sorted({"O", *x.split()}) for x in (theirs, ours))
    answer = certain(theirs.split(), teachers)
    found = converted(answer, teachers, range(len(answer)), students)
    np.testing.assert_array_equal(found, certain(ours.split(), students)[:, 1:])


def test_a_taggers_doubts_are_kept():
    answer = np.array([[0, 0.5, 0.25, 0, 0.25, 0], [4, 0.75, 0, 0.25, 0, 0]])
    np.testing.assert_array_equal(converted(answer, BIO, [0, 4], BIO), answer[:, 1:])


@pytest.mark.parametrize("tags_pieces", [False, True])
def test_a_tag_reaches_the_same_characters_in_another_vocabulary(tags_pieces, vocabulary):
    teaching, plain = teaching_of("entities"), Sentence.from_text("the singing  cat and a bed")
    teaching.task.state = EntityState(tags_pieces=tags_pieces)
    gold = dataclasses.replace(plain, tags=["O", "B-PER", "I-PER", "O", "O", "B-LOC"])
    theirs = teaching.task.encode([gold], Setup(vocabulary, 8, BIO[::-1]))
    logits = [50.0 * (x[:, None] == np.arange(5)) for x in theirs.arrays["targets"]]
    answers = teaching.answers(teaching.task, theirs, logits)

    setup = Setup(WORD_PIECES, 8, BIO)
    taught, expected = (
        teaching.encode([plain], answers, BIO[::-1], setup),
        teaching.task.encode([gold], setup),
    )
    np.testing.assert_array_equal(taught.joined("targets"), targets := expected.joined("targets"))
    wanted = teaching.as_probabilities(targets, len(targets), len(BIO))
    np.testing.assert_allclose(taught.joined("soft_targets"), wanted, atol=1e-6)


def test_an_answer_reaches_the_windows_that_hold_it_in_another_vocabulary(vocabulary):
    teaching = teaching_of("questions", max_query_length=3, doc_stride=4)
    context = "the ox and the ox and a singing cat in the bed of the ox and the ox"
    plain = Question("1", "a", context)
    gold = dataclasses.replace(plain, answers=["singing cat"], span=(24, 35))
    theirs = teaching.task.encode([gold], Setup(vocabulary, 64), training=True)
    logits = [
        50.0 * (np.arange(len(ids))[:, None] == targets) * any(targets)
        for ids, targets in zip(theirs.ids, theirs.arrays["targets"], strict=True)
    ]
    answers = teaching.answers(teaching.task, theirs, logits)

    setup = Setup(WORD_PIECES, 12)
    taught = teaching.encode([plain], answers, (), setup)
    expected = teaching.task.encode([gold], setup, training=True).arrays["targets"]
    assert (0, 0) in expected and len(set(expected)) > 1
    for targets, found in zip(expected, taught.arrays["soft_targets"], strict=True):
        np.testing.assert_allclose(
            found, teaching.as_probabilities(targets, len(found), 0), atol=1e-6
        )


def test_a_sure_repair_is_taught_with_its_result_and_a_doubted_sentence_is_not():
    teaching, setup = teaching_of("word_order", head="tags"), Setup(WORD_PIECES, 16, LABELS)
    sentences = list(map(Sentence.from_text, ["cat the sing", "ox the sing", "a bed"]))
    repairs = [Repair([Move(0, 1, 1, 2, sure)], [0] * 3, least=0.8) for sure in (0.9, 0.7)]
    teacher = types.SimpleNamespace(decode=lambda *_: [*repairs, Repair([], [0] * 2)])
    taught = teaching.encode(sentences, teaching.answers(teacher, None, None), (), setup)
    found = {x.text: "".join(x.tags) for x in taught.examples}
    assert found == {"cat the sing": "BEO", "the cat sing": "OOO", "a bed": "OO"}
