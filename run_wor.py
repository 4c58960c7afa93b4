"""Word order recovery: learns from clean text or real errors to mend misplaced words.

python run_wor.py --init_checkpoint=model --train_file=corpus.txt --output_dir=out --do_train
"""

from collections.abc import Sequence

from pert_lib import cli
from pert_lib.tasks.word_order.settings import WordOrderSettings


def recover(settings: WordOrderSettings) -> None:
    # This task's flags, readers, head and scores are in pert_lib/tasks/word_order/.
    from pert_lib.jobs import dispatch

    dispatch.run(settings)  # To jobs/finetuning/ or, with a teacher, to jobs/teaching/.


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(WordOrderSettings, recover, argv)


if __name__ == "__main__":
    main()
