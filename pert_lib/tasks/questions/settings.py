"""The settings of `run_squad.py`, and the task that they describe."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar, Self

from pert_lib import fields
from pert_lib.fields import for_evaluation, setting
from pert_lib.tasks.settings import TaskSettings

if TYPE_CHECKING:
    from pert_lib.tasks.questions.task import ReadingComprehension


@dataclasses.dataclass(frozen=True)
class QuestionSettings(TaskSettings):
    SCRIPT: ClassVar = "run_squad"
    TASK: ClassVar = "questions"

    output_dir: str = setting(
        None, "Where checkpoints and results go.", required=True, unless="predictions_file"
    )
    doc_stride: int = setting(128, "Tokens between the windows of a long context.", low=1)
    max_query_length: int = setting(64, "Tokens of a question to keep.", low=1)
    n_best_size: int = for_evaluation(20, "Answers per question in nbest_predictions.json.", low=1)
    max_answer_length: int | None = for_evaluation(
        None, "In tokens. Default: 30, or 100 for Chinese. Training may raise it.", low=1
    )
    version_2_with_negative: bool = setting(False, "Some questions have no answer.")
    null_score_diff_threshold: float | None = for_evaluation(
        None, "By how much no answer must beat the best one. Default: chosen in training, or 0."
    )
    verbose_logging: bool = setting(False, "List every question that cannot be trained on.")
    scoring_rule: str = for_evaluation(
        "auto", "auto takes CMRC's rule for Chinese.", choices=("auto", "squad", "cmrc")
    )
    predictions_file: str | None = for_evaluation(
        None, "Only score this predictions.json on `predict_file`."
    )

    @property
    def keras_backend(self) -> str | None:
        return None if self.predictions_file else self.backend

    @property
    def is_berts_command(self) -> bool:
        # The original BERT's run_squad.py requires both of these flags.
        return bool(self.vocab_file and self.bert_config_file)

    def with_implied(self) -> Self:
        """Also makes `predict_file` the dev set if no other is named, as the original BERT does."""
        settings = self
        if self.asks_for_dev and not (self.data_dir or self.eval_file):
            settings = dataclasses.replace(self, eval_file=self.predict_file)
        return TaskSettings.with_implied(settings)

    def make_task(self) -> "ReadingComprehension":
        from pert_lib.tasks.questions.options import SpanOptions
        from pert_lib.tasks.questions.task import ReadingComprehension

        threshold = self.null_score_diff_threshold or 0.0
        options = fields.subset(self, SpanOptions, null_score_diff_threshold=threshold)
        return ReadingComprehension(options, given=list(filter(self.is_given, vars(options))))
