"""Reports training's progress: on the terminal's bar, in the log and to TensorBoard."""

from collections.abc import Callable, Mapping

from objectives import Objective
from pert_lib import terminal
from pert_lib.messages import log
from pert_lib.training.run_folder.journal import Journal
from pert_lib.training.update import Totals, Trainer

Metrics = Mapping[str, float]
_SECONDS_PER_REPORT = 10
_HEADLINE_METRICS = (
    "accuracy",
    "f1",
    "mcc",
    "micro_f1",
    "macro_f1",
    "pearson",
    "mae",
    "average_precision",
)


class StepReporter:
    """Accumulates the steps' metrics and timings, for the bar and for a full line in the log."""

    def __init__(
        self,
        trainer: Trainer,
        bar: terminal.Progress,
        journal: Journal,
        on_report: Callable[[int, Metrics], None] | None,
    ) -> None:
        self._trainer, self._bar, self._journal, self._on_report = trainer, bar, journal, on_report
        self._totals, self._steps, self._seconds = Totals(), 0, 0.0
        self._losses: tuple[str, ...] = ()

    def add(self, totals: Totals, steps: int, seconds: float) -> None:
        trainer = self._trainer
        losses = trainer.objective.losses_at(trainer.step - 1)
        self._totals.sums = self._totals.sums + totals.sums
        # Do not time the first call with a new set of losses, which is mostly compilation.
        if losses == self._losses:
            self._totals.tokens += totals.tokens
            self._steps += steps
            self._seconds += seconds
        self._losses = losses
        self._bar.total, self._bar.notes = trainer.last_step, self._notes()
        self._bar.update(steps)
        if self._seconds >= _SECONDS_PER_REPORT or trainer.step == trainer.objective.switch_step:
            self.report()

    def _notes(self) -> list[str]:
        objective = self._trainer.objective
        metrics = objective.means(self._totals.sums, self._losses)
        return [f"loss {metrics['loss']:.3f}", *objective.brief(metrics), *_as_text(self._speed())]

    def _speed(self) -> dict[str, float]:
        if not self._steps:
            return {}
        trainer, speed = self._trainer, {}
        speed["tokens_per_second"] = self._totals.tokens / self._seconds
        if peak := trainer.devices.peak_flops:
            flops = trainer.flops_per_step * self._steps / self._seconds
            speed["utilisation"] = flops / (peak * trainer.devices.replicas)
        return speed

    def report(self) -> None:
        if isinstance(self._totals.sums, float):
            return
        trainer = self._trainer
        step, rate, speed = trainer.step, trainer.learning_rate, self._speed()
        metrics = trainer.objective.means(self._totals.sums, self._losses)
        extras = {"learning_rate": rate, **speed}
        parts = [headline(trainer.objective, metrics), f"learning rate {rate:.2e}"]
        line = ", ".join([*parts, *_as_text(speed)])
        log.debug("Step %d/%d: %s", step, trainer.last_step, line, extra={"is_progress": True})
        self._journal.summarize("train", step, metrics | extras)
        if self._on_report:
            self._on_report(step, metrics)
        self._totals, self._steps, self._seconds = Totals(), 0, 0.0


def _as_text(speed: Metrics) -> list[str]:
    forms = {"tokens_per_second": "{:,.0f} tokens/s", "utilisation": "{:.1%} utilisation"}
    return [forms[name].format(value) for name, value in speed.items()]


def headline(objective: Objective, metrics: Metrics) -> str:
    names = [f"eval_{name}" for name in _HEADLINE_METRICS if f"eval_{name}" in metrics]
    loss = [f"loss {metrics['loss']:.4f}"] if "loss" in metrics else []
    scores = (f"{name} {metrics[name]:.4f}" for name in names)
    return ", ".join([*loss, *objective.headline(metrics), *scores])
