"""Fine-tunes a named entity tagger on tagged words or on spans of characters, and tags plain text.

python run_ner.py --init_checkpoint=model --train_file=train.txt --output_dir=out --do_train
"""

from collections.abc import Sequence

from pert_lib import cli
from pert_lib.tasks.entities.settings import EntitySettings


def tag(settings: EntitySettings) -> None:
    # This task's flags, readers, head and scores are in pert_lib/tasks/entities/.
    from pert_lib.jobs import dispatch

    dispatch.run(settings)  # To jobs/finetuning/ or, with a teacher, to jobs/teaching/.


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(EntitySettings, tag, argv)


if __name__ == "__main__":
    main()
