"""Exact match and F1, by each data set's official rule."""

import difflib
import re
from collections.abc import Mapping, Sequence

from official.nlp.tools import squad_evaluate_v1_1, squad_evaluate_v2_0

from pert_lib import files
from pert_lib.messages import UserError, log
from pert_lib.tasks.questions.read import Question, read, traits_of

_CMRC_DELETED = str.maketrans("", "", "-:_*^/\\~`+=，。：？！“”；’《》·、「」（）－～『』")


def score(questions: Sequence[Question], answers: Mapping[str, str], rule: str) -> dict[str, float]:
    """Returns exact match and F1, from 0 to 1. A missing prediction counts as wrong.

    `rule` is "squad", "cmrc" or "auto".
    """
    answered = [question for question in questions if question.id in answers]
    if missing := len(questions) - len(answered):
        log.warning("%d of the %d questions have no prediction.", missing, len(questions))
    traits = traits_of(questions)
    if not answered:
        exact = f1 = 0.0
    elif rule == "cmrc" or (rule == "auto" and traits.is_chinese):
        scores = [_cmrc(answers[q.id], q.answers or ("",)) for q in answered]
        exact, f1 = (sum(column) / len(answered) for column in zip(*scores, strict=True))
    else:
        entries = [
            {"id": q.id, "answers": [{"text": a} for a in q.answers or ()]} for q in answered
        ]
        dataset = [{"paragraphs": [{"qas": entries}]}]
        if traits.is_all_answered:
            result = squad_evaluate_v1_1.evaluate(dataset, answers)
            exact, f1 = result["exact_match"], result["final_f1"]
        else:
            result = squad_evaluate_v2_0.evaluate(dataset, answers)
            # Avoid the script's `final_*` scores: they use the best threshold in hindsight.
            exact, f1 = result["exact"] / 100, result["f1"] / 100
    share = len(answered) / len(questions)
    return {"exact_match": exact * share, "f1": f1 * share}


def score_file(predictions_file: str, gold_file: str, rule: str) -> dict[str, float]:
    questions, answers = read(gold_file), files.read_json_object(predictions_file)
    if not all(isinstance(answer, str | int | float) for answer in answers.values()):
        raise UserError(
            f"{predictions_file} must map each question's id to the text of its answer."
        )
    if any(question.answers is None for question in questions):
        raise UserError(f"{gold_file} has questions without gold answers.")
    if not any(question.id in answers for question in questions):
        raise UserError(f"{predictions_file} answers none of the questions in {gold_file}.")
    return score(questions, {key: str(answer) for key, answer in answers.items()}, rule)


def _cmrc(answer: str, gold: Sequence[str]) -> tuple[float, float]:
    answer, *golden = (text.lower().strip().translate(_CMRC_DELETED) for text in (answer, *gold))
    tokens, best = _cmrc_tokens(answer), float(answer == "" and gold == ("",))
    for wanted in map(_cmrc_tokens, golden):
        run = difflib.SequenceMatcher(None, tokens, wanted, autojunk=False).find_longest_match()
        best = max(best, 2 * run.size / max(len(tokens) + len(wanted), 1))
    return float(answer in golden), best


def _cmrc_tokens(text: str) -> list[str]:
    import nltk  # Slow to import, and only this rule needs it.

    pieces = re.split("([\u4e00-\u9fa5])", text)
    return [
        token
        for index, piece in enumerate(pieces)
        if piece
        for token in ([piece] if index % 2 else nltk.word_tokenize(piece, preserve_line=True))
    ]
