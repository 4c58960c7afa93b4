"""Reading comprehension: the answer is a span of the context."""

import copy
import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from pert_lib.files.temporary import DiskList
from pert_lib.messages import UserError, listing, log
from pert_lib.tasks import answer_scores, questions, task
from pert_lib.tasks.questions import Question
from pert_lib.tasks.task import NO_TARGET, Features, Setup, Split, Task

# BERT's 30 word pieces would rule out a fifth of CMRC's answers, where a piece is a character.
_ENGLISH_ANSWER_LENGTH, _CHINESE_ANSWER_LENGTH = 30, 100


@dataclasses.dataclass(frozen=True)
class SpanOptions:
    doc_stride: int = 128
    max_query_length: int = 64
    n_best_size: int = 20
    max_answer_length: int | None = None
    version_2_with_negative: bool = False
    null_score_diff_threshold: float = 0.0
    scoring_rule: str = "auto"
    verbose_logging: bool = False


class Window(NamedTuple):
    question: int
    starts: np.ndarray  # Character offsets of this window's context tokens.
    ends: np.ndarray
    is_best: np.ndarray  # Whether no other window gives the token more context.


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


def token_span(starts: np.ndarray, ends: np.ndarray, span: tuple[int, int]) -> tuple[int, int]:
    """The first and last token that a span of characters touches."""
    return int(np.searchsorted(ends, span[0], "right")), int(np.searchsorted(starts, span[1])) - 1


def published_names(split: str, is_version_2: bool) -> Sequence[str]:
    return (
        f"{split}-v{'2.0' if is_version_2 else '1.1'}.json",
        f"squad-style-data/cmrc2018_{split}.json",
        f"DRCD_{'training' if split == 'train' else split}.json",
    )


