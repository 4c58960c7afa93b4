"""Carries out the fine-tuning runs of a comparison, in this process."""

import posixpath
from collections.abc import Mapping

import pert_lib
from pert_lib import files
from pert_lib.checkpoints import sources
from pert_lib.cli import launch
from pert_lib.experiments import passed_flags, plan, provenance, runner
from pert_lib.experiments.comparison.request import Request, Row
from pert_lib.experiments.plan import Command
from pert_lib.messages import UserError, log

_DEV_SHARE = 0.1
# By its first step, a script has read all the data and loaded the model.
_TRIAL = {"learning_rate": 0, "num_train_steps": 1}


class Runs:
    """A run is named after the contents of its inputs, so one that is done is never stale."""

    def __init__(self, request: Request) -> None:
        self._request, self._options = request, request.options
        self._contents = self._read_contents()
        paths = dict.fromkeys(row.checkpoint for row in request.rows)
        self._models = {path: _identify(path) for path in paths}
        folders = (posixpath.dirname(weights) for weights, _ in self._models.values())
        files.refuse_overwriting([self._options.best_model], [*paths, *folders])
        files.check_writable(self._options.output_dir)
        self._data_flags = self._split()
        self._warnings: set[str] = set()

    def _read_contents(self) -> list[str]:
        paths = filter(None, (self._options.train_file, self._options.eval_file))
        return [files.fingerprint(path, whole=True) for path in paths]

    def _split(self) -> dict[str, object]:
        """What the scripts set aside depends on neither the seed nor the model."""
        train_file, eval_file = self._options.train_file, self._options.eval_file
        if eval_file:
            return {"train_file": train_file, "eval_file": eval_file}
        share = passed_flags.resolved(self._request.rows[0].flags).get("eval_fraction", _DEV_SHARE)
        return {"train_file": train_file, "eval_fraction": share}

    def command(self, row: Row, seed: int) -> Command:
        return self._command(row, {"random_seed": seed}, f"seed{seed}")

    def _command(self, row: Row, changes: Mapping[str, object], stem: str) -> Command:
        weights, identity = self._models[row.checkpoint]
        fixed = {"init_checkpoint": weights, "do_train": True, "do_eval": True}
        return plan.command_for(
            self._request.script,
            {**row.flags, **self._data_flags, **fixed, **changes},
            files.join(self._options.output_dir, "runs", stem),
            [self._request.script, identity, self._contents, pert_lib.__version__],
        )

    def check(self, row: Row) -> Command:
        """One step, so that a fault of the last row does not wait for the runs of the others."""
        command = self._command(row, _TRIAL, "check")
        if not command.is_done:
            log.info("Checking %s with %s.", row.name, self._request.script)
            self._complete(row, command, keep_checkpoints=False)
        return command

    def fine_tune(self, row: Row, command: Command) -> None:
        for warning in self._complete(row, command, keep_checkpoints=True):
            if warning not in self._warnings:
                self._warnings.add(warning)
                log.warning("%s: %s", row.name, warning)

    def _complete(self, row: Row, command: Command, keep_checkpoints: bool) -> list[str]:
        warnings: list[str] = []

        def start(script: str, flags: Mapping[str, object], log_file: str) -> None:
            try:
                warnings.extend(launch.run_here_quietly(script, flags, log_file))
            except UserError as error:
                advice = " Flags for fine-tuning go in --finetuning_flags." * ("--" in str(error))
                raise UserError(f"Row {row.name}: {error}{advice} See {log_file}.") from None

        if self._read_contents() != self._contents:  # The run would be named after the old data.
            raise UserError("The data changed during the comparison. Run the same command again.")
        runner.complete(command, start, keep_checkpoints)
        return warnings


def _identify(path: str) -> tuple[str, str]:
    """The checkpoint itself, since a folder may get a newer one meanwhile, and its digest."""
    try:
        source = sources.open_source(path)
    except UserError as error:
        reason = str(error).removeprefix("`init_checkpoint`: ")
        raise UserError(f"--checkpoints: {reason}") from None
    return source.name, provenance.of_model(source)


def scores_of(command: Command) -> dict[str, float]:
    found = launch.read_results(command.product).items()
    return {name.removeprefix("eval_"): x for name, x in found if name.startswith("eval_")}
