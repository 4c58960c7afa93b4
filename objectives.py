"""The losses: PerLM, from section 3.3 of the paper, and BERT's masked language model.

PerLM reads a text that permutation.py has shuffled. For each selected position, it scores every
position of the row, and its loss is the cross-entropy of the one where the original token now
stands. modeling.py has the encoder and the heads.

Like modeling.py, this file uses only `keras.ops`, so it runs on TensorFlow and on JAX.
Shapes: B rows, N positions, K prediction slots per row, H hidden size, V vocabulary size.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import keras
from keras import ops

import modeling
from modeling import Tensor
from pert_config import LinearScope

Batch = Mapping[str, Tensor]


class Objective(keras.Layer):
    """An encoder with its heads: what the trainer needs of any model, in fine-tuning too.

    Every metric is a weighted mean, and the loss is a sum of some of the metrics. Values and
    weights are kept apart, so that a mean can be taken over all devices and all parts of a batch.
    """

    metric_names: Sequence[str] = ()
    progress_only: Sequence[str] = ()  # Metrics that are shown in training, but are not results.
    switch_step = 0  # The step from which `losses_at` returns the final set of losses.

    def __init__(self, config: modeling.BertConfig, seed: int, dtype: str) -> None:
        super().__init__(dtype=dtype, autocast=False)
        self.head_options: dict[str, Any] = {"seed": seed, "dtype": dtype}
        self.encoder = modeling.BertModel(config, seed, dtype=dtype)
        self.built = True

    def losses_at(self, step: int) -> tuple[str, ...]:
        """The names of the metrics whose sum is the loss of `step`."""
        raise NotImplementedError

    def metric_values(self, batch: Batch, seed: Tensor, losses: Sequence[str]) -> dict[str, Tensor]:
        """Runs the model, and returns the unreduced values of the metrics that go with `losses`.

        Passing a `seed` turns dropout on.
        """
        raise NotImplementedError

    def metric_weights(self, batch: Batch) -> dict[str, Tensor]:
        """The weight of each element of `metric_values` in its mean. The model is not run."""
        raise NotImplementedError

    def scale_of(self, loss: str) -> float:
        """The coefficient of `loss` in the total loss."""
        return 1.0

    def unit_of(self, weight: str) -> float:
        """The factor by which the variable named `weight` is multiplied when it is saved."""
        return 1.0

    def brief(self, metrics: Mapping[str, float]) -> list[str]:
        """The score to watch in training, short enough for a progress bar."""
        return []

    def headline(self, metrics: Mapping[str, float]) -> list[str]:
        """The metrics to report after the loss, already formatted."""
        return []

    def loss_and_accuracy(self, prefix: str, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """The cross-entropy of each label, and whether it has the highest logit."""
        losses, predictions = self.encoder.kernels.loss_and_prediction(logits, labels)
        is_right = ops.cast(ops.equal(predictions, labels), "float32")
        return {f"{prefix}_loss": losses, f"{prefix}_accuracy": is_right}

    def build_head(self, layer: keras.Layer, scope: str, input_rank: int) -> None:
        """Names and seeds the weights of a plain Keras layer, so that one seed gives one run."""
        config = self.encoder.config
        layer.name = scope.replace("/", ".")
        layer.build((None,) * (input_rank - 1) + (config.hidden_size,))
        for name, weight in modeling.named_variables(layer).items():
            if weight.ndim == 2:
                seed = modeling.weight_seed(self.head_options["seed"], name)
                deviation = config.initializer_range
                weight.assign(keras.random.truncated_normal(weight.shape, 0, deviation, seed=seed))

    def measure(self, batch: Batch, seed: Tensor, losses: Sequence[str]) -> Tensor:
        """Returns [metrics, 2]: each metric's weighted sum and total weight.

        A metric that is not computed for these `losses` gets zeros.
        """
        weights, values = self.metric_weights(batch), self.metric_values(batch, seed, losses)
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
        return {"loss": sum(self.scale_of(x) * means.get(x, 0.0) for x in losses), **means}


class PretrainingObjective(Objective):
    """What PerLM and MLM share: a subclass of either can add losses and metrics of its own.

    docs/objectives.md has an example.
    """

    extra_losses: ClassVar[Mapping[str, float]] = {}  # Each extra loss's coefficient, by name.
    extra_metrics: ClassVar[Sequence[str]] = ()

    def __init__(self, config: modeling.BertConfig, seed: int, dtype: str) -> None:
        super().__init__(config, seed, dtype)
        self.metric_names = (*self.metric_names, *self.extra_names)

    @property
    def extra_names(self) -> tuple[str, ...]:
        return (*self.extra_losses, *self.extra_metrics)

    def extra_head(self, name: str, layer: keras.Layer) -> keras.Layer:
        """Builds a layer that takes states [B, N, H]. Its weights are saved under cls/extra."""
        self.build_head(layer, f"cls/extra/{name}", input_rank=3)
        return layer

    def extra_values(self, states: Tensor, batch: Batch, seed: Tensor) -> dict[str, Tensor]:
        """Each extra loss and metric, from the last layer's `states` [B, N, H]."""
        return {}

    def extra_weights(self, batch: Batch) -> dict[str, Tensor]:
        """The weights of `extra_values`. The default is [B, N]: 1 for a token, 0 for padding."""
        return dict.fromkeys(self.extra_names, ops.cast(batch["input_mask"], "float32"))

    def scale_of(self, loss: str) -> float:
        return self.extra_losses.get(loss, 1.0)

    def headline(self, metrics: Mapping[str, float]) -> list[str]:
        names = ("masked_lm_accuracy", *self.extra_names)
        return [f"{name} {metrics[name]:.4f}" for name in names if name in metrics]


