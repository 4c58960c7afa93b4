"""Notices a PerLM run whose loss falls while it learns nothing."""

from pert_lib.messages import log
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.training.loop import Metrics


class StallWatch:
    """Warns if the model predicts that no token has moved, and again each time the step doubles."""

    def __init__(self, settings: PretrainingSettings) -> None:
        warm_up = max(settings.num_warmup_steps, settings.vocab_warmup_steps)
        self._next_step = warm_up + max(warm_up // 2, 1000)
        self._chance = 1 / (settings.max_seq_length or 1)
        self._remedy = _remedy(settings)
        self._latest, self._has_warned = 1.0, False

    def __call__(self, step: int, metrics: Metrics) -> None:
        self._latest = metrics.get("perlm_moved_accuracy", 1.0)
        # Short or packed documents offer fewer positions to point at than the row has.
        self._chance = metrics.get("perlm_moved_chance", self._chance)
        if step >= self._next_step and self._is_at_chance:
            self._next_step, self._has_warned = 2 * step, True
            log.warning(
                "perlm_moved_accuracy is %.1f%% at step %d, and chance is %.1f%%. The model points "
                "each token at itself, which lowers the loss but learns no word order. %s",
                100 * self._latest, step, 100 * self._chance, self._remedy,
            )  # fmt: skip

    def conclude(self) -> None:
        """Warns of a run that ends at chance, but was too short to get a stall warning."""
        if self._is_at_chance and not self._has_warned:
            log.warning(
                "The model finds moved tokens about as often as chance would. It has learned no "
                "word order yet: that takes more `num_train_steps`."
            )

    @property
    def _is_at_chance(self) -> bool:
        return self._latest < 2 * self._chance


def _remedy(settings: PretrainingSettings) -> str:
    if settings.init_checkpoint:
        return "Give it more text, or a smaller `max_seq_length`."
    if settings.local_attention_init and settings.cooccurrence_init:
        return "Start again with a lower `learning_rate`, or use an `init_checkpoint`."
    return (
        "Start again with `local_attention_init` and `cooccurrence_init`, or with more "
        "`vocab_warmup_steps`, or use an `init_checkpoint`."
    )
