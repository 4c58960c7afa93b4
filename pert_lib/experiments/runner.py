"""Carries out a plan, and collects the scores that it has produced."""

from collections.abc import Callable, Mapping

from pert_lib import files
from pert_lib.checkpoints import bundle
from pert_lib.checkpoints.description import BEST_FOLDER
from pert_lib.cli import launch
from pert_lib.experiments.plan import Command, Plan
from pert_lib.experiments.tables import Column
from pert_lib.files import locks
from pert_lib.messages import UserError, log

# Runs a script with its flags, and logs to a file.
Launcher = Callable[[str, Mapping[str, object], str], None]


def execute(plan: Plan, keep_checkpoints: bool) -> None:
    """Runs what is not yet done. It stops at a failure; the same command goes on from there."""
    waiting = [command for command in plan.commands if not command.is_done]
    log.info(
        "%d of %d runs are already done.", len(plan.commands) - len(waiting), len(plan.commands)
    )
    for number, command in enumerate(waiting, 1):
        log.info(
            "[%d/%d] %s, logging to %s", number, len(waiting), command.script, command.log_file
        )
        complete(command, launch.run, keep_checkpoints)


def complete(command: Command, start: Launcher, keep_checkpoints: bool) -> None:
    refusal = f"Another job is running {command.folder}. Wait for it, then run this again."
    with locks.hold(files.join(command.folder, ".experiment"), refusal):
        if command.is_done:  # Runs are shared, so another job may have done it.
            return
        start(command.script, command.flags, command.log_file)
        if not command.is_done:
            raise UserError(
                f"{command.script} did not write {command.product}. See {command.log_file}."
            )
        if not keep_checkpoints and command.script != "run_pretraining":
            remove_checkpoints(command.folder)


def remove_checkpoints(output_dir: str) -> None:
    for folder in (output_dir, files.join(output_dir, BEST_FOLDER)):
        for step in bundle.steps_in(folder):
            bundle.remove(bundle.prefix_for(folder, step))


def scores(plan: Plan, system: str, column: Column) -> list[float] | str:
    """A cell's score under each seed, in percent, or else why there is none."""
    if column.benchmark not in plan.found:
        return "not run"
    if column.split in plan.found[column.benchmark].missing:
        return "no data"
    runs = plan.runs[system, column.benchmark]
    if not all(command.is_done for command in runs):
        return "not run"
    return [
        100 * launch.read_results(run.product)[f"{column.split}_{column.metric}"] for run in runs
    ]
