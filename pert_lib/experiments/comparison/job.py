"""Checks each row, chooses its recipe, fine-tunes it under every seed, and reports."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence

from pert_lib import fields, files
from pert_lib.checkpoints import bundle, manifest, model_config, sources
from pert_lib.checkpoints.description import CONFIG_FILE, Description
from pert_lib.cli import launch
from pert_lib.experiments import passed_flags, runner
from pert_lib.experiments.comparison import plot, recipe, report, results
from pert_lib.experiments.comparison.request import ORIGIN_FILE, REPORTS, Request, Row
from pert_lib.experiments.comparison.results import Comparison, Metric, RowResult, Run
from pert_lib.experiments.comparison.runs import Runs, scores_of
from pert_lib.experiments.plan import Command
from pert_lib.messages import log


def run(request: Request) -> None:
    options, runs = request.options, Runs(request)
    trials = [runs.check(row) for row in request.rows]
    metric = results.choose_metric(options.metric, scores_of(trials[0]))
    rows = list(map(_with_recipe, request.rows, trials))
    commands = {row.name: {seed: runs.command(row, seed) for seed in request.seeds} for row in rows}
    # Seed by seed, so that an interrupted comparison has the same seeds for every row.
    order = [(row, seed, commands[row.name][seed]) for seed in request.seeds for row in rows]
    if options.dry_run:
        for _, _, command in order:
            print("# Done: " * command.is_done + launch.as_text(command.script, command.flags))
        return

    outputs = [files.join(options.output_dir, name) for name in REPORTS]
    for path in outputs:  # If a run fails, earlier results must not pass for this one's.
        files.remove(path)
    runner.remove_checkpoints(options.best_model)
    if done := sum(command.is_done for _, _, command in order):
        log.info("%d of %d runs are already done.", done, len(order))
    for number, (row, seed, command) in enumerate(order, 1):
        if not command.is_done:
            log.info(
                "[%d/%d] %s, seed %d: %s", number, len(order), row.name, seed, command.log_file
            )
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


def _with_recipe(row: Row, trial: Command) -> Row:
    """Models of one shape get one recipe, since it follows from nothing else but the data."""
    config = model_config.read(files.join(trial.folder, CONFIG_FILE))
    schedule = manifest.read(files.join(trial.folder, manifest.RUN_FILE))["schedule"]
    is_sparse = trial.script in ("run_ner", "run_wor") or "micro_f1" in scores_of(trial)
    epoch_steps = schedule["num_train_steps"]
    if chosen := recipe.choose(config, is_sparse, epoch_steps, passed_flags.resolved(row.flags)):
        log.info(
            "Chose %s for %s, with its width of %d and its epoch of %d steps.",
            " ".join(fields.as_arguments(chosen)), row.name, config.hidden_size, epoch_steps,
        )  # fmt: skip
    return dataclasses.replace(row, flags={**chosen, **row.flags})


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
