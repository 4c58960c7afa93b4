"""Sets questions aside as a dev set, which `run_squad.py` does not do by itself."""

import json
import random

from pert_lib import files
from pert_lib.messages import UserError, log
from pert_lib.tasks import questions


def write(path: str, share: float, train_file: str, eval_file: str) -> None:
    """All the questions about one context stay on one side."""
    found = questions.read(path)
    contexts = list(dict.fromkeys(question.context for question in found))
    if len(contexts) < 2:
        raise UserError(f"{path} has no second context to set aside. Give --eval_file.")
    held = set(random.Random(0).sample(contexts, max(round(share * len(contexts)), 1)))
    files.write(train_file, (_as_line(x) for x in found if x.context not in held))
    files.write(eval_file, (_as_line(x) for x in found if x.context in held))
    log.info("Set aside %d of the %d contexts as a dev set.", len(held), len(contexts))


def _as_line(question: questions.Question) -> str:
    record: dict[str, object] = {
        "id": question.id,
        "question": question.text,
        "context": question.context,
    }
    if question.answers is not None:
        start, end = question.span or (0, 0)
        answers = [
            {"text": text}
            | ({"answer_start": start} if text.strip() == question.context[start:end] else {})
            for text in question.answers
        ]
        record |= {"answers": answers, "is_impossible": not answers}
    return json.dumps(record, ensure_ascii=False) + "\n"