class ReadingComprehension(Task):
    job = head = "span"
    default_length = 384
    block_size = 512

    def __init__(self, options: SpanOptions) -> None:
        self._options = options

    def preferred_files(self, split: str) -> Sequence[str]:
        return published_names(split, self._options.version_2_with_negative)

    def read(self, split: Split) -> list[Question]:
        path = self.locate(split)
        found = list(self._checked(questions.read(path), path))
        if split.labelled and (bare := [q.id for q in found if q.answers is None]):
            raise UserError(f"{path}: no answers and no is_impossible for {listing(bare, 3)}.")
        if split.name == "train" and (lost := [q.id for q in found if q.answers and not q.span]):
            log.warning(
                "%s: left out %d questions whose answer is not in the context: %s.",
                path, len(lost), listing(lost, len(lost) if self._options.verbose_logging else 3),
            )  # fmt: skip
            return [question for question in found if question.span or not question.answers]
        return found

    def stream(self, split: Split) -> Iterable[Question]:
        if split.labelled:
            return self.read(split)
        path = self.locate(split)
        return self._checked(questions.stream(path, DiskList()), path)

    def _checked(self, found: Iterable[Question], path: str) -> Iterator[Question]:
        for question in found:
            if question.answers == [] and not self._options.version_2_with_negative:
                raise UserError(
                    f"{path} has unanswerable questions. Pass `version_2_with_negative`."
                )
            yield question

    def for_whole_file(self, examples: Callable[[], Iterable[Question]]) -> Task:
        if not self.block_size:
            return self
        rule = self._options.scoring_rule
        if rule == "auto" and questions.is_chinese(examples()):
            rule = "cmrc"
        elif rule != "cmrc":
            rule = "squad" if all(question.answers for question in examples()) else "squad2"
        fixed = copy.copy(self)
        fixed._options = dataclasses.replace(
            self._options, max_answer_length=self._answer_length(examples()), scoring_rule=rule
        )
        return fixed

    def _answer_length(self, examples: Iterable[Question]) -> int:
        usual = _CHINESE_ANSWER_LENGTH if questions.is_chinese(examples) else _ENGLISH_ANSWER_LENGTH
        return self._options.max_answer_length or usual

    def encode(
        self, examples: Sequence[Question], setup: Setup, training: bool = False
    ) -> Features:
        options, tokenizer = self._options, setup.vocabulary.tokenizer
        if setup.max_seq_length <= options.max_query_length + 3:
            raise UserError(
                f"`max_seq_length={setup.max_seq_length}` leaves no room for a context beside "
                f"`max_query_length={options.max_query_length}`."
            )
        contexts = list(dict.fromkeys(question.context for question in examples))
        encoding = tokenizer.encode_batch(contexts, offsets=True)
        columns = map(encoding.rows, (encoding.ids, encoding.starts, encoding.ends))
        tokenized = dict(zip(contexts, zip(*columns, strict=True), strict=True))
        queries = tokenizer.encode_batch([question.text for question in examples]).rows()

        features, too_long, limit = Features(setup), 0, self._answer_length(examples)
        for index, (question, query) in enumerate(zip(examples, queries, strict=True)):
            ids, starts, ends = tokenized[question.context]
            query = query[: options.max_query_length]
            first, last = token_span(starts, ends, question.span) if question.span else (-1, -1)
            too_long += last - first >= limit
            capacity = setup.max_seq_length - len(query) - 3
            offsets, owners = task.windows(len(ids), capacity, options.doc_stride)
            for number, offset in enumerate(offsets):
                part, shift = slice(offset, offset + capacity), len(query) + 2 - offset
                target = (0, 0) if training else (NO_TARGET, NO_TARGET)  # 0 is [CLS]: not here.
                if training and offset <= first <= last < offset + capacity:
                    target = first + shift, last + shift
                window = Window(index, starts[part], ends[part], owners[part] == number)
                features.add(query, ids[part], target, window)
        features.too_long = 0 if training else too_long
        return features

    def with_targets(self, examples: Sequence[Question], features: Features) -> Features:
        return self.encode(examples, features.setup, training=True)

    def log_too_long(self, count: int, examples: int, setup: Setup) -> None:
        if count > examples / 100:
            log.warning(
                "%d gold answers are longer than `max_answer_length` (%s).",
                count, self._options.max_answer_length or "30, or 100 for Chinese",
            )  # fmt: skip

    def decode(
        self, examples: Sequence[Question], features: Features, logits: Sequence[np.ndarray]
    ) -> list[Answer]:
        limit = self._answer_length(examples)
        candidates: list[list[Candidate]] = [[] for _ in examples]
        nulls: list[list[Candidate]] = [[] for _ in examples]
        for window, query_length, scores in zip(
            features.notes, features.first_lengths, logits, strict=True
        ):
            nulls[window.question].append(Candidate(0, 0, *scores[0].tolist()))
            in_context = scores[query_length : query_length + len(window.starts)]
            candidates[window.question] += self._candidates(window, in_context, limit)
        return [
            self._choose(question.context, found, min(null, key=lambda c: c.logit))
            for question, found, null in zip(examples, candidates, nulls, strict=True)
        ]

    def _candidates(self, window: Window, scores: np.ndarray, limit: int) -> Iterator[Candidate]:
        count = self._options.n_best_size
        firsts, lasts = np.argsort(-scores, axis=0, kind="stable")[:count].T
        sizes = lasts[None, :] - firsts[:, None] + 1
        rows, columns = np.nonzero((sizes > 0) & (sizes <= limit) & window.is_best[firsts][:, None])
        firsts, lasts = firsts[rows], lasts[columns]
        for best in np.argsort(-scores[firsts, 0] - scores[lasts, 1], kind="stable")[: 2 * count]:
            first, last = firsts[best], lasts[best]
            logits = float(scores[first, 0]), float(scores[last, 1])
            yield Candidate(int(window.starts[first]), int(window.ends[last]), *logits)

    def _choose(self, context: str, candidates: list[Candidate], null: Candidate) -> Answer:
        options = self._options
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
        return Answer(
            text, best.start, best.end, probabilities[ranked.index(text)], null_odds, nbest
        )

    def score(
        self, examples: Sequence[Question], predictions: Sequence[Answer], setup: Setup
    ) -> dict[str, float]:
        texts = {q.id: answer.text for q, answer in zip(examples, predictions, strict=True)}
        return answer_scores.score(examples, texts, self._options.scoring_rule)

    def settings(self) -> Mapping[str, Any]:
        return {"span_options": dataclasses.asdict(self._options)}

    def scores_predictions(self, examples: Sequence[Question]) -> bool:
        return all(question.answers is not None for question in examples)

    def outputs(
        self, examples: Sequence[Question], predictions: Sequence[Answer], setup: Setup
    ) -> Mapping[str, str]:
        fields = {"predictions.json": "text", "nbest_predictions.json": "nbest"}
        if self._options.version_2_with_negative:
            fields["null_odds.json"] = "null_odds"
        pairs = list(zip(examples, predictions, strict=True))
        return {
            name: json.dumps({q.id: getattr(answer, field) for q, answer in pairs}, indent=4) + "\n"
            for name, field in fields.items()
        }

    def as_part(self, name: str, content: str, is_first: bool, is_last: bool) -> str:
        """The blocks' objects make up one."""
        content = content if is_first else content.removeprefix("{")
        return content if is_last else content.removesuffix("\n}\n") + ","
