"""Fine-tunes for reading comprehension (SQuAD 1.1 and 2.0, CMRC 2018, DRCD), and scores answers.

python run_squad.py --init_checkpoint=model --output_dir=out --do_train --do_predict \\
    --train_file=train-v1.1.json --predict_file=dev-v1.1.json
"""

import dataclasses
from collections.abc import Sequence

from pert_lib import cli, fields
from pert_lib.fields import for_evaluation
from pert_lib.fields import setting as flag
from pert_lib.messages import UserError
from pert_lib.settings import FinetuningSettings


@dataclasses.dataclass(frozen=True)
class Flags(FinetuningSettings):
    output_dir: str = flag(None, "Where checkpoints and results go. Optional when only scoring.")
    doc_stride: int = flag(128, "Tokens between the windows of a long context.", low=1)
    max_query_length: int = flag(64, "Tokens of a question to keep.", low=1)
    n_best_size: int = for_evaluation(20, "Answers per question in nbest_predictions.json.", low=1)
    max_answer_length: int | None = for_evaluation(
        None, "In tokens. Default: 30, or 100 for Chinese.", low=1
    )
    version_2_with_negative: bool = flag(False, "Some questions have no answer.")
    null_score_diff_threshold: float | None = for_evaluation(
        None, "By how much no answer must beat the best one. Default: chosen in training, or 0."
    )
    verbose_logging: bool = flag(False, "List every question that cannot be trained on.")
    scoring_rule: str = for_evaluation(
        "auto", "auto takes CMRC's rule for Chinese.", choices=("auto", "squad", "cmrc")
    )
    predictions_file: str | None = for_evaluation(
        None, "Only score this predictions.json on --predict_file."
    )

    @property
    def is_berts_command(self) -> bool:
        return bool(self.vocab_file and self.bert_config_file)  # The original required both.


def answer(flags: Flags) -> None:
    gold_file = flags.eval_file or flags.predict_file
    if flags.predictions_file and (not gold_file or flags.do_train):
        raise UserError("--predictions_file takes the gold --predict_file, and no --do_train.")
    if not flags.predictions_file and not flags.output_dir:
        raise UserError("--output_dir is required.")

    from pert_lib import files
    from pert_lib.jobs.finetuning import driver
    from pert_lib.tasks.questions import score
    from pert_lib.tasks.questions.options import SpanOptions
    from pert_lib.tasks.questions.task import ReadingComprehension
    from pert_lib.training.run_folder import results

    if flags.predictions_file and gold_file:
        if flags.output_dir:
            inputs = flags.predictions_file, flags.eval_file, flags.predict_file
            files.refuse_overwriting([files.join(flags.output_dir, "eval_results.txt")], inputs)
        scores = score.score_file(flags.predictions_file, gold_file, flags.scoring_rule)
        results.report({f"eval_{name}": x for name, x in scores.items()}, flags.output_dir)
        return
    if (
        flags.asks_for_dev and not flags.data_dir
    ):  # The original had only --predict_file for the dev set.
        flags = dataclasses.replace(flags, eval_file=gold_file)
    threshold = flags.null_score_diff_threshold or 0.0
    options = fields.subset(flags, SpanOptions, null_score_diff_threshold=threshold)
    given = list(filter(flags.is_given, vars(options)))
    driver.run(ReadingComprehension(options, given), flags)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(Flags, answer, argv)


if __name__ == "__main__":
    main()
