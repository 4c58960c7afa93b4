"""A loaded model's weights in Keras, with the functions that its methods run."""

import dataclasses
import functools

import modeling
from pert_lib.checkpoints import loading
from pert_lib.checkpoints.sources import Source
from pert_lib.jobs import trained
from pert_lib.prediction import by_length, compiling
from pert_lib.tasks import saved_head


class KerasNetwork:
    def __init__(self, source: Source, config: modeling.BertConfig) -> None:
        self.head, with_head = saved_head.name_in(source), source
        # Why the head cannot be used. The encoder works regardless.
        self.head_fault = saved_head.why_unusable(source, self.head)
        if not self.head:  # A pre-trained PerLM head can serve `reorder` without fine-tuning.
            with_head = saved_head.with_inherited(source, "positions")
            self.head = saved_head.name_in(with_head)
        self.head_size = saved_head.size_in(with_head, self.head) if self.head else 0
        self._model = trained.restore(with_head, config)
        self.encoder: modeling.BertModel = self._model.encoder if self.head else self._model
        arrays = loading.held_by(self._model, source.arrays)
        self.source = dataclasses.replace(source, arrays=arrays)

    @functools.cached_property
    def states(self) -> by_length.Function:
        return compiling.for_states(self.encoder)

    @functools.cached_property
    def logits(self) -> by_length.Function:
        return compiling.for_logits(self._model)
