"""Does an experiment's unfinished runs, so that repeating a command resumes the experiment."""

import datetime
import gc
import time
from collections.abc import Callable, Sequence

from pert_lib import faults, files
from pert_lib.checkpoints import bundle
from pert_lib.checkpoints.description import BEST_FOLDER, TEACHER_FOLDER
from pert_lib.experiments import own_process, run_log
from pert_lib.experiments.run import Run
from pert_lib.files import locks
from pert_lib.jobs import dispatch
from pert_lib.messages import UserError, log


class RunFailed(UserError):
    """A job refused its settings or its data, or the machine failed it."""


def complete(
    runs: Sequence[Run],
    on_done: Callable[[Run], None],
    in_own_processes: bool = False,
    shows_warnings: bool = True,
) -> None:
    """Stops at the first failure. `on_done` is called after each run, to show and tidy it."""
    waiting = [run for run in runs if not run.is_done]
    if done := len(runs) - len(waiting):
        log.info("%d of %d runs are already done.", done, len(runs))
    began, warned = time.monotonic(), set[str]()
    for count, run in enumerate(waiting):
        place = f"{done + count + 1}/{len(runs)}"
        if count and _are_alike(waiting):
            seconds = (time.monotonic() - began) / count * (len(waiting) - count)
            place += f", {datetime.timedelta(seconds=round(seconds))} left"
        log.info("[%s] %s: %s", place, run.title, run.log_file)

        refusal = f"Another job is running {run.folder}. Wait for it, then run this again."
        with locks.hold(files.join(run.folder, ".experiment"), refusal):
            if not run.is_done:  # Runs are shared, so another job may have done it meanwhile.
                _do(run, in_own_processes, warned if shows_warnings else None)
                on_done(run)


def print_commands(runs: Sequence[Run]) -> None:
    for run in runs:
        print("# Done: " * run.is_done + run.command)


def remove_checkpoints(output_dir: str) -> None:
    runs = (output_dir, files.join(output_dir, TEACHER_FOLDER))
    for folder in (*runs, *(files.join(run, BEST_FOLDER) for run in runs)):
        for step in bundle.steps_in(folder):
            bundle.remove(bundle.prefix_for(folder, step))


def _are_alike(runs: Sequence[Run]) -> bool:
    """Whether the runs share a job and data, so that one's duration predicts the others'."""
    return len({(type(run.settings), *run.fingerprints) for run in runs}) == 1


def _do(run: Run, in_own_process: bool, warned: set[str] | None) -> None:
    for path, fingerprint in run.fingerprints.items():
        # The run's folder was named after the file's earlier contents.
        if files.fingerprint(path, whole=True) != fingerprint:
            raise UserError(f"{path} changed during the experiment. Run the same command again.")

    script = run.settings.SCRIPT
    with run_log.to_file(run.log_file, run.title, warned):
        print(f"$ {run.command}")
        try:
            if in_own_process:
                own_process.call(dispatch.run, run.settings)
            else:
                dispatch.run(run.settings)
        except Exception as error:
            if (reason := faults.explain(error)) is None:
                raise
            log.error("%s", reason)
            raise RunFailed(
                f"Row {run.row}: {script} failed: {reason} See {run.log_file}."
            ) from None
    # A traced model has many reference cycles, and `process.collect_seldom` makes automatic
    # collection rare.
    gc.collect()
    if not run.is_done:
        raise RunFailed(f"Row {run.row}: {script} wrote no results. See {run.log_file}.")
