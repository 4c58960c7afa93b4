"""The weights and loss of BERT's own objective. Shapes are as in `modeling.py`."""

from collections.abc import Mapping, Sequence

from keras import ops

import modeling
from modeling import Tensor
from pert_lib.models.objective import Batch, Objective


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
        values = self.loss_and_accuracy("masked_lm", logits, batch["masked_lm_ids"])
        if self.next_sentence:
            logits = self.sentence_head(self.encoder.pool(states[:, 0]))
            values |= self.loss_and_accuracy(
                "next_sentence", logits, batch["next_sentence_labels"][:, 0]
            )
        return values

    def headline(self, metrics: Mapping[str, float]) -> list[str]:
        return (
            [f"masked_lm_accuracy {metrics['masked_lm_accuracy']:.4f}"]
            if "masked_lm_accuracy" in metrics
            else []
        )
