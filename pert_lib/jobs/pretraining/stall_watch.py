"""Notices a PerLM run whose loss falls while it learns nothing."""

from pert_lib.messages import log
from pert_lib.settings import PretrainingSettings
from pert_lib.training.loop import Metrics


class StallWatch:
    """Warns, at each doubling of the steps, of a model that has settled on pointing at itself."""

    def __init__(self, settings: PretrainingSettings) -> None:
        warm_up = max(settings.num_warmup_steps, settings.vocab_warmup_steps)
        self._next_step = warm_up + max(warm_up // 2, 1000)
        self._chance = 1 / (settings.max_seq_length or 1)
        self._remedy = "Raise" if settings.vocab_warmup_steps else "Start again with"

    def __call__(self, step: int, metrics: Metrics) -> None:
        accuracy = metrics.get("perlm_moved_accuracy", 1.0)
        if step >= self._next_step and accuracy < max(2 * self._chance, 0.02):
            self._next_step = 2 * step
            log.warning(
                "perlm_moved_accuracy is %.1f%% at step %d, and chance is %.1f%%. The model points "
                "each token at itself, which lowers the loss but learns no word order. %s "
                "`vocab_warmup_steps`, or use an `init_checkpoint`.",
                100 * accuracy, step, 100 * self._chance, self._remedy,
            )  # fmt: skip
