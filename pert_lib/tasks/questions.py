"""Reads reading-comprehension files: SQuAD's layout, CMRC's own, and a record for each question."""

import collections
import dataclasses
import re
from collections.abc import Sequence

from pert_lib.messages import UserError, listing, log
from pert_lib.tasks import question_shapes as shapes
from pert_lib.text import json_records, summary
from pert_lib.text.lines import numbered, peek
from tokenization import has_han


@dataclasses.dataclass(frozen=True)
class Question:
    id: str
    text: str
    context: str
    answers: Sequence[str] | None = None  # None if the file gives none; empty if there is none.
    span: tuple[int, int] | None = None  # Of the first answer that the context holds.


def is_chinese(questions: Sequence[Question]) -> bool:
    return sum(has_han(question.text) for question in questions) > len(questions) / 2


def read(path: str) -> list[Question]:
    head, lines = peek(numbered(path, limit=2**31), 1)  # A data set may be one line.
    if not head or not head[0][1].lstrip().startswith(("{", "[")):
        raise UserError(f"{path} is {'not JSON' if head else 'empty'}. {shapes.EXPECTED}")
    questions: list[Question] = []
    left_blank, moved, keys = [], 0, shapes.Keys()
    for number, record in json_records.read(lines, path):
        for context, entry in shapes.entries(record, f"{path}, line {number}", keys):
            if entry.is_left_blank:
                left_blank.append(len(questions))
            questions.append(_question(context, entry))
            moved += sum(_is_misplaced(answer, context) for answer in entry.given_answers)
    if any(question.answers for question in questions):  # Otherwise they only await answers.
        for index in left_blank:
            questions[index] = dataclasses.replace(questions[index], answers=[])
    if repeated := [i for i, n in collections.Counter(q.id for q in questions).items() if n > 1]:
        raise UserError(
            f"{path}: question ids must differ, but these repeat: {listing(repeated, 3)}."
        )
    kinds = collections.Counter(
        "answered" if q.answers else "no answer given" if q.answers is None else "unanswerable"
        for q in questions
    )
    amounts = {"question(s)": len(questions), "context(s)": len({q.context for q in questions})}
    summary.log_reading(path, keys.layout, amounts, keys.chosen, keys.ignored, kinds)
    if moved:
        log.info(
            "%s: %d answer_start values are wrong. Those answers were searched for.", path, moved
        )
    return questions


def _question(context: str, entry: shapes.Entry) -> Question:
    answers = entry.given_answers
    spans = (_nearest(context, a.text.strip(), a.answer_start) for a in answers)
    texts = [answer.text for answer in answers] if answers or entry.is_impossible else None
    return Question(entry.id, entry.question, context, texts, next(filter(None, spans), None))


def _is_misplaced(answer: shapes.Answer, context: str) -> bool:
    is_right = answer.answer_start >= 0 and context.startswith(answer.text, answer.answer_start)
    return "answer_start" in answer.model_fields_set and not is_right


def _nearest(context: str, text: str, start: int) -> tuple[int, int] | None:
    if not text:
        return None
    if start >= 0 and context.startswith(text, start):
        return start, start + len(text)
    for flags in (re.NOFLAG, re.IGNORECASE):
        if spans := [match.span() for match in re.finditer(re.escape(text), context, flags)]:
            return min(spans, key=lambda span: abs(span[0] - start))
    return None
