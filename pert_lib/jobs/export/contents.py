"""The weights, configuration and vocabulary that every export format is written from."""

import dataclasses
from typing import cast

import numpy as np
from keras import ops

import modeling
from objectives import Batch
from pert_lib import objective_kinds
from pert_lib.checkpoints import manifest, sentence_embedding, sources, weights
from pert_lib.checkpoints.description import Description
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.jobs import trained
from pert_lib.messages import UserError, log
from pert_lib.pooling import Pooling
from pert_lib.tasks import saved_head, sizes
from pert_lib.tasks.classification import thresholds
from pert_lib.tasks.classification.task import ClassificationState
from pert_lib.tasks.head import Head
from pert_lib.tasks.heads import HEADS
from pert_lib.text.vocabulary import Vocabulary


class Contents:
    def __init__(
        self,
        source: sources.Source,
        config: modeling.BertConfig,
        vocabulary: Vocabulary,
        max_seq_length: int | None = None,
    ) -> None:
        self.source, self.head_name = source, saved_head.name_in(source)
        self.head = HEADS[self.head_name] if self.head_name else None
        self.architecture = (self.head or Head).architecture
        self.origin = source.name + f" (step {source.step})" * bool(source.step)
        if reason := saved_head.why_unusable(source, self.head_name):
            raise UserError(reason)
        if not self.head_name:
            weights.require_tied_decoder(source.arrays, source.name)
        self.run = manifest.for_export(source.run)
        self.max_seq_length = sizes.text_length(max_seq_length, source.run, self.head_name, config)
        if max_seq_length:
            self.run["max_seq_length"] = max_seq_length
        self.config, self.vocabulary = config, vocabulary
        self.run["vocabulary"] = vocabulary.stamp
        self.pooling: Pooling | None = Pooling(("mean",))
        self._keep_pooling(max_seq_length)
        self.head_size = saved_head.size_in(source, self.head_name) if self.head_name else 0
        self.labels = list(source.labels(self.head_size) or ()) if self.head_name else []
        self.thresholds: dict[str, float] = {}  # By label, for a head that gives several labels.
        self.shifts_probabilities = False
        if self.head_name == "classification":
            source = self._with_thresholds_in_bias(source)
        elif self.head_name == "multi_label":
            self.thresholds = self._saved_thresholds()
        self.model = trained.restore(source, config)
        weight_names = set(weights.names_in(source.arrays))
        # Keep the pre-training heads, so that pre-training can continue from an export.
        self.arrays = {
            name: array
            for name, array in source.arrays.items()
            if name.startswith(tuple(f"{scope}/" for scope in objective_kinds.SCOPES))
            and not self.head_name
            and "/decoder/" not in name
            and name in weight_names
        }
        self.arrays |= {name: x.numpy() for name, x in modeling.named_variables(self.model).items()}

    @property
    def long_texts(self) -> str:
        """What the model reads of a text that is too long. Only a classifier has the choice."""
        return ClassificationState.of(self.run).long_texts

    @property
    def truncation_side(self) -> str:
        """The side on which transformers and `tokenizers` are to cut such a text."""
        return "left" if self.long_texts == "tail" else "right"

    def outputs(self, inputs: Batch) -> dict[str, modeling.Tensor]:
        """What a served model returns for token ids."""
        if self.head:
            return self.head_outputs(self.model.logits(inputs))
        outputs = self.model(inputs)
        if self.pooling:
            states, mask = outputs["sequence_output"], ops.cast(inputs["input_mask"], "float32")
            outputs["sentence_embedding"] = self.pooling.pool(states, mask, ops)
        return outputs

    def head_outputs(self, logits: modeling.Tensor) -> dict[str, modeling.Tensor]:
        assert self.head
        outputs = self.head.outputs(logits)
        if self.thresholds:
            least = np.array(list(self.thresholds.values()), np.float32)
            outputs["decisions"] = outputs["probabilities"] > least
        return outputs

    def _saved_thresholds(self) -> dict[str, float]:
        saved = ClassificationState.of(self.run).thresholds
        names = self.labels or map(str, range(self.head_size))
        return {name: saved.get(name, thresholds.USUAL) for name in names}

    def _with_thresholds_in_bias(self, source: sources.Source) -> sources.Source:
        """Makes the likeliest class our answer, since that is the one that every client takes.

        We answer with the largest probability / threshold, which has the largest
        logit - log(threshold).
        """
        own = self._saved_thresholds()
        if len(set(own.values())) == 1:
            return source
        self.shifts_probabilities = True
        self.run |= cast(Manifest, {"thresholds": dict.fromkeys(own, thresholds.USUAL)})
        name = weights.linear_names(HEADS["classification"].scope)[1]
        bias = source.arrays[name] - np.log(list(own.values()), dtype=np.float32)
        return dataclasses.replace(source, arrays={**source.arrays, name: bias})

    def write_description(self, folder: str) -> None:
        Description(self.config, self.vocabulary, self.run).write(folder)

    def _keep_pooling(self, max_seq_length: int | None) -> None:
        try:
            pooling = sentence_embedding.pooling_of(self.source)
        except UserError as error:
            log.warning("%s The export holds the encoder alone.", error)
            self.pooling = None
            return
        if pooling:
            self.max_seq_length = sizes.embedding_length(max_seq_length, pooling, self.config)
            pooling = dataclasses.replace(pooling, max_seq_length=self.max_seq_length)
            self.run |= sentence_embedding.as_entry(pooling)
            self.pooling = pooling