class PerLM(PretrainingObjective):
    """The permuted language model. With the default arguments, it is that of section 3.3.

    `prediction_space` is section 6.3: "local" predicts where the original token stands, "global"
    which token of the vocabulary it is, and "both" adds the two losses. `vocab_warmup_steps` has
    both for the first steps only. `full_prediction` is section 6.4. With a `mask_rate`, batches
    also hold masked tokens, and BERT's loss on them is added.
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
        return (*(name for name in is_on if is_on[name]), *self.extra_losses)

    def metric_values(self, batch: Batch, seed: Tensor, losses: Sequence[str]) -> dict[str, Tensor]:
        positions, labels, _ = self.targets(batch)
        states = self.encoder.encode(batch, seed)[-1]  # [B, N, H]
        values: dict[str, Tensor] = {}
        if "perlm_loss" in losses:
            logits = self.position_head(states, positions, batch, seed=seed)  # [B, K, N]
            values |= self.loss_and_accuracy("perlm", logits, labels)
            # The same values, but `metric_weights` counts only the tokens that moved.
            values["perlm_moved_accuracy"] = values["perlm_accuracy"]
            values["perlm_identity_baseline"] = ops.cast(ops.equal(positions, labels), "float32")
            values["perlm_moved_chance"] = _chance(batch, positions)
        if "perlm_vocab_loss" in losses:
            logits = self._token_logits(states, positions)  # [B, K, V]
            originals = modeling.gather_positions(batch["input_ids"][:, :, None], labels)[:, :, 0]
            values |= self.loss_and_accuracy("perlm_vocab", logits, originals)
        # Evaluation scores the masked tokens in a second pass. `values` is empty in that pass, so
        # the extra metrics are not counted twice.
        if values:
            values |= self.extra_values(states, batch, seed)
        if "masked_lm_loss" in losses:
            logits = self._token_logits(states, batch["masked_lm_positions"])
            values |= self.loss_and_accuracy("masked_lm", logits, batch["masked_lm_ids"])
        return values

    def metric_weights(self, batch: Batch) -> dict[str, Tensor]:
        positions, labels, selected = self.targets(batch)
        moved = selected * ops.cast(ops.not_equal(positions, labels), "float32")
        masked = batch.get("masked_lm_weights")
        return {
            **dict.fromkeys(PerLM.metric_names, selected),
            **dict.fromkeys(("perlm_moved_accuracy", "perlm_moved_chance"), moved),
            **dict.fromkeys(("masked_lm_loss", "masked_lm_accuracy"), masked),
            **self.extra_weights(batch),
        }

    def targets(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Positions, labels and weights: each [B, K], or [B, N] under full prediction."""
        if not self.full_prediction:
            return batch["perlm_positions"], batch["perlm_labels"], batch["perlm_weights"]
        everywhere = _all_positions(batch)
        weights = ops.cast(batch["input_mask"], "float32")
        return everywhere, everywhere + self.shifts(batch), weights

    def shifts(self, batch: Batch) -> Tensor:
        """[B, N]: how far the original token of each position has moved. It is 0 for most."""
        positions, labels = batch["perlm_positions"], batch["perlm_labels"]
        is_slot = ops.equal(positions[:, :, None], _all_positions(batch)[:, None, :])  # [B, K, N]
        return ops.sum(ops.where(is_slot, (labels - positions)[:, :, None], 0), axis=1)

    def _token_logits(self, states: Tensor, positions: Tensor) -> Tensor:
        selected = modeling.gather_positions(states, positions)
        return self.vocabulary_head(selected, self.encoder.get_embedding_table())  # [B, K, V]

    def scale_of(self, loss: str) -> float:
        return self.position_loss_weight if loss == "perlm_loss" else super().scale_of(loss)

    def brief(self, metrics: Mapping[str, float]) -> list[str]:
        titles = {"perlm_moved_accuracy": "moved", "perlm_moved_chance": "chance"}
        return [f"{title} {metrics[name]:.1%}" for name, title in titles.items() if name in metrics]

    def headline(self, metrics: Mapping[str, float]) -> list[str]:
        """Shows each accuracy beside the score of a baseline that ignores the text."""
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
        return shown + super().headline(metrics)


