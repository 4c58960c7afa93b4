"""The head that tags each token. Shapes: E examples, N positions, C tags."""

import keras

from modeling import BertModel, Tensor
from objectives import Batch
from pert_config import LinearScope
from pert_lib.tasks.head import Linear, by_example


class Tagger(Linear):
    name, task = "tagging", "entities"
    scope = LinearScope.TAGGING
    architecture = "BertForTokenClassification"
    # Taggers built on BERT's run_classifier.py save their weights under the classifier's scope.
    fallback_scope = LinearScope.CLASSIFICATION

    def logits(self, encoder: BertModel, layer: keras.Layer, batch: Batch, seed: Tensor) -> Tensor:
        return by_example(layer(encoder.encode(batch, seed)[-1], seed=seed), batch)  # [E, N, C]
