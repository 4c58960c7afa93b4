"""Compares models on your own data over several seeds, or reproduces one of the paper's tables.

python run_experiments.py --train_file=reviews.csv --checkpoints=before=model,after=out \\
    --output_dir=comparison
python run_experiments.py --table=6 --checkpoints=PERT-base=model --data_dir=data --output_dir=out
"""

from collections.abc import Sequence

from pert_lib import cli, flag_text
from pert_lib.experiments import rows
from pert_lib.experiments.settings import ExperimentSettings
from pert_lib.messages import UserError


def compare(settings: ExperimentSettings) -> None:
    from pert_lib.experiments.comparison import request

    shared = settings.passed_on("finetuning_flags")
    checked = request.check(settings, rows.parse(settings.checkpoints), shared)

    from pert_lib.experiments import runner
    from pert_lib.experiments.comparison import job, report

    try:
        comparison = job.run(checked)
    except runner.RunFailed as error:
        if flag_text.with_flags(str(error)) == str(error):  # It advises no flag.
            raise
        raise UserError(f"{error} Flags for fine-tuning go in `finetuning_flags`.") from None
    if comparison:
        print(report.for_terminal(comparison))


def reproduce(settings: ExperimentSettings) -> None:
    from pert_lib.experiments.paper import job

    if table := job.run(settings):
        print(table)


def check_in_miniature(settings: ExperimentSettings) -> None:
    from pert_lib.experiments.miniature import job

    if findings := job.run(settings):
        print(findings)


def experiment(settings: ExperimentSettings) -> None:
    if settings.train_file:
        compare(settings)
    elif settings.is_miniature:
        check_in_miniature(settings)
    else:
        reproduce(settings)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(ExperimentSettings, experiment, argv)


if __name__ == "__main__":
    main()
