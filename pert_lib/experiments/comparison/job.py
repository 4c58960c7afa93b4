"""Checks each row, fine-tunes it under every seed, and reports."""

import dataclasses
import posixpath
import statistics
from collections.abc import Sequence

import pert_lib
from pert_lib import files
from pert_lib.checkpoints import bundle, manifest, sources
from pert_lib.checkpoints.description import Description
from pert_lib.experiments import runner
from pert_lib.experiments.comparison import plot, report, results
from pert_lib.experiments.comparison.request import (
    ORIGIN_FILE,
    REPORTS,
    ComparisonRequest,
    best_model_in,
)
from pert_lib.experiments.comparison.results import Comparison, Metric, RowResult, SeedResult
from pert_lib.experiments.grid import Grid, Model, Workload
from pert_lib.experiments.rows import Row
from pert_lib.experiments.run import Run
from pert_lib.messages import log
from pert_lib.settings import base

_USUAL_SEEDS, _DEV_SHARE = 5, 0.1
# The settings of a trial run. One step is enough to read all the data and load the model.
_TRIAL = {"learning_rate": 0, "num_train_steps": 1}


def run(request: ComparisonRequest) -> Comparison | None:
    """Runs the comparison and writes its reports. A dry run prints commands and returns None."""
    settings, best_model = request.settings, best_model_in(request.settings.output_dir)
    grid = _grid(request)
    first_trial = _try_each_row(grid)
    trial = manifest.read(files.join(first_trial.folder, manifest.RUN_FILE))
    metric = results.choose_metric(settings.metric, _scores(first_trial), trial.get("best_metric"))
    if settings.dry_run:
        runner.print_commands(grid.runs)
        return None

    outputs = [files.join(settings.output_dir, name) for name in REPORTS]
    # Remove old reports, so that a failed run does not leave them looking current.
    for path in outputs:
        files.remove(path)
    runner.remove_checkpoints(best_model)

    def on_done(run: Run) -> None:
        log.info("  %s %.4f", metric.name, _scores(run)[metric.name])
        if not settings.keep_checkpoints:
            _keep_first_and_best(_finished(grid, run.row), metric)

    runner.complete(grid.runs, on_done)

    found: list[RowResult] = []
    for row in request.rows:
        finished = _finished(grid, row.name)
        found.append(_result(row, finished, metric, found[:1], len(request.rows) - 1))
    best = max(found, key=lambda row: metric.sign * row.mean)
    _copy_model(best, best_model)
    comparison = Comparison(
        script=request.kind.SCRIPT,
        train_file=settings.train_file or "",
        eval_file=settings.eval_file,
        dev_examples=trial.get("dev_examples", 0),
        keeps_best=trial.get("keeps_best", False),
        metric=metric.name,
        lower_is_better=metric.sign < 0,
        seeds=list(grid.seeds),
        best_row=best.name,
        best_model=best.model and best_model,
        rows=found,
    )
    files.write_json(outputs[0], dataclasses.asdict(comparison))
    files.write(outputs[1], report.markdown(comparison))
    files.write(outputs[2], plot.svg(comparison))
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

    values = {"train_file": settings.train_file, "do_train": True, "do_eval": True}
    if settings.eval_file:
        values["eval_file"] = settings.eval_file
    else:  # Every run holds out the same dev set, whatever its seed and its model.
        given = base.with_presets(request.rows[0].values)
        values["eval_fraction"] = given.get("eval_fraction", _DEV_SHARE)
    paths = filter(None, (settings.train_file, settings.eval_file))
    fingerprints = {path: files.fingerprint(path, whole=True) for path in paths}
    # Another release may choose another recipe, so its runs are not mixed with these.
    identity = [request.kind.SCRIPT, list(fingerprints.values()), pert_lib.__version__]
    workload = Workload("", request.kind, values, fingerprints, identity)
    seeds = range(1, (settings.num_seeds or _USUAL_SEEDS) + 1)
    return Grid(models, [workload], seeds, files.join(settings.output_dir, "runs"))


def _try_each_row(grid: Grid) -> Run:
    """Trains each row for one step, so that a faulty row fails before any full run starts.

    Returns the first row's trial, whose results show which metrics the task has.
    """
    (workload,) = grid.workloads
    trials = [grid.run_for(x, workload, _TRIAL, "check", "a trial step") for x in grid.models]
    waiting = {run.folder: run for run in trials if not run.is_done}
    runner.complete(
        list(waiting.values()),
        lambda run: runner.remove_checkpoints(run.folder),
        shows_warnings=False,
    )
    return trials[0]


def _scores(run: Run) -> dict[str, float]:
    found = run.scores.items()
    return {name.removeprefix("eval_"): x for name, x in found if name.startswith("eval_")}


def _finished(grid: Grid, row: str) -> list[SeedResult]:
    runs = zip(grid.seeds, grid.cells[row, ""], strict=True)
    return [SeedResult(seed, run.folder, _scores(run)) for seed, run in runs if run.is_done]


def _best_kept(runs: Sequence[SeedResult], metric: Metric) -> SeedResult | None:
    kept = (run for run in runs if bundle.steps_in(run.folder))
    return max(kept, key=lambda run: metric.sign * run.results[metric.name], default=None)


def _keep_first_and_best(runs: Sequence[SeedResult], metric: Metric) -> None:
    """Deletes the checkpoints of all of a row's runs, except the best and the first seed's.

    The first seed's is kept so that a later command with fewer seeds still has a model.
    """
    best = _best_kept(runs, metric)
    for run in runs[1:]:
        if run is not best:
            runner.remove_checkpoints(run.folder)


def _result(
    row: Row,
    runs: Sequence[SeedResult],
    metric: Metric,
    baseline: Sequence[RowResult],
    comparisons: int,
) -> RowResult:
    scores, best = [run.results[metric.name] for run in runs], _best_kept(runs, metric)
    return RowResult(
        name=row.name,
        checkpoint=row.checkpoint,
        flags=row.values,
        scores=scores,
        mean=statistics.fmean(scores),
        deviation=statistics.stdev(scores) if len(scores) > 1 else None,
        difference=results.paired(scores, baseline[0].scores, metric.sign, comparisons)
        if baseline
        else None,
        model=best.folder if best else None,
        runs=runs,
    )


def _copy_model(row: RowResult, folder: str) -> None:
    """Copies the row's best model to a fixed path, since a run's folder name holds a digest."""
    if row.model:
        source = sources.open_source(row.model)
        files.write(files.join(folder, ORIGIN_FILE), f"Row {row.name}, from {source.name}\n")
        if source.config:
            Description(source.config, source.vocabulary, source.run).write(folder)
        bundle.write(prefix := bundle.prefix_for(folder, source.step), source.arrays)
        bundle.write_pointer(folder, [prefix])
