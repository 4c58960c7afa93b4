"""The fine-tuning heads, a class each: its weights, loss, outputs and names in an export.

No other file asks for one by name. Shapes: E examples, which lie in rows of N positions as
`training/batching.py` places them; C classes.
"""

import abc
from collections.abc import Mapping, Sized

from keras import ops

import modeling
from modeling import BertModel, LinearHead, Tensor

Batch = Mapping[str, Tensor]


class Head(abc.ABC):
    """One linear layer on the encoder, and what is made of its logits."""

    name: str
    scope: str  # Of its weights, under BERT's names.
    architecture: str  # The class of transformers that holds it.
    huggingface_scope = "classifier"
    problem_type: str | None = None  # What tells heads with one scope apart, in transformers too.
    borrowed_scope: str | None = None  # Where other programs leave its weights, with no labels.
    reads_pooler = False
    fixed_size: int | None = None  # With one, its outputs have no labels.
    fewest_outputs = 1
    sorts_labels = False  # Then the data gives the order of a head's unnamed labels.

    @property
    def kernel(self) -> str:
        return weight_names(self.scope)[0]

    @abc.abstractmethod
    def logits(self, encoder: BertModel, linear: LinearHead, batch: Batch, seed: Tensor) -> Tensor:
        """A row for each example. A `seed` turns dropout on."""

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The loss of each target."""
        return modeling.cross_entropy(logits, ops.maximum(targets, 0))

    def weights(self, targets: Tensor) -> Tensor:
        """How much each of `losses` counts."""
        return ops.cast(targets >= 0, "float32")

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        """What a served model returns."""
        if logits.shape[-1] == 1:  # A score. Its softmax would always be 1.
            return {"logits": logits}
        return {"logits": logits, "probabilities": ops.softmax(logits)}


class Classifier(Head):
    name = "classification"
    scope = LinearHead.CLASSIFICATION
    architecture = "BertForSequenceClassification"
    problem_type = "single_label_classification"
    reads_pooler = sorts_labels = True

    def logits(self, encoder: BertModel, linear: LinearHead, batch: Batch, seed: Tensor) -> Tensor:
        firsts = encoder.encode(batch, seed, only=batch["starts"])[-1]
        return linear(encoder.pool(firsts), seed=seed)  # [E, C]


class MultiLabelClassifier(Classifier):
    """Targets are [E, C]: 1 or 0 for each label."""

    name = "multi_label"
    problem_type = "multi_label_classification"
    fewest_outputs = 2  # One output is a reranker's score, whatever loss it was trained with.

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return ops.softplus(ops.where(targets > 0, -logits, logits))  # Binary cross-entropy.

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"logits": logits, "probabilities": ops.sigmoid(logits)}


class Regressor(Classifier):
    """Targets are [E, C], and floats. Only their own weights tell which are missing."""

    name = problem_type = "regression"

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return ops.square(logits - targets)

    def weights(self, targets: Tensor) -> Tensor:
        return ops.ones_like(targets, "float32")

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"logits": logits}


class Tagger(Head):
    name = "tagging"
    scope = LinearHead.TAGGING
    architecture = "BertForTokenClassification"
    borrowed_scope = LinearHead.CLASSIFICATION  # By taggers built on BERT's run_classifier.py.

    def logits(self, encoder: BertModel, linear: LinearHead, batch: Batch, seed: Tensor) -> Tensor:
        return _by_example(linear(encoder.encode(batch, seed)[-1], seed=seed), batch)  # [E, N, C]


class SpanFinder(Head):
    name = "span"
    scope = LinearHead.SPAN
    architecture = "BertForQuestionAnswering"
    huggingface_scope = "qa_outputs"
    fixed_size = 2  # The first token of the answer, and the last.

    def logits(self, encoder: BertModel, linear: LinearHead, batch: Batch, seed: Tensor) -> Tensor:
        # BERT has no dropout before this head.
        return _by_example(linear(encoder.encode(batch, seed)[-1], seed=None), batch)  # [E, N, 2]

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return super().losses(ops.swapaxes(logits, 1, 2), targets)

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}


# Of heads with one scope, the first is that of a model that states no `problem_type`.
HEADS: dict[str, Head] = {
    head.name: head
    for head in (Classifier(), MultiLabelClassifier(), Regressor(), Tagger(), SpanFinder())
}


def weight_names(scope: str) -> tuple[str, str]:
    """The kernel's and the bias's."""
    return f"{scope}/output_weights".lstrip("/"), f"{scope}/output_bias".lstrip("/")


def among(arrays: Mapping[str, Sized], problem_type: str | None) -> Head | None:
    """The head whose weights are among `arrays`."""
    present = [head for head in HEADS.values() if head.kernel in arrays]
    stated = [
        head
        for head in present
        if problem_type
        and head.problem_type == problem_type
        and len(arrays[head.kernel]) >= head.fewest_outputs
    ]
    return next(iter(stated + present), None)


def _by_example(by_position: Tensor, batch: Batch) -> Tensor:
    """Gives each example a row of its own again."""
    index = ops.arange(by_position.shape[1], dtype="int32")
    real = index < batch["lengths"][:, None]  # [E, N]
    flat = ops.reshape(by_position, (-1, by_position.shape[-1]))
    by_example = ops.take(flat, ops.where(real, batch["starts"][:, None] + index, 0), axis=0)
    return ops.where(real[:, :, None], by_example, modeling.MASKED)
