"""Checks each row, fine-tunes it under every seed, and reports."""

import dataclasses
import datetime
import statistics
import time
from collections.abc import Mapping, Sequence

from pert_lib import files
from pert_lib.checkpoints import bundle, manifest, sources
from pert_lib.checkpoints.description import Description
from pert_lib.cli import launch
from pert_lib.experiments import runner
from pert_lib.experiments.comparison import plot, report, results
from pert_lib.experiments.comparison.request import ORIGIN_FILE, REPORTS, Request, Row
from pert_lib.experiments.comparison.results import Comparison, Metric, RowResult, Run
from pert_lib.experiments.comparison.runs import Runs, scores_of
from pert_lib.experiments.plan import Command
from pert_lib.messages import log


def run(request: Request) -> Comparison | None:
    options, runs = request.options, Runs(request)
    trials = [runs.check(row) for row in request.rows]
    rows, trial = request.rows, manifest.read(files.join(trials[0].folder, manifest.RUN_FILE))
    metric = results.choose_metric(options.metric, scores_of(trials[0]), trial.get("best_metric"))
    commands = {row.name: {seed: runs.command(row, seed) for seed in request.seeds} for row in rows}
    # Seed by seed, so that an interrupted comparison has the same seeds for every row.
    order = [(row, seed, commands[row.name][seed]) for seed in request.seeds for row in rows]
    if options.dry_run:
        for _, _, command in order:
            print("# Done: " * command.is_done + launch.as_text(command.script, command.flags))
        return None

    outputs = [files.join(options.output_dir, name) for name in REPORTS]
    for path in outputs:  # If a run fails, earlier results must not pass for this one's.
        files.remove(path)
    runner.remove_checkpoints(options.best_model)
    waiting, began = [x for x in order if not x[2].is_done], time.monotonic()
    if done := len(order) - len(waiting):
        log.info("%d of %d runs are already done.", done, len(order))
    for count, (row, seed, command) in enumerate(waiting):
        seconds = (time.monotonic() - began) / max(count, 1) * (len(waiting) - count)
        left = f", {datetime.timedelta(seconds=round(seconds))} left" * bool(count)
        place = f"[{done + count + 1}/{len(order)}{left}]"
        log.info("%s %s, seed %d: %s", place, row.name, seed, command.log_file)
        runs.fine_tune(row, command)
        if not options.keep_checkpoints:
            _keep_first_and_best(_finished(commands[row.name]), metric)

    found: list[RowResult] = []
    for row in rows:
        finished = _finished(commands[row.name])
        found.append(_result(row, finished, metric, found[:1], len(rows) - 1))
    best = max(found, key=lambda row: metric.sign * row.mean)
    _copy_model(best, options.best_model)
    comparison = Comparison(
        script=request.script,
        train_file=options.train_file,
        eval_file=options.eval_file,
        dev_examples=trial.get("dev_examples", 0),
        keeps_best=trial.get("keeps_best", False),
        metric=metric.name,
        lower_is_better=metric.sign < 0,
        seeds=list(request.seeds),
        best_row=best.name,
        best_model=best.model and options.best_model,
        rows=found,
    )
    files.write_json(outputs[0], dataclasses.asdict(comparison))
    files.write(outputs[1], report.markdown(comparison))
    files.write(outputs[2], plot.svg(comparison))
    log.info("Wrote %s.", ", ".join(outputs))
    print(report.for_terminal(comparison))
    return comparison


def _finished(commands: Mapping[int, Command]) -> list[Run]:
    return [Run(seed, x.folder, scores_of(x)) for seed, x in commands.items() if x.is_done]


def _best_kept(runs: Sequence[Run], metric: Metric) -> Run | None:
    kept = (run for run in runs if bundle.steps_in(run.folder))
    return max(kept, key=lambda run: metric.sign * run.results[metric.name], default=None)


def _keep_first_and_best(runs: Sequence[Run], metric: Metric) -> None:
    """The first stays too, so that a later command with fewer seeds still has a model."""
    best = _best_kept(runs, metric)
    for run in runs[1:]:
        if run is not best:
            runner.remove_checkpoints(run.folder)


def _result(
    row: Row, runs: Sequence[Run], metric: Metric, baseline: Sequence[RowResult], comparisons: int
) -> RowResult:
    scores, best = [run.results[metric.name] for run in runs], _best_kept(runs, metric)
    return RowResult(
        name=row.name,
        checkpoint=row.checkpoint,
        flags=row.flags,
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
    """Gives it a path that is known in advance, as a run's is not."""
    if row.model:
        source = sources.open_source(row.model)
        files.write(files.join(folder, ORIGIN_FILE), f"Row {row.name}, from {source.name}\n")
        if source.config:
            Description(source.config, source.vocabulary, source.run).write(folder)
        bundle.write(prefix := bundle.prefix_for(folder, source.step), source.arrays)
        bundle.write_pointer(folder, [prefix])
