"""Checks each row, fine-tunes it under every seed, and reports."""

import dataclasses
import posixpath
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

import pert_lib
from pert_lib import files
from pert_lib.checkpoints import bundle, manifest
from pert_lib.experiments import differences, runner
from pert_lib.experiments.comparison import best_model, plot, report, results
from pert_lib.experiments.comparison.request import REPORTS, ComparisonRequest, best_model_in
from pert_lib.experiments.comparison.results import Comparison, Metric, RowResult, SeedResult
from pert_lib.experiments.grid import Grid, Model, Workload
from pert_lib.experiments.rows import Row
from pert_lib.experiments.run import Run
from pert_lib.files import locks
from pert_lib.messages import UserError, log
from pert_lib.tasks import split
from pert_lib.training.run_folder import jackknife
from pert_lib.training.run_folder.results import TRAINING_SCORES_FILE

_USUAL_SEEDS = 5
# Each group costs one more scoring of the dev set. With 20, an interval is at most 7% wider than if
# the dev set's variance were known.
_JACKKNIFE_GROUPS = 20
# The settings of a trial run. One step is enough to read all the data and load the model.
_TRIAL = {"learning_rate": 0, "num_train_steps": 1, "jackknife_groups": 2}


def run(request: ComparisonRequest) -> Comparison | None:
    """Runs the comparison and writes its reports. A dry run prints commands and returns None."""
    grid, folder = _grid(request), request.settings.output_dir
    refusal = f"Another comparison is running in {folder}. Wait, or choose another `output_dir`."
    with locks.hold(files.join(folder, ".comparison"), refusal):
        return _compare(request, grid)


def _compare(request: ComparisonRequest, grid: Grid) -> Comparison | None:
    settings, first_trial = request.settings, _try_each_row(grid)
    trial = manifest.read(files.join(first_trial.folder, manifest.RUN_FILE))
    dev = jackknife.read(first_trial.folder)
    metric = results.choose_metric(settings.metric, dev.scores, trial.get("best_metric"))
    if settings.dry_run:
        runner.print_commands(grid.runs)
        return None

    def show(run: Run) -> None:
        log.info("  %s %.4f", metric.name, _score(run, metric))

    def show_and_tidy(run: Run) -> None:
        show(run)
        if not settings.keep_checkpoints:
            _keep_first_and_best(grid.cells[run.row, ""], metric)

    runner.complete(grid.runs, show_and_tidy)
    while True:
        rows = [_result(row, grid, metric) for row in request.rows]
        best = max(rows, key=lambda row: metric.sign * row.mean)
        if best.model:
            break
        # An earlier command, which ranked by another metric or had more seeds, kept other weights.
        log.info("The weights of the best run were not kept, so it is trained again.")
        lost = _best(grid.cells[best.name, ""], metric)
        files.remove(files.join(lost.folder, TRAINING_SCORES_FILE))
        runner.complete([lost], show)

    comparison = Comparison(
        script=request.kind.SCRIPT,
        train_file=settings.train_file or "",
        eval_file=settings.eval_file,
        dev_examples=dev.examples,
        overlap=dev.overlap,
        keeps_best=trial.get("keeps_best", False),
        metric=metric.name,
        lower_is_better=metric.sign < 0,
        seeds=list(grid.seeds),
        best_row=best.name,
        best_model=best_model_in(settings.output_dir),
        rows=rows,
        folds=trial["folds"]["count"] if "folds" in trial else 0,
    )
    outputs = [files.join(settings.output_dir, name) for name in REPORTS]
    text, picture = report.markdown(comparison), plot.svg(comparison)
    best_model.replace(comparison.best_model, best.name, best.model)
    files.write_json(outputs[0], dataclasses.asdict(comparison))
    files.write(outputs[1], text)
    files.write(outputs[2], picture)
    log.info("Wrote %s.", ", ".join(outputs))
    return comparison


