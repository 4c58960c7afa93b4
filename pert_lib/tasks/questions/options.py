"""How a context is read and an answer is chosen, as `run_squad.py` describes it."""

import dataclasses
from collections.abc import Sequence

from pert_lib.tasks.questions.read import Question, traits_of

# BERT's limit of 30 word pieces would rule out a fifth of CMRC's answers, because each Chinese
# character is a piece.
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

    def answer_length(self, questions: Sequence[Question]) -> int:
        usual = (
            _CHINESE_ANSWER_LENGTH if traits_of(questions).is_chinese else _ENGLISH_ANSWER_LENGTH
        )
        return self.max_answer_length or usual
