"""Trains the rows that a table's claims need, and reports on every claim that has its rows."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence

from pert_lib import files, messages
from pert_lib.experiments import differences, runner
from pert_lib.experiments.grid import Grid, Workload
from pert_lib.experiments.miniature import design, findings, pretraining, report, text
from pert_lib.experiments.miniature.design import Claim
from pert_lib.experiments.paper import data
from pert_lib.experiments.paper.tables import BENCHMARKS
from pert_lib.experiments.run import Run
from pert_lib.experiments.settings import ExperimentSettings
from pert_lib.messages import UserError, listing, log
from pert_lib.tasks.catalog import TASKS
from pert_lib.tasks.settings import TaskSettings

_CONTROLS = (design.UNTRAINED, design.DEFAULT, design.REPEAT)
_REPORT, _FIGURE = "miniature.md", "miniature.svg"


def run(settings: ExperimentSettings) -> str | None:
    """Returns the findings for the terminal. A dry run prints the commands, and returns None."""
    claims = _claims_of(settings.table)
    known = [task for task in design.TASKS if any(task in claim.tasks for claim in claims)]
    tasks = settings.tasks_among(known)
    pretraining.refuse_reserved(settings)
    settings.checked_flags("finetuning_flags")
    files.expand(settings.corpus or "", "corpus")
    workloads = _workloads(settings, tasks)

    flags, folder = settings.passed_on("data_flags"), settings.output_dir
    prepared = text.prepare(settings.corpus or "", workloads.values(), flags, folder)
    models = pretraining.models(settings, prepared)
    seeds = range(1, (settings.num_seeds or design.SEEDS) + 1)
    whole = Grid([*models.values()], [*workloads.values()], seeds, files.join(folder, "finetuning"))
    wanted = dataclasses.replace(
        whole,
        models=[models[key] for key in dict.fromkeys([*_CONTROLS, *(x.rival for x in claims)])],
        workloads=[workloads[task] for task in tasks if task in workloads],
    )
    finetuning = [run for run in wanted.runs if isinstance(run.settings, TaskSettings)]
    preparation = [run for run in wanted.runs if run not in finetuning]
    log.info(
        "First %d runs make the records and the models, and then %d runs fine-tune them.",
        len(preparation), len(finetuning),
    )  # fmt: skip
    if settings.dry_run:
        runner.print_commands(wanted.runs)
        return None

    def tidy(run: Run) -> None:
        if not settings.keep_checkpoints:
            runner.remove_checkpoints(run.folder)

    runner.complete(preparation, lambda run: None, in_own_processes=True)
    try:
        # These runs are short, so importing TensorFlow for each would take much of their time.
        runner.complete(finetuning, tidy)
    finally:  # Write the report after a failure too, with the cells that are complete.
        found = _write_report(whole, settings, prepared)
    return report.for_terminal([finding for finding in found if finding.claim in claims])


def _claims_of(table: str) -> list[Claim]:
    if claims := [claim for claim in design.CLAIMS if table in (claim.table, "all")]:
        return claims
    known = dict.fromkeys(claim.table for claim in design.CLAIMS)
    raise UserError(f"`table={table}` has no miniature. Use one of {listing(known)}, or all.")


def _workloads(settings: ExperimentSettings, wanted: Sequence[str]) -> dict[str, Workload]:
    """Every task that has data. All of them shape the text, so that tables can share models."""
    settings.require_data_dir()
    workloads = {}
    for key, task in design.TASKS.items():
        listeners = log.handlers if key in wanted else [logging.NullHandler()]
        with files.using_encoding(settings.encoding), messages.logging_to(*listeners):
            found = data.find(key, ["dev"], settings.data_dir)
        if "dev" not in found.missing:
            workloads[key] = _workload(key, found.paths)
        elif key in wanted:
            log.warning("No data for %s: %s", task.title, found.missing["dev"])
    if workloads.keys().isdisjoint(wanted):
        raise UserError(f"{settings.data_dir} has the data for no task of this miniature.")
    return workloads


def _workload(key: str, paths: Mapping[str, str]) -> Workload:
    values = {**design.FINETUNING, **design.TASKS[key].values, "do_train": True, "do_eval": True}
    values |= {"train_file": paths["train"], "eval_file": paths["dev"]}
    return Workload.of_files(key, TASKS[BENCHMARKS[key].task], values, paths.values())


def _write_report(
    grid: Grid, settings: ExperimentSettings, prepared: text.Text
) -> list[findings.Finding]:
    cells = {
        (row, task): 100
        * differences.score_table([x.folder for x in runs], design.TASKS[task].metric)
        for (row, task), runs in grid.cells.items()
        if all(run.is_done for run in runs)
    }
    found = [x for claim in design.CLAIMS if (x := findings.of_claim(claim, cells))]
    if found:
        page, picture = (files.join(settings.output_dir, name) for name in (_REPORT, _FIGURE))
        notes = _notes(grid, settings, prepared)
        files.write(page, report.markdown(found, cells, notes, _FIGURE))
        files.write(picture, report.svg(found))
        log.info("Wrote %s and %s.", page, picture)
    return found


def _notes(grid: Grid, settings: ExperimentSettings, prepared: text.Text) -> Iterator[str]:
    steps = (
        f"{design.VARIANTS[x.row.name].title}: {x.preparation[-1].values['num_train_steps']:,}."
        for x in grid.models
        if x.row.name != design.UNTRAINED and x.preparation[-1].is_done
    )
    shape = grid.models[0].preparation[-1].values["bert_config_file"]
    yield (
        f"Text: {prepared.characters:,} characters of {settings.corpus}. Model shape: {shape}. "
        f"Seeds for each cell: {len(grid.seeds)}."
    )
    yield " ".join(["Steps of pre-training, for equal FLOPs.", *steps])
    for name in ("data_flags", "pretraining_flags", "finetuning_flags"):
        if flags := getattr(settings, name):
            yield f"--{name}: {flags}"
