"""PerLM's weights and loss. Shapes are as in `modeling.py`."""

from collections.abc import Mapping, Sequence

from keras import ops

import modeling
from modeling import Tensor
from pert_lib.models.objective import Batch, Objective, loss_and_accuracy


class PerLM(Objective):
    """The permuted language model (paper, section 3.3), with the variants of sections 6.3, 6.4."""

    metric_names = (
        "perlm_loss",
        "perlm_accuracy",
        "perlm_moved_accuracy",
        "perlm_identity_baseline",
        "perlm_vocab_loss",
        "perlm_vocab_accuracy",
        "perlm_moved_chance",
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
    ) -> None:
        super().__init__(config, seed, dtype)
        self.prediction_space, self.full_prediction = prediction_space, full_prediction
        self.switch_step = vocab_warmup_steps
        if prediction_space != "global":
            self.position_head = modeling.PerLMHead(config, **self.head_options)
        if prediction_space != "local" or vocab_warmup_steps:
            self.vocabulary_head = modeling.MaskedLMHead(config, **self.head_options)

    def losses_at(self, step: int) -> tuple[str, ...]:
        if self.prediction_space == "global":
            return ("perlm_vocab_loss",)
        if self.prediction_space == "both" or step < self.switch_step:
            return ("perlm_loss", "perlm_vocab_loss")
        return ("perlm_loss",)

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
        return {name: moved if "moved" in name else weights for name in self.metric_names}

    def values_of(self, batch: Batch, seed: Tensor, losses: Sequence[str]) -> dict[str, Tensor]:
        positions, labels, _ = self.targets(batch)
        states = self.encoder.encode(batch, seed)[-1]  # [B, N, H]
        values: dict[str, Tensor] = {}
        if "perlm_loss" in losses:
            logits = self.position_head(states, positions, batch, seed=seed)  # [B, K, N]
            values |= loss_and_accuracy("perlm", logits, labels)
            values["perlm_moved_accuracy"] = values["perlm_accuracy"]
            values["perlm_identity_baseline"] = ops.cast(ops.equal(positions, labels), "float32")
            values["perlm_moved_chance"] = _chance(batch, positions)
        if "perlm_vocab_loss" in losses:
            selected = modeling.gather_positions(states, positions)
            logits = self.vocabulary_head(selected, self.encoder.get_embedding_table())
            originals = modeling.gather_positions(batch["input_ids"][:, :, None], labels)[:, :, 0]
            values |= loss_and_accuracy("perlm_vocab", logits, originals)
        return values

    def headline(self, metrics: Mapping[str, float]) -> list[str]:
        """Each accuracy stands beside what a rule that reads no text would score."""
        beside = {
            "perlm_moved_accuracy": ("chance", "perlm_moved_chance"),
            "perlm_accuracy": ("identity baseline", "perlm_identity_baseline"),
        }
        return [
            f"{name} {metrics[name]:.4f}"
            + (f" ({title} {metrics[rule]:.4f})" if rule in metrics else "")
            for name, (title, rule) in beside.items()
            if name in metrics
        ]


def _chance(batch: Batch, positions: Tensor) -> Tensor:
    """The odds of a right answer when pointing at any token of the document at random."""
    visible, _ = modeling.visibility(batch)
    choices = ops.sum(ops.cast(visible, "float32"), -1, keepdims=True)  # [B, 1 or N, 1]
    if "document_ids" in batch:
        choices = modeling.gather_positions(choices, positions)
    return 1 / ops.maximum(choices[:, :, 0], 1.0)
