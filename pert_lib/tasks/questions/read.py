"""Reads reading-comprehension files: SQuAD's layout, CMRC's own, and a record for each question."""

import array
import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pert_lib.files.temporary import DiskList, blocks_of
from pert_lib.messages import UserError, listing, log
from pert_lib.tables import json_records
from pert_lib.tables.cells import structured
from pert_lib.tables.columns import Columns
from pert_lib.tables.lines import Line, numbered, numbered_pieces, peek
from pert_lib.tables.reader import Table, preview
from pert_lib.tables.report import Report
from pert_lib.tasks.questions import shapes
from pert_lib.text import places
from tokenization import has_han

# A record with none of these keys gets its position in the file as its id.
_NAMED = {"id", "query_id", "qas", "paragraphs"}
_COLUMNS = Columns(
    {
        "question": ("question", "query", "问题"),
        "context": ("context", "passage", "paragraph", "text", "文章"),
        "answers": ("answers", "answer", "answer_text", "答案"),
        "answer_start": ("answer_start",),
        "id": ("id",),
    },
    required=("question", "context"),
)


class Traits(NamedTuple):
    """Properties of a whole file, which each question carries so that all blocks agree on them."""

    is_chinese: bool
    is_all_answered: bool


@dataclasses.dataclass(frozen=True)
class Question:
    id: str
    text: str
    context: str
    # The gold answers: None if the file gives none, and empty if the question is unanswerable.
    answers: Sequence[str] | None = None
    # The character offsets of the first answer that is found in the context.
    span: tuple[int, int] | None = None
    file: Traits | None = dataclasses.field(default=None, compare=False, repr=False)


def traits_of(questions: Sequence[Question]) -> Traits:
    if questions and questions[0].file:
        return questions[0].file
    chinese = sum(has_han(question.text) for question in questions)
    return Traits(2 * chinese > len(questions), all(question.answers for question in questions))


def read(path: str) -> list[Question]:
    return list(stream(path, []))


def stream(path: str, store: DiskList | list[list[tuple[Question, bool]]]) -> Iterator[Question]:
    """Yields a file's questions, after buffering all of them in `store`.

    Only the whole file shows whether a blank answer means "unanswerable" or "not labelled".
    """
    keys, answered, chinese, moved = shapes.Keys(), 0, 0, 0
    ids, contexts = array.array("q"), array.array("q")  # Hashes, which take little room.
    for entries in blocks_of(_entries(path, keys), 256):
        block = [(_question(context, entry), entry.is_left_blank) for context, entry in entries]
        store.append(block)
        answered += sum(bool(question.answers) for question, _ in block)
        chinese += sum(has_han(question.text) for question, _ in block)
        ids.extend(hash(question.id) for question, _ in block)
        contexts.extend({hash(context) for context, _ in entries})
        moved += sum(_is_misplaced(a, text) for text, entry in entries for a in entry.given_answers)
    hashes, counts = np.unique(ids, return_counts=True)
    if suspects := set(hashes[counts > 1].tolist()):
        seen = collections.Counter(q.id for x in store for q, _ in x if hash(q.id) in suspects)
        if repeated := [name for name, count in seen.items() if count > 1]:
            raise UserError(
                f"{path}: question ids must differ, but these repeat: {listing(repeated, 3)}."
            )
    kinds, traits = collections.Counter[str](), Traits(2 * chinese > len(ids), answered == len(ids))
    for q, is_left_blank in itertools.chain.from_iterable(store):
        # A blank answer means "unanswerable", unless the file has no answers at all.
        q = dataclasses.replace(
            q, answers=[] if is_left_blank and answered else q.answers, file=traits
        )
        kinds[
            "answered"
            if q.answers
            else "with no answer given"
            if q.answers is None
            else "unanswerable"
        ] += 1
        yield q
    amounts = {"question(s)": len(ids), "context(s)": len(np.unique(contexts))}
    amounts |= {kind: count for kind, count in kinds.items() if kind != "answered"}
    Report(path, keys.layout, amounts, keys.chosen, keys.ignored).log()
    if moved:
        log.info(
            "%s: %d answer_start values are wrong. Those answers were searched for.", path, moved
        )


def without_answers(path: str) -> Iterator[Question]:
    """Yields a file's questions as they are read. Their ids and answers are not checked or kept."""
    keys, count = shapes.Keys(), 0
    for context, entry in _entries(path, keys):
        count += 1
        yield Question(entry.id, entry.question, context)
    Report(path, keys.layout, {"question(s)": count}, keys.chosen, keys.ignored).log()


def is_answered_table(path: str, head: Sequence[Line]) -> bool:
    """Whether the first lines are those of a table of questions, contexts and answers."""
    rows = preview(path, head, _COLUMNS)
    return bool(rows and _COLUMNS.find(list(rows[0])).keys() & {"answers", "answer_start"})


def _entries(path: str, keys: shapes.Keys) -> Iterator[tuple[str, shapes.Entry]]:
    head, lines = peek(numbered_pieces(path), 20)
    if head and not head[0][1].lstrip().startswith(("{", "[")) and preview(path, head, _COLUMNS):
        yield from _from_table(path, keys)
        return
    if not head or not head[0][1].lstrip().startswith(("{", "[")):
        problem = "neither a table with questions and contexts, nor JSON" if head else "empty"
        raise UserError(f"{path} is {problem}. {shapes.EXPECTED}")
    numbers = itertools.count(1)
    for number, record in json_records.read(lines, path, nested=("data", "paragraphs")):
        if isinstance(record, dict) and "question" in record and not _NAMED & record.keys():
            record["id"] = next(numbers)
        yield from shapes.entries(record, f"{path}, line {number}", keys)


def _from_table(path: str, keys: shapes.Keys) -> Iterator[tuple[str, shapes.Entry]]:
    for number, cells, _ in Table(path, _COLUMNS).rows(numbered(path)):
        if empty := [role for role in _COLUMNS.required if not cells[role].strip()]:
            raise UserError(f"{path}, line {number}: the {empty[0]} is empty.")
        record = {"id": number} | {role: cell for role, cell in cells.items() if cell}
        if "answers" in cells:
            answer = structured(cells["answers"], f"{path}, line {number}")
            start = record.pop("answer_start", 0)
            is_text = isinstance(answer, str) or cells["answers"] in cells["context"]
            word = re.search(rf"(?<!\w){re.escape(cells['answers'])}(?!\w)", cells["context"])
            # Prefer a whole-word match: the answer "5" is not the last digit of "1995".
            start = start or (word and word.start())
            plain = {"text": cells["answers"]} | ({"answer_start": start} if start else {})
            record["answers"] = plain if is_text else answer
        yield from shapes.entries(record, f"{path}, line {number}", keys)
    keys.layout = "a row for each question"


def _question(context: str, entry: shapes.Entry) -> Question:
    answers = entry.given_answers
    spans = (places.nearest(context, a.text.strip(), a.answer_start) for a in answers)
    texts = [answer.text for answer in answers] if answers or entry.is_impossible else None
    return Question(entry.id, entry.question, context, texts, next(filter(None, spans), None))


def _is_misplaced(answer: shapes.Answer, context: str) -> bool:
    is_right = answer.answer_start >= 0 and context.startswith(answer.text, answer.answer_start)
    return "answer_start" in answer.model_fields_set and not is_right
