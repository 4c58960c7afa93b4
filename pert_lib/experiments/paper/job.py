"""Reproduces one of the paper's tables: plans its runs, does them, and writes the report."""

from pert_lib import fields, files
from pert_lib.experiments import runner
from pert_lib.experiments.paper import cost, report
from pert_lib.experiments.paper.plan import TablePlan, make_plan
from pert_lib.experiments.paper.tables import BENCHMARKS, TABLES, Column, Table
from pert_lib.experiments.run import Run
from pert_lib.experiments.settings import ExperimentSettings
from pert_lib.messages import UserError, log
from pert_lib.tasks.settings import TaskSettings


def run(settings: ExperimentSettings) -> str | None:
    """Returns the table in Markdown. A dry run prints commands and costs, and returns None."""
    table = TABLES[settings.table]
    tasks = settings.tasks_among(list(dict.fromkeys(x.benchmark for x in table.columns)))
    whole = make_plan(table, settings, tasks)
    plan = whole.only(tasks)
    for key, found in plan.found.items():
        for split, reason in found.missing.items():
            log.warning("No data for %s %s: %s", BENCHMARKS[key].title, split, reason)
    if not plan.grid.workloads:
        raise UserError(f"{settings.data_dir} has the data for no cell of this table.")
    runs = plan.grid.runs
    if settings.dry_run:
        runner.print_commands(runs)
        cost.report(plan.grid)
        return None

    def on_done(run: Run) -> None:
        if not isinstance(run.settings, TaskSettings):
            return
        in_table = {f"{column.split}_{column.metric}" for column in table.columns}
        shown = (f"{name} {x:.4f}" for name, x in run.scores.items() if name in in_table)
        log.info("  %s", ", ".join(shown))
        if not settings.keep_checkpoints:
            runner.remove_checkpoints(run.folder)

    name = table.key if table.key == "figure2" else f"table{table.key}"
    stem = files.join(settings.output_dir, name)
    files.refuse_overwriting([f"{stem}.md", f"{stem}.csv"], fields.comma_list(settings.corpus))
    files.check_writable(settings.output_dir)
    try:
        runner.complete(runs, on_done, in_own_processes=True)
    finally:  # Write the report after a failure too, with the cells that are complete.
        text = _write_report(table, whole, settings, stem)
    return text


def _write_report(table: Table, plan: TablePlan, settings: ExperimentSettings, stem: str) -> str:
    models = [model.row for model in plan.grid.models]
    extra_flags = {
        "Records": settings.data_flags,
        "Pre-training": settings.pretraining_flags,
        "Fine-tuning": settings.finetuning_flags,
    }
    shared = settings.passed_on("finetuning_flags")
    for row in models:
        own = {name: x for name, x in row.values.items() if shared.get(name) != x}
        extra_flags[f"Row {row.name}"] = " ".join(fields.as_arguments(own))
    counts = {key: found.counts for key, found in plan.found.items()}
    notes = report.notes(extra_flags, counts, {row.name: row.checkpoint for row in models})

    cells = {
        row.name: [_cell(plan, row.name, column) for column in table.columns] for row in models
    }
    text = report.markdown(table, cells, len(plan.grid.seeds), notes)
    files.write(f"{stem}.md", text)
    files.write(f"{stem}.csv", report.as_csv(table, cells))
    if table.key == "figure2":
        files.write(f"{stem}.png", report.plot(table, cells))
    log.info("Wrote %s.*", stem)
    return text


def _cell(plan: TablePlan, row: str, column: Column) -> report.Cell:
    """A cell's score under each seed, in percent, or else the reason why it has none."""
    if column.benchmark not in plan.found:
        return "not run"
    if column.split in plan.found[column.benchmark].missing:
        return "no data"
    runs = plan.grid.cells[row, column.benchmark]
    if not all(run.is_done for run in runs):
        return "not run"
    return [100 * run.scores[f"{column.split}_{column.metric}"] for run in runs]
