"""Fine-tunes for reading comprehension (SQuAD 1.1 and 2.0, CMRC 2018, DRCD), and scores answers.

python run_squad.py --init_checkpoint=model --output_dir=out --do_train --do_predict \\
    --train_file=train-v1.1.json --predict_file=dev-v1.1.json
"""

from collections.abc import Sequence

from pert_lib import cli
from pert_lib.tasks.questions.settings import QuestionSettings


def answer(settings: QuestionSettings) -> None:
    # This task's flags, readers, head and scores are in pert_lib/tasks/questions/.
    from pert_lib.jobs import answer_scoring, dispatch

    if settings.predictions_file:
        answer_scoring.run(settings)
    else:
        dispatch.run(settings)  # To jobs/finetuning/ or, with a teacher, to jobs/teaching/.


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(QuestionSettings, answer, argv)


if __name__ == "__main__":
    main()
