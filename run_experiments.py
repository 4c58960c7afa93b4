"""Compares models on your own data over several seeds, or reproduces one of the paper's tables.

python run_experiments.py --train_file=reviews.csv --checkpoints=before=model,after=out \\
    --output_dir=comparison
python run_experiments.py --table=6 --checkpoints=PERT-base=model --data_dir=data --output_dir=out
"""

import dataclasses
from collections.abc import Sequence

from pert_lib import cli, fields
from pert_lib.cli import launch
from pert_lib.experiments import passed_flags
from pert_lib.experiments.comparison.script_choice import SCRIPTS
from pert_lib.experiments.tables import BENCHMARKS, TABLES
from pert_lib.fields import setting as flag
from pert_lib.messages import UserError, listing, log
from pert_lib.settings import EncodingSettings

__all__ = ["Flags", "main"]

_FOR_TABLES = ("table", "data_dir", "corpus", "data_flags", "pretraining_flags", "tasks")
_FOR_COMPARISONS = ("eval_file", "script", "metric")


@dataclasses.dataclass(frozen=True)
class Flags(EncodingSettings):
    table: str = flag(
        None,
        "One of the paper's tables, or Figure 2. For your own data, give `train_file` instead.",
        choices=tuple(TABLES),
        required=True,
        unless="train_file",
        group="other",
    )
    data_dir: str = flag(
        None,
        "A table's data sets, as docs/reproducing.md lays them out.",
        group="other",
        required=True,
        unless="train_file",
    )
    output_dir: str = flag(None, "Where runs and tables go.", required=True)
    checkpoints: str | None = flag(
        None,
        "Models as ROW=path, with commas. With `train_file`, the first is the baseline, and flags "
        "for one row may follow its path. With `table`, a row of the paper's gets its figures "
        "alongside, and a bare path is PERT-base, or the first row of Tables 10 to 12.",
    )
    corpus: str | None = flag(None, "Tables 10 to 12: text to pre-train the missing rows on.")
    num_seeds: int | None = flag(None, "Runs per cell. Default: 5, or as in the paper.", low=1)
    data_flags: str = flag("", "More flags for create_pretraining_data.py, in one string.")
    pretraining_flags: str = flag("", "More flags for run_pretraining.py, in one string.")
    finetuning_flags: str = flag("", "More flags for every fine-tuning run, in one string.")
    keep_checkpoints: bool = flag(False, "Keep the fine-tuned model of every run.")
    dry_run: bool = flag(False, "Print the commands, with a table's steps and FLOPs, and stop.")
    tasks: str | None = flag(None, "Run only these of the table's tasks, with commas: mrpc,cola.")
    train_file: str | None = flag(None, "Your own data, to compare the checkpoints on.")
    eval_file: str | None = flag(
        None, "The dev set of a comparison. Default: a tenth of `train_file`."
    )
    script: str | None = flag(None, "What fine-tunes. Default: as the file shows.", choices=SCRIPTS)
    metric: str | None = flag(None, "The score to compare: macro_f1, loss... Default: the task's.")

    @property
    def backend(self) -> str | None:
        """A comparison trains in this process, which `cli.run` must prepare before any import."""
        if not self.train_file:
            return None
        given = passed_flags.parse(self.finetuning_flags, "--finetuning_flags")
        return passed_flags.resolved(given).get("backend", "tensorflow").lower()


def experiment(flags: Flags) -> None:
    others = _FOR_TABLES if flags.train_file else _FOR_COMPARISONS
    if stray := next((name for name in others if getattr(flags, name)), None):
        raise UserError(
            f"--{stray} does not go with --{'train_file' if flags.train_file else 'table'}."
        )
    (compare if flags.train_file else reproduce)(flags)


def compare(flags: Flags) -> object:
    from pert_lib.experiments.comparison import request

    checked = request.check(fields.subset(flags, request.Options))

    from pert_lib.experiments.comparison import job

    return job.run(checked)


def reproduce(flags: Flags) -> None:
    from pert_lib import files
    from pert_lib.experiments import cost, report, runner
    from pert_lib.experiments import plan as planning

    table = TABLES[flags.table]
    seeds = flags.num_seeds or table.seeds
    known = list(dict.fromkeys(column.benchmark for column in table.columns))
    tasks = fields.comma_list((flags.tasks or "").lower()) or known
    if unknown := [task for task in tasks if task not in known]:
        raise UserError(f"--tasks: this table has no {listing(unknown)}. Use {listing(known, 20)}.")
    request = fields.subset(flags, planning.Request, num_seeds=seeds)
    whole = planning.make_plan(table, request, tasks)
    plan = whole.only(tasks)
    for key, found in plan.found.items():
        for split, reason in found.missing.items():
            log.warning("No data for %s %s: %s", BENCHMARKS[key].title, split, reason)
    if not plan.runs:
        raise UserError(f"{flags.data_dir} has the data for no cell of this table.")
    # A mistyped fine-tuning flag must not wait for the end of pre-training.
    for command in {command.script: command for command in plan.commands}.values():
        launch.check(command.script, command.flags)
    if flags.dry_run:
        for command in plan.commands:
            print("# Done: " * command.is_done + launch.as_text(command.script, command.flags))
        cost.report(plan)
        return

    stem = files.join(
        flags.output_dir, table.key if table.key == "figure2" else f"table{table.key}"
    )
    extras = {
        "Records": flags.data_flags,
        "Pre-training": flags.pretraining_flags,
        "Fine-tuning": flags.finetuning_flags,
    }
    counts = {key: found.counts for key, found in whole.found.items()}
    notes = report.notes(extras, counts, {s.name: s.checkpoint for s in plan.systems})
    files.refuse_overwriting([f"{stem}.md", f"{stem}.csv"], fields.comma_list(flags.corpus))
    files.check_writable(flags.output_dir)
    try:
        runner.execute(plan, flags.keep_checkpoints)
    finally:  # After a failure too, with the cells that are complete.
        rows = {
            s.name: [runner.scores(whole, s.name, c) for c in table.columns] for s in plan.systems
        }
        files.write(f"{stem}.md", text := report.markdown(table, rows, seeds, notes))
        files.write(f"{stem}.csv", report.as_csv(table, rows))
        if table.key == "figure2":
            files.write(f"{stem}.png", report.plot(table, rows))
    print(text)
    log.info("Wrote %s.*", stem)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(Flags, experiment, argv)


if __name__ == "__main__":
    main()
