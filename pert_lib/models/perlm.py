"""PerLM's weights and loss. Shapes are as in `modeling.py`."""

from collections.abc import Mapping, Sequence

from keras import ops

import modeling
from modeling import Tensor
from pert_lib.models.objective import Batch, Objective


class PerLM(Objective):
    """The permuted language model (paper, section 3.3), with the variants of sections 6.3, 6.4.

    With a `mask_rate`, batches also hold masked tokens, and BERT's loss on them is added.
    """

    metric_names = (
        "perlm_loss",
        "perlm_accuracy",
        "perlm_moved_accuracy",
        "perlm_identity_baseline",
        "perlm_vocab_loss",
        "perlm_vocab_accuracy",
        "perlm_moved_chance",
        "masked_lm_loss",
        "masked_lm_accuracy",
    )
    progress_only = ("perlm_moved_chance",)

    def __init__(
        self,
        config: modeling.BertConfig,
        seed: int = 0,
        dtype: str = "float32",
        prediction_space: str = "local",
        full_prediction: bool = False,
        vocab_warmup_steps: int = 0,
        mask_rate: float = 0.0,
        position_loss_weight: float = 1.0,
    ) -> None:
        super().__init__(config, seed, dtype)
        self.prediction_space, self.full_prediction = prediction_space, full_prediction
        self.mask_rate, self.position_loss_weight = mask_rate, position_loss_weight
        self.switch_step = vocab_warmup_steps
        if prediction_space != "global":
            self.position_head = modeling.PerLMHead(config, **self.head_options)
        if prediction_space != "local" or vocab_warmup_steps or mask_rate:
            self.vocabulary_head = modeling.MaskedLMHead(config, **self.head_options)

    def losses_at(self, step: int) -> tuple[str, ...]:
        is_on = {
            "perlm_loss": self.prediction_space != "global",
            "perlm_vocab_loss": self.prediction_space != "local" or step < self.switch_step,
            "masked_lm_loss": self.mask_rate > 0,
        }
        return tuple(name for name in is_on if is_on[name])

    def scale_of(self, loss: str) -> float:
        return self.position_loss_weight if loss == "perlm_loss" else 1.0

    def targets(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Positions, labels and weights: each [B, K], or [B, N] under full prediction."""
        positions, labels = batch["perlm_positions"], batch["perlm_labels"]
        if not self.full_prediction:
            return positions, labels, batch["perlm_weights"]
        everywhere = ops.zeros_like(batch["input_ids"]) + ops.arange(batch["input_ids"].shape[1])
        is_slot = ops.equal(positions[:, :, None], everywhere[:, None, :])  # [B, K, N]
        shifts = ops.sum(ops.where(is_slot, (labels - positions)[:, :, None], 0), axis=1)
        return everywhere, everywhere + shifts, ops.cast(batch["input_mask"], "float32")

    def weights_of(self, batch: Batch) -> dict[str, Tensor]:
        positions, labels, weights = self.targets(batch)
        moved = weights * ops.cast(ops.not_equal(positions, labels), "float32")
        masked = batch.get("masked_lm_weights")
        return {
            name: moved if "moved" in name else masked if "masked" in name else weights
            for name in self.metric_names
        }

    def values_of(self, batch: Batch, seed: Tensor, losses: Sequence[str]) -> dict[str, Tensor]:
        positions, labels, _ = self.targets(batch)
        states = self.encoder.encode(batch, seed)[-1]  # [B, N, H]
        values: dict[str, Tensor] = {}
        if "perlm_loss" in losses:
            logits = self.position_head(states, positions, batch, seed=seed)  # [B, K, N]
            values |= self.loss_and_accuracy("perlm", logits, labels)
            values["perlm_moved_accuracy"] = values["perlm_accuracy"]
            values["perlm_identity_baseline"] = ops.cast(ops.equal(positions, labels), "float32")
            values["perlm_moved_chance"] = _chance(batch, positions)
        if "perlm_vocab_loss" in losses:
            logits = self._token_logits(states, positions)
            originals = modeling.gather_positions(batch["input_ids"][:, :, None], labels)[:, :, 0]
            values |= self.loss_and_accuracy("perlm_vocab", logits, originals)
        if "masked_lm_loss" in losses:
            logits = self._token_logits(states, batch["masked_lm_positions"])
            values |= self.loss_and_accuracy("masked_lm", logits, batch["masked_lm_ids"])
        return values

    def _token_logits(self, states: Tensor, positions: Tensor) -> Tensor:
        selected = modeling.gather_positions(states, positions)
        return self.vocabulary_head(selected, self.encoder.get_embedding_table())  # [B, K, V]

    def headline(self, metrics: Mapping[str, float]) -> list[str]:
        """Each accuracy stands beside what a rule that reads no text would score."""
        beside = {
            "perlm_moved_accuracy": ("chance", "perlm_moved_chance"),
            "perlm_accuracy": ("identity baseline", "perlm_identity_baseline"),
        }
        shown = [
            f"{name} {metrics[name]:.4f}"
            + (f" ({title} {metrics[rule]:.4f})" if rule in metrics else "")
            for name, (title, rule) in beside.items()
            if name in metrics
        ]
        return shown + [f"{x} {metrics[x]:.4f}" for x in ["masked_lm_accuracy"] if x in metrics]


def _chance(batch: Batch, positions: Tensor) -> Tensor:
    """The odds of a right answer when pointing at any token of the document at random."""
    visible, _ = modeling.visibility(batch)
    choices = ops.sum(ops.cast(visible, "float32"), -1, keepdims=True)  # [B, 1 or N, 1]
    if "document_ids" in batch:
        choices = modeling.gather_positions(choices, positions)
    return 1 / ops.maximum(choices[:, :, 0], 1.0)
