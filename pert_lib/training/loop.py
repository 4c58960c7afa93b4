"""The host's side of training: checkpoints, evaluation and stopping."""

import contextlib
import math
import signal
import time
from collections.abc import Callable, Iterator

from pert_lib import signals, terminal
from pert_lib.checkpoints import bundle
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.messages import UserError, counted, log
from pert_lib.settings.common import TrainingSettings
from pert_lib.training import best
from pert_lib.training.reporting import Metrics, StepReporter, headline
from pert_lib.training.run_folder.folder import RunFolder
from pert_lib.training.update import Trainer

# Python handles no signal while the devices run a call's steps, and a pre-emption gives only 30
# seconds' notice, so each call is kept about this short.
_SECONDS_PER_CALL = 4
_SECONDS_PER_CALL_ON_ONE_DEVICE = 1  # A call costs less there, so Ctrl-C can be answered sooner.
# Unless `save_checkpoints_steps` is given, also save this often: on a CPU, the default number of
# steps between checkpoints can take hours.
_SECONDS_PER_SAVE = 900


class Loop:
    def __init__(
        self,
        trainer: Trainer,
        folder: RunFolder,
        settings: TrainingSettings,
        evaluate: Callable[[], Metrics] | None = None,
        best_metric: str | None = None,
        on_report: Callable[[int, Metrics], None] | None = None,
        patience: int = 0,
        describe_best: Callable[[], Manifest] = Manifest,
        evaluates_start: bool = False,
        keeps_optimizer: bool = True,
    ) -> None:
        """Training stops after `patience` evaluations with no better `best_metric` (0: never).

        `describe_best` gives the manifest's entries that depend on the current weights. With
        `evaluates_start`, the weights before the first step may be the best too. Unless it
        `keeps_optimizer`, the last checkpoint has only the weights.
        """
        self.patience, self.describe_best = patience, describe_best
        self.evaluates_start, self.keeps_optimizer = evaluates_start, keeps_optimizer
        self.trainer, self.folder, self.settings = trainer, folder, settings
        self.evaluate, self.best_metric, self.on_report = evaluate, best_metric, on_report

    def run(self) -> None:
        trainer = self.trainer
        if latest := self.folder.latest:
            trainer.restore(latest.arrays)
            if trainer.steps_ahead > 0 and not any(map(bundle.is_slot, latest.arrays)):
                log.warning("The checkpoint has no Adam moments, so they start from zero.")
        del latest  # Otherwise its arrays would stay in memory for the whole run.
        self.folder.release_weights()
        step, last_step = trainer.step, trainer.last_step
        if trainer.devices.all_gather(step).std():
            raise UserError(
                f"The workers see different checkpoints. {self.folder.path} must be shared."
            )
        if step >= last_step:
            log.warning(
                "%s has finished: it is at step %d of %d. A new run needs another `output_dir`.",
                self.folder.path, step, last_step,
            )  # fmt: skip
        elif step:
            log.info("Resuming %s at step %d of %d.", self.folder.path, step, last_step)
        elif not trainer.schedule.is_idle:
            is_limit = trainer.steps_ahead < last_step
            log.info("Training for %s%s.", "up to " * is_limit, counted(last_step, "step(s)"))
        self._evaluate_if_due(step)
        with terminal.Progress("Training", last_step, "steps", step) as bar:
            self._train(step, StepReporter(trainer, bar, self.folder.journal, self.on_report))

    def _train(self, step: int, reporter: StepReporter) -> None:
        trainer, last_step, pace = self.trainer, self.trainer.last_step, 1
        is_alone = trainer.devices.replicas == 1
        seconds_per_call = _SECONDS_PER_CALL_ON_ONE_DEVICE if is_alone else _SECONDS_PER_CALL
        is_timed = not self.settings.is_given("save_checkpoints_steps")
        while step < last_step and not self._has_stalled(step):
            until_save = _SECONDS_PER_SAVE if is_timed else math.inf
            with _deferred_signals() as received:
                while True:
                    count = min(pace, self._next_pause(step) - step)
                    seconds, stop = self._advance(count, reporter, received)
                    step, until_save = step + count, until_save - seconds
                    if trainer.last_step < last_step:
                        last_step = trainer.last_step
                        log.info("The training loss is low, so the run ends at step %d.", last_step)
                    fitting = int(count * seconds_per_call / seconds)
                    pace = max(1, min(fitting, 8 * pace, self.settings.iterations_per_loop))
                    is_due = until_save <= 0 or any(step % n == 0 for n in self._intervals())
                    if stop or step == last_step or is_due:
                        break
                if stop or step == last_step or self._is_evaluated_at(step):
                    reporter.report()
                with_slots = self.keeps_optimizer or step < last_step
                self.folder.saver.save(trainer.snapshot(with_slots))
                # Wait for all workers: one that exited now could crash the chief while it saves.
                if stop:
                    trainer.devices.all_gather(0)
            # Also stop for a signal that arrived during the save. In a cluster, the other workers
            # have not been told of that signal.
            if stop := stop or max(received, default=0):
                log.warning("Stopped at step %d, and saved. The same command resumes.", step)
                raise SystemExit(128 + stop)
            self._evaluate_if_due(step)

    def _intervals(self) -> list[int]:
        """Returns the intervals, in steps, at which a checkpoint is saved.

        The evaluation interval is one of them, so that interrupting an evaluation loses no
        training.
        """
        settings = self.settings
        wanted = (
            settings.save_checkpoints_steps,
            settings.keep_checkpoint_every_steps,
            settings.eval_every_steps,
        )
        return list(filter(None, wanted))

    def _next_pause(self, step: int) -> int:
        pauses = [step - step % interval + interval for interval in self._intervals()]
        pauses += [step + self.trainer.steps_ahead, self.trainer.objective.switch_step]
        return min(pause for pause in pauses if pause > step)

    def _advance(
        self, count: int, reporter: StepReporter, received: list[int]
    ) -> tuple[float, int]:
        """Trains `count` steps. Returns the seconds taken and the signal received, or 0.

        Each is the maximum over the workers, so that all workers make the same decisions.
        """
        began = time.monotonic()
        totals = self.trainer.train(count)
        seconds = time.monotonic() - began
        if totals.failures:
            step = self.trainer.step
            raise UserError(
                f"The loss or its gradient is not finite between steps {step - count} and {step}. "
                f"{self.folder.saver.remedy(step - count)}"
            )
        if not self.trainer.schedule.is_idle:
            reporter.add(totals, count, seconds)
        seconds, stop = self.trainer.devices.all_gather(seconds, max(received, default=0)).max(0)
        return seconds, int(stop)

    def _is_evaluated_at(self, step: int) -> bool:
        every, is_last = self.settings.eval_every_steps, step == self.trainer.last_step
        if not step:
            return self.evaluates_start and bool(self.best_metric)
        if every:
            return step % every == 0 or is_last
        return bool(self.best_metric) and (
            step % self.settings.save_checkpoints_steps == 0 or is_last
        )

    def _evaluate_if_due(self, step: int) -> None:
        history = self.folder.journal.history
        is_done = self.trainer.devices.all_gather(
            any(e["global_step"] == step for e in history)
        ).all()
        if not self.evaluate or is_done or not self._is_evaluated_at(step):
            return
        metrics = self.evaluate()
        log.debug("Step %d, evaluation: %s", step, headline(self.trainer.objective, metrics))
        name = self.best_metric
        is_best = bool(name and not best.evaluations_since_best([*history, metrics], name))
        # All workers must agree, since `describe_best` may run the model on all their devices.
        if name and self.trainer.devices.all_gather(is_best).any():
            entries = self.describe_best()
            self.folder.saver.save_best(self.trainer.snapshot(with_slots=False), entries)
        self.folder.journal.record_evaluation(step, metrics)

    def _has_stalled(self, step: int) -> bool:
        if not (self.patience and self.best_metric):
            return False
        waited = best.evaluations_since_best(self.folder.journal.history, self.best_metric)
        # All workers stop if any would. Their scores may differ in the last bits, and a worker that
        # went on alone would hang.
        if not self.trainer.devices.all_gather(waited >= self.patience).any():
            return False
        log.info(
            "Stopping early at step %d: %s has not improved in %d evaluations.",
            step, self.best_metric, self.patience,
        )  # fmt: skip
        return True


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects SIGTERM and Ctrl-C in a list, instead of stopping."""
    received: list[int] = []
    with signals.handled_by(received.append, signal.SIGTERM, signal.SIGINT):
        yield received
