"""What is minimised: the interface that the trainer needs, and the pre-training objectives.

Shapes are as in `modeling.py`, and like it this file uses only `keras.ops`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

import modeling
from modeling import Tensor
from pert_lib.training.flags import PretrainingFlags

Batch = Mapping[str, Tensor]


class Objective(keras.Layer):
    """An encoder with its heads.

    Every metric is a weighted mean, and the loss is the sum of some of them. Values and weights
    are kept apart so that the mean can be taken over all replicas and all parts of a batch.
    """

    metric_names: Sequence[str] = ()
    switch_step = 0  # The step at which `losses_at` changes its answer.

    def __init__(self, config: modeling.BertConfig, seed: int, dtype: str) -> None:
        super().__init__(dtype=dtype, autocast=False)
        self.head_options: dict[str, Any] = {"seed": seed, "dtype": dtype}
        self.encoder = modeling.BertModel(config, seed, dtype=dtype)
        self.built = True

    def losses_at(self, step: int) -> tuple[str, ...]:
        """The metrics whose sum is the loss of `step`."""
        raise NotImplementedError

    def weights_of(self, batch: Batch) -> dict[str, Tensor]:
        """The weights of every metric, found without running the model."""
        raise NotImplementedError

    def values_of(self, batch: Batch, seed: Tensor, losses: Sequence[str]) -> dict[str, Tensor]:
        """The values of the metrics that go with `losses`. A `seed` turns dropout on."""
        raise NotImplementedError

    def measure(self, batch: Batch, seed: Tensor, losses: Sequence[str]) -> Tensor:
        """Returns [metrics, 2]: weighted sums and total weights, or zeros for one not computed."""
        weights, values = self.weights_of(batch), self.values_of(batch, seed, losses)
        return ops.stack(
            [
                ops.stack([ops.sum(values[name] * weights[name]), ops.sum(weights[name])])
                if name in values
                else ops.zeros(2)
                for name in self.metric_names
            ]
        )

    def means(self, sums: Any, losses: Sequence[str]) -> dict[str, float]:
        """Turns the total of several results of `measure` into metrics."""
        pairs = zip(self.metric_names, sums, strict=True)
        means = {name: float(total / weight) for name, (total, weight) in pairs if weight}
        return {"loss": sum(means.get(name, 0.0) for name in losses), **means}


def loss_and_accuracy(prefix: str, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    hits = ops.cast(ops.equal(ops.argmax(logits, axis=-1), labels), "float32")
    return {f"{prefix}_loss": modeling.cross_entropy(logits, labels), f"{prefix}_accuracy": hits}


class PerLM(Objective):
    """The permuted language model (paper, section 3.3), with the variants of sections 6.3, 6.4."""

    metric_names = (
        "perlm_loss",
        "perlm_accuracy",
        "perlm_moved_accuracy",
        "perlm_identity_baseline",
        "perlm_vocab_loss",
        "perlm_vocab_accuracy",
    )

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
        return {**dict.fromkeys(self.metric_names, weights), "perlm_moved_accuracy": moved}

    def values_of(self, batch: Batch, seed: Tensor, losses: Sequence[str]) -> dict[str, Tensor]:
        positions, labels, _ = self.targets(batch)
        states = self.encoder.encode(batch, seed)[-1]  # [B, N, H]
        values: dict[str, Tensor] = {}
        if "perlm_loss" in losses:
            logits = self.position_head(states, positions, batch, seed=seed)  # [B, K, N]
            values |= loss_and_accuracy("perlm", logits, labels)
            values["perlm_moved_accuracy"] = values["perlm_accuracy"]
            values["perlm_identity_baseline"] = ops.cast(ops.equal(positions, labels), "float32")
        if "perlm_vocab_loss" in losses:
            selected = modeling.gather_positions(states, positions)
            logits = self.vocabulary_head(selected, self.encoder.get_embedding_table())
            originals = modeling.gather_positions(batch["input_ids"][:, :, None], labels)[:, :, 0]
            values |= loss_and_accuracy("perlm_vocab", logits, originals)
        return values


class MaskedLM(Objective):
    """BERT's masked language model, with or without next sentence prediction."""

    metric_names = (
        "masked_lm_loss",
        "masked_lm_accuracy",
        "next_sentence_loss",
        "next_sentence_accuracy",
    )

    def __init__(
        self,
        config: modeling.BertConfig,
        seed: int = 0,
        dtype: str = "float32",
        next_sentence: bool = True,
    ) -> None:
        super().__init__(config, seed, dtype)
        self.next_sentence = next_sentence
        self.vocabulary_head = modeling.MaskedLMHead(config, **self.head_options)
        if next_sentence:
            scope = modeling.LinearHead.NEXT_SENTENCE
            self.sentence_head = modeling.LinearHead(config, scope, 2, **self.head_options)

    def losses_at(self, step: int) -> tuple[str, ...]:
        return ("masked_lm_loss", "next_sentence_loss")[: 1 + self.next_sentence]

    def weights_of(self, batch: Batch) -> dict[str, Tensor]:
        rows = ops.cast(batch["input_mask"][:, 0], "float32")
        return {
            name: batch["masked_lm_weights"] if name.startswith("masked") else rows
            for name in self.metric_names
        }

    def values_of(self, batch: Batch, seed: Tensor, losses: Sequence[str]) -> dict[str, Tensor]:
        positions = ops.pad(batch["masked_lm_positions"], [[0, 0], [1, 0]])  # [CLS] comes first.
        only = modeling.flat_positions(positions, batch["input_ids"].shape[1])
        states = self.encoder.encode(batch, seed, only)[-1]  # [B, 1 + K, H]
        logits = self.vocabulary_head(states[:, 1:], self.encoder.get_embedding_table())
        values = loss_and_accuracy("masked_lm", logits, batch["masked_lm_ids"])
        if self.next_sentence:
            logits = self.sentence_head(self.encoder.pool(states[:, 0]))
            values |= loss_and_accuracy(
                "next_sentence", logits, batch["next_sentence_labels"][:, 0]
            )
        return values


def for_pretraining(flags: PretrainingFlags, config: modeling.BertConfig, dtype: str) -> Objective:
    if flags.objective != "perlm":
        return MaskedLM(config, flags.random_seed, dtype, flags.objective == "mlm")
    variant = flags.prediction_space, flags.full_prediction, flags.vocab_warmup_steps
    return PerLM(config, flags.random_seed, dtype, *variant)