def _grid(request: ComparisonRequest) -> Grid:
    settings = request.settings
    models = list(map(Model.open, request.rows))
    inputs = [
        x for model in models for x in (model.row.checkpoint, posixpath.dirname(model.weights))
    ]
    files.refuse_overwriting([best_model_in(settings.output_dir)], inputs)
    files.check_writable(settings.output_dir)
    # Each run gets the checkpoint itself, since a folder may get a newer one meanwhile.
    models = [dataclasses.replace(x, row=x.row._replace(checkpoint=x.weights)) for x in models]

    values: dict[str, Any] = {"train_file": settings.train_file, "do_train": True, "do_eval": True}
    values["jackknife_groups"] = _JACKKNIFE_GROUPS
    if settings.eval_file:
        values["eval_file"] = settings.eval_file
    data = filter(None, (settings.train_file, settings.eval_file))
    paths = [part for path in data for part in split.files_of(path)]
    fingerprints = {path: files.fingerprint(path, whole=True) for path in paths}
    # Another release may choose another recipe, so its runs are not mixed with these.
    identity = [request.kind.SCRIPT, list(fingerprints.values()), pert_lib.__version__]
    workload = Workload("", request.kind, values, fingerprints, identity)
    seeds = range(1, (settings.num_seeds or _USUAL_SEEDS) + 1)
    return Grid(models, [workload], seeds, files.join(settings.output_dir, "runs"))


def _try_each_row(grid: Grid) -> Run:
    """Trains each row for one step, so that a faulty row fails before any full run starts.

    Returns the first row's trial, whose results show the dev set and the task's metrics.
    """
    (workload,) = grid.workloads
    trials = [grid.run_for(x, workload, _TRIAL, "check", "a trial step") for x in grid.models]
    waiting = {run.folder: run for run in trials if not run.is_done}
    runner.complete(
        list(waiting.values()),
        lambda run: runner.remove_checkpoints(run.folder),
        shows_warnings=False,
    )
    advice = "Pass an `eval_file` whose texts no row's model was, or will be, trained on."
    dev_sets = [jackknife.read(trial.folder) for trial in trials]
    for trial, dev in zip(trials, dev_sets, strict=True):
        if not dev.examples:
            raise UserError(f"Row {trial.row} is trained on every text of the dev set. {advice}")
        if dev.digest != dev_sets[0].digest:
            raise UserError(
                f"Rows {trials[0].row} and {trial.row} cannot be scored on one dev set, since a "
                f"model that is fine-tuned already has seen part of the other's, or only some rows "
                f"are cross-validated. {advice}"
            )
    return trials[0]


def _score(run: Run, metric: Metric) -> float:
    return jackknife.read(run.folder).scores[metric.name]


def _best(runs: Sequence[Run], metric: Metric) -> Run:
    return max((x for x in runs if x.is_done), key=lambda x: metric.sign * _score(x, metric))


def _keep_first_and_best(runs: Sequence[Run], metric: Metric) -> None:
    """Deletes the checkpoints of a row's finished runs, except the best and the first seed's.

    The first seed's is kept so that a later command with one seed has its model.
    """
    best = _best(runs, metric)
    for run in runs[1:]:
        if run.is_done and run is not best:
            runner.remove_checkpoints(run.folder)


def _result(row: Row, grid: Grid, metric: Metric) -> RowResult:
    runs, first_row = grid.cells[row.name, ""], grid.models[0].row.name
    table, difference = _score_table(runs, metric), None
    if row.name != first_row:
        gaps = table - _score_table(grid.cells[first_row, ""], metric)
        difference = differences.paired(gaps[:, 0], gaps[:, 1:], metric.sign, len(grid.models) - 1)
    scores, best = table[:, 0].tolist(), _best(runs, metric)
    return RowResult(
        name=row.name,
        checkpoint=row.checkpoint,
        flags=row.values,
        scores=scores,
        mean=statistics.fmean(scores),
        deviation=statistics.stdev(scores) if len(scores) > 1 else None,
        difference=difference,
        model=best.folder if bundle.steps_in(best.folder) else None,
        runs=[
            SeedResult(seed, run.folder, jackknife.read(run.folder).scores)
            for seed, run in zip(grid.seeds, runs, strict=True)
        ],
    )


def _score_table(runs: Sequence[Run], metric: Metric) -> np.ndarray:
    return differences.score_table((run.folder for run in runs), metric.name)
