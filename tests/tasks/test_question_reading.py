"""Questions in each shape give the right answers, and another shape is named."""

import json

import pytest

from pert_lib.messages import UserError
from pert_lib.tasks.questions import read as questions

CONTEXT = "Paris is big."


def squad(**entry):
    paragraph = {"context": CONTEXT, "qas": [{"id": "q7", "question": "Where?"} | entry]}
    return json.dumps({"version": 2, "data": [{"title": "t", "paragraphs": [paragraph]}]})


def record(id, *texts):
    answers = {"text": texts, "answer_start": [0] * len(texts)}
    return json.dumps({"id": id, "question": "Where?", "context": CONTEXT, "answers": answers})


@pytest.fixture
def read(tmp_path, caplog):
    caplog.set_level("INFO", "pert")

    def read(content):
        (tmp_path / "q.json").write_text(content)
        return [(q.answers, q.span) for q in questions.read(f"{tmp_path}/q.json")]

    return read


@pytest.mark.parametrize(
    "answers",
    [{"text": ["Paris"], "answer_start": [0]}, {"text": "Paris"}, "Paris", ["Paris"]],
    ids=str,
)
def test_each_shape_of_answers_gives_the_answer(answers, read):
    assert read(squad(answers=answers)) == [(["Paris"], (0, 5))]


def test_a_blank_answer_means_that_there_is_none(read):
    blank = [{"text": "", "answer_start": -1}]
    assert read(squad(answers=blank, is_impossible=True)) == [([], None)]
    assert read(record(1, "Paris") + "\n" + record(2)) == [(["Paris"], (0, 5)), ([], None)]
    assert read(record(1) + "\n" + record(2)) == [(None, None)] * 2  # These await answers.


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            squad(answers=[{"text": "Paris", "answer_start": None}]),
            r"question q7: 'answers\[0\].answer_start' is null",
        ),
        (squad(answers=[{"text": None}]), r"question q7: 'answers\[0\].text' is null"),
        (squad(answers={"text": ["a"], "answer_start": []}), "q7: 'answers' needs lists of one"),
        (squad(answers=["Paris"], is_impossible=True), "q7: it has an answer, though"),
        (squad(question=["a"]), "question q7: 'question' is"),
        ('{"passage": "a"}', "line 1: 'context' is missing.*'passage'.*Expected SQuAD's"),
        (record(1) + '\n{"id": 2, "question": "?"}', "line 2, question 2: 'context' is missing"),
        ("[1, 2]", "1 is no JSON object. Expected"),
        ("id,question\n", "questions and contexts, nor JSON. Expected"),
    ],
    ids=lambda value: value[-24:],
)
def test_another_shape_is_refused_by_question_and_key(content, message, read):
    with pytest.raises(UserError, match=message):
        read(content)


def test_one_line_says_what_was_understood(read, caplog, tmp_path):
    read(squad(answers=["Paris"]))
    assert caplog.messages == [
        f"Read {tmp_path}/q.json as SQuAD's JSON: 1 question, 1 context; took context from "
        "'context', id from 'id', question from 'question', answers from 'answers'; ignored "
        "'version', 'title'."
    ]