def _all_positions(batch: Batch) -> Tensor:
    """[B, N]: 0, 1, 2 and so on, in each row."""
    return ops.zeros_like(batch["input_ids"]) + ops.arange(batch["input_ids"].shape[1])


def _chance(batch: Batch, positions: Tensor) -> Tensor:
    """The probability of being right when pointing at a random token of the same document."""
    visible, _ = modeling.visibility(batch)
    choices = ops.sum(ops.cast(visible, "float32"), -1, keepdims=True)  # [B, 1 or N, 1]
    if "document_ids" in batch:
        choices = modeling.gather_positions(choices, positions)
    return 1 / ops.maximum(choices[:, :, 0], 1.0)


class MaskedLM(PretrainingObjective):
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
            scope = LinearScope.NEXT_SENTENCE
            self.sentence_head = modeling.LinearHead(config, scope, 2, **self.head_options)

    def losses_at(self, step: int) -> tuple[str, ...]:
        of_sentences = ("next_sentence_loss",) if self.next_sentence else ()
        return ("masked_lm_loss", *of_sentences, *self.extra_losses)

    def metric_values(self, batch: Batch, seed: Tensor, losses: Sequence[str]) -> dict[str, Tensor]:
        positions = ops.pad(batch["masked_lm_positions"], [[0, 0], [1, 0]])  # [CLS] comes first.
        values: dict[str, Tensor] = {}
        if self.extra_names:
            everywhere = self.encoder.encode(batch, seed)[-1]  # [B, N, H]
            values |= self.extra_values(everywhere, batch, seed)
            states = modeling.gather_positions(everywhere, positions)
        else:  # The last layer is computed only at the positions that are predicted.
            only = modeling.flat_positions(positions, batch["input_ids"].shape[1])
            states = self.encoder.encode(batch, seed, only)[-1]  # [B, 1 + K, H]

        logits = self.vocabulary_head(states[:, 1:], self.encoder.get_embedding_table())
        values |= self.loss_and_accuracy("masked_lm", logits, batch["masked_lm_ids"])
        if self.next_sentence:
            logits = self.sentence_head(self.encoder.pool(states[:, 0]))  # [B, 2]
            labels = batch["next_sentence_labels"][:, 0]
            values |= self.loss_and_accuracy("next_sentence", logits, labels)
        return values

    def metric_weights(self, batch: Batch) -> dict[str, Tensor]:
        is_real_row = ops.cast(batch["input_mask"][:, 0], "float32")
        return {
            **dict.fromkeys(("masked_lm_loss", "masked_lm_accuracy"), batch["masked_lm_weights"]),
            **dict.fromkeys(("next_sentence_loss", "next_sentence_accuracy"), is_real_row),
            **self.extra_weights(batch),
        }


BY_NAME: Mapping[str, type[PretrainingObjective]] = {
    "perlm": PerLM,
    "mlm": MaskedLM,
    "mlm_no_nsp": MaskedLM,
}
