"""The task of `run_squad.py`."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pert_lib.files.temporary import DiskList
from pert_lib.messages import UserError, left_out, listing, log
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.questions import decode, encode, read, score, write
from pert_lib.tasks.questions.decode import Answer
from pert_lib.tasks.questions.options import SpanOptions
from pert_lib.tasks.questions.read import Question
from pert_lib.tasks.split import Split
from pert_lib.tasks.task import Blocks, Output, Task, TaskState, TrainingDefaults


class QuestionState(TaskState, frozen=True):
    span_options: SpanOptions | None = None


class ReadingComprehension(Task):
    job = head = "span"
    state: QuestionState
    block_size = 512
    training_defaults = TrainingDefaults(1000)
    baseline_rule = "gives no answer"
    scores_predictions = True
    _fits_answers = False

    def __init__(
        self,
        options: SpanOptions | None = None,
        given: Collection[str] | None = None,
    ) -> None:
        """`given` names the `options` that override those saved with a model. Default: all."""
        self.state = QuestionState.of({"span_options": options})
        values = vars(options) if options else {}
        self._given = {name: x for name, x in values.items() if given is None or name in given}

    def continue_from(self, head: str, run: Mapping[str, Any]) -> None:
        if saved := QuestionState.of(run).span_options:
            self.state = QuestionState(span_options=dataclasses.replace(saved, **self._given))

    def choose_defaults(self) -> None:
        self._fits_answers = True

    @property
    def _options(self) -> SpanOptions:
        return self.state.span_options or SpanOptions()

    def query_length(self, setup: Setup) -> int:
        """Returns `max_query_length`. Unless the user set it, it is capped to fit a context."""
        length = setup.max_seq_length
        room = length - setup.vocabulary.special.count(is_pair=True) - 1
        if not self.state.span_options:
            room = min(room, length // 2)
        wanted = self._options.max_query_length
        return wanted if "max_query_length" in self._given else min(wanted, room)

    def preferred_files(self, split: str) -> Sequence[str]:
        return (
            f"{split}-v{'2.0' if self._options.version_2_with_negative else '1.1'}.json",
            f"squad-style-data/cmrc2018_{split}.json",
            f"DRCD_{'training' if split == 'train' else split}.json",
        )

    def read(self, split: Split) -> Iterable[Question]:
        path = split.locate(self.preferred_files(split.name))
        if not split.labelled:
            return self._checked(read.stream(path, DiskList()), path)
        found = list(self._checked(read.read(path), path))
        if bare := [q.id for q in found if q.answers is None]:
            raise UserError(
                f"{path}: no answers and no is_impossible for {listing(bare, 3)}. Put each answer "
                'under a key or a column named "answers".'
            )
        if split.name == "train" and "null_score_diff_threshold" not in self._given:
            self.is_tunable = not all(question.answers for question in found)
        if split.name == "train" and (lost := [q.id for q in found if q.answers and not q.span]):
            shown = listing(lost, len(lost) if self._options.verbose_logging else 3)
            what = f"questions have an answer that is not in their context: {shown}"
            left_out(path, len(lost), len(found), what, "Check that each answer is a quotation.")
            return [question for question in found if question.span or not question.answers]
        return found

    def texts_of(self, example: Question) -> tuple[str, ...]:
        return (example.context,)

    def _checked(self, found: Iterable[Question], path: str) -> Iterator[Question]:
        for question in found:
            if question.answers == [] and not self._options.version_2_with_negative:
                raise UserError(
                    f"{path} has unanswerable questions. Pass `version_2_with_negative`."
                )
            yield question

    def encode(
        self, examples: Sequence[Question], setup: Setup, training: bool = False
    ) -> Features:
        if training and examples and self._fits_answers and not self._options.max_answer_length:
            self._fit_answers(examples, setup)
        options = dataclasses.replace(self._options, max_query_length=self.query_length(setup))
        return encode.in_windows(examples, setup, options, training)

    def _fit_answers(self, examples: Sequence[Question], setup: Setup) -> None:
        texts = [question.answers[0] if question.answers else "" for question in examples]
        sizes = np.diff(setup.vocabulary.tokenizer.encode_batch(texts).row_splits)
        if (length := int(np.quantile(sizes, 0.99, method="higher"))) > self._options.answer_length(
            examples
        ):
            log.info("Chose `max_answer_length=%d`, which fits 99%% of the answers.", length)
            options = dataclasses.replace(self._options, max_answer_length=length)
            self.state = QuestionState(span_options=options)

    def log_too_long(self, count: int, examples: int, setup: Setup) -> None:
        if count > examples / 100:
            log.warning(
                "%d gold answers are longer than `max_answer_length` (%s).",
                count, self._options.max_answer_length or "30, or 100 for Chinese",
            )  # fmt: skip

    def decode(self, features: Features, logits: Sequence[np.ndarray]) -> list[Answer]:
        return decode.answers(features, logits, self._options)

    def baseline(self, features: Features) -> list[Answer]:
        return [Answer("", 0, 0, 1, 0, [])] * len(features.examples)

    def tune(self, features: Features, logits: Sequence[np.ndarray]) -> str:
        always = dataclasses.replace(self._options, null_score_diff_threshold=np.inf)
        questions, answers = features.examples, decode.answers(features, logits, always)
        odds = np.array([answer.null_odds for answer in answers])

        def f1(threshold: float) -> float:
            pairs = zip(questions, answers, odds <= threshold, strict=True)
            texts = {q.id: answer.text * bool(is_given) for q, answer, is_given in pairs}
            return score.score(questions, texts, always.scoring_rule)["f1"]

        cuts = np.quantile(odds, np.linspace(0, 1, 21)).round(2).tolist()
        best = max(sorted([0.0, *cuts], key=abs), key=f1)
        options = dataclasses.replace(always, null_score_diff_threshold=best)
        self.state = QuestionState(span_options=options)
        return f"`null_score_diff_threshold={best:g}`"

    def score(
        self, examples: Sequence[Question], predictions: Sequence[Answer], setup: Setup
    ) -> dict[str, float]:
        texts = {q.id: answer.text for q, answer in zip(examples, predictions, strict=True)}
        return score.score(examples, texts, self._options.scoring_rule)

    def write(self, blocks: Blocks, setup: Setup, output: Output) -> dict[str, float] | None:
        """As in BERT, a file that has all its answers is scored too."""
        sums, count, is_scored = collections.defaultdict[str, float](float), 0, True
        for block, answers in write.write_and_yield(
            blocks, self._options.version_2_with_negative, output
        ):
            count += len(block)
            if is_scored := is_scored and all(question.answers is not None for question in block):
                for name, mean in self.score(block, answers, setup).items():
                    sums[name] += mean * len(block)
        return {name: total / count for name, total in sums.items()} if is_scored else None
