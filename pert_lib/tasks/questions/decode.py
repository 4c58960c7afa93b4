"""Chooses each question's answer among the spans of its windows."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from pert_lib.tasks.features import Features
from pert_lib.tasks.questions.encode import Window
from pert_lib.tasks.questions.options import SpanOptions


class Candidate(NamedTuple):
    start: int
    end: int
    start_logit: float
    end_logit: float

    @property
    def logit(self) -> float:
        return self.start_logit + self.end_logit


@dataclasses.dataclass(frozen=True)
class Answer:
    text: str
    start: int
    end: int
    probability: float
    null_odds: float
    nbest: list[dict[str, Any]]
    spans: Sequence[tuple[int, int]] = ()  # The characters of each of `nbest`. No answer is (0, 0).


def answers(features: Features, logits: Sequence[np.ndarray], options: SpanOptions) -> list[Answer]:
    examples, limit = features.examples, options.answer_length(features.examples)
    candidates: list[list[Candidate]] = [[] for _ in examples]
    nulls: list[list[Candidate]] = [[] for _ in examples]
    for window, query_length, scores in zip(
        features.origins, features.first_lengths, logits, strict=True
    ):
        nulls[window.question].append(Candidate(0, 0, *scores[0].tolist()))
        in_context = scores[query_length : query_length + len(window.starts)]
        candidates[window.question] += _candidates(window, in_context, limit, options.n_best_size)
    return [
        _choose(question.context, found, min(null, key=lambda c: c.logit), options)
        for question, found, null in zip(examples, candidates, nulls, strict=True)
    ]


def _candidates(window: Window, scores: np.ndarray, limit: int, count: int) -> Iterator[Candidate]:
    firsts, lasts = np.argsort(-scores, axis=0, kind="stable")[:count].T
    sizes = lasts[None, :] - firsts[:, None] + 1
    has_text = window.starts < window.ends  # Byte-level BPE has tokens of white space alone.
    can_bound = (window.is_best & has_text)[firsts][:, None] & has_text[lasts]
    rows, columns = np.nonzero((sizes > 0) & (sizes <= limit) & can_bound)
    firsts, lasts = firsts[rows], lasts[columns]
    for best in np.argsort(-scores[firsts, 0] - scores[lasts, 1], kind="stable")[: 2 * count]:
        first, last = firsts[best], lasts[best]
        logits = float(scores[first, 0]), float(scores[last, 1])
        yield Candidate(int(window.starts[first]), int(window.ends[last]), *logits)


def _choose(
    context: str, candidates: list[Candidate], null: Candidate, options: SpanOptions
) -> Answer:
    by_text: dict[str, Candidate] = {}
    for candidate in sorted(candidates, key=lambda c: -c.logit):
        if len(by_text) < options.n_best_size:
            by_text.setdefault(context[candidate.start : candidate.end], candidate)
    text, best = next(iter(by_text.items()), ("", null))
    null_odds = null.logit - best.logit
    if options.version_2_with_negative or not by_text:
        by_text[""] = null
        if null_odds > options.null_score_diff_threshold:
            text, best = "", null
    ranked = sorted(by_text, key=lambda key: -by_text[key].logit)
    probabilities = scipy.special.softmax([by_text[key].logit for key in ranked]).tolist()
    nbest = [
        {
            "text": key,
            "probability": p,
            "start_logit": by_text[key].start_logit,
            "end_logit": by_text[key].end_logit,
        }
        for key, p in zip(ranked, probabilities, strict=True)
    ]
    probability = probabilities[ranked.index(text)]
    spans = [(by_text[key].start, by_text[key].end) for key in ranked]
    return Answer(text, best.start, best.end, probability, null_odds, nbest, spans)
