"""Carries out a plan, and collects the scores that it has produced."""

from pert_lib import files
from pert_lib.checkpoints import bundle
from pert_lib.cli import launch
from pert_lib.experiments.plan import Command, Plan
from pert_lib.experiments.tables import Column
from pert_lib.files import locks
from pert_lib.messages import UserError, log


def execute(plan: Plan, keep_checkpoints: bool) -> None:
    """Runs what is not yet done. It stops at a failure; the same command goes on from there."""
    waiting = [command for command in plan.commands if not command.is_done]
    log.info(
        "%d of %d runs are already done.", len(plan.commands) - len(waiting), len(plan.commands)
    )
    for number, command in enumerate(waiting, 1):
        log_file = files.join(command.folder, "log.txt")
        log.info("[%d/%d] %s, logging to %s", number, len(waiting), command.script, log_file)
        refusal = f"Another job is running {command.folder}. Wait for it, then run this again."
        with locks.hold(files.join(command.folder, ".experiment"), refusal):
            if not command.is_done:  # The tables share runs, so another job may have done it.
                _run(command, log_file, keep_checkpoints)


def _run(command: Command, log_file: str, keep_checkpoints: bool) -> None:
    launch.run(command.script, command.flags, log_file)
    if not command.is_done:
        raise UserError(f"{command.script} did not write {command.product}. See {log_file}.")
    if not keep_checkpoints and command.script != "run_pretraining":
        for step in bundle.steps_in(command.folder):
            bundle.remove(bundle.prefix_for(command.folder, step))


def scores(plan: Plan, system: str, column: Column) -> list[float] | str:
    """A cell's score under each seed, in percent, or else why there is none."""
    if column.split in plan.found[column.benchmark].missing:
        return "no data"
    runs = plan.runs[system, column.benchmark]
    if not all(command.is_done for command in runs):
        return "not run"
    return [
        100 * launch.read_results(run.product)[f"{column.split}_{column.metric}"] for run in runs
    ]
