"""What every format of export is made from."""

import dataclasses

import modeling
from pert_lib.checkpoints import manifest, sentence_embedding, sources
from pert_lib.checkpoints.description import Description
from pert_lib.jobs import trained
from pert_lib.jobs.export import graph_pooling
from pert_lib.messages import UserError, log
from pert_lib.models import objectives
from pert_lib.models.objective import Batch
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
        self.source, self.kind = source, source.head
        self.head = HEADS[self.kind] if self.kind else None
        self.architecture = (self.head or Head).architecture
        self.origin = source.name + f" (step {source.step})" * bool(source.step)
        if reason := trained.head_mismatch(source, self.kind):
            raise UserError(reason)
        if not self.kind:
            source.require_tied_decoder()
        self.run = manifest.of_model_alone(source.run)
        self.max_seq_length = trained.text_length(max_seq_length, source.run, self.kind, config)
        if max_seq_length:
            self.run["max_seq_length"] = max_seq_length
        self.config, self.vocabulary = config, vocabulary
        self.run["vocabulary"] = vocabulary.stamp
        self.pooling: sentence_embedding.Recipe | None = sentence_embedding.Recipe(("mean",))
        self._keep_embedding_recipe(max_seq_length)
        self.labels = list(trained.saved_labels(source, self.kind) or ()) if self.kind else []
        self.model = trained.restore(source, config)
        weights = set(source.weight_names)
        # Pre-training heads come along, so that pre-training can go on from an export.
        self.arrays = {
            name: array
            for name, array in source.arrays.items()
            if name.startswith(tuple(f"{scope}/" for scope in objectives.SCOPES))
            and not self.kind
            and "/decoder/" not in name
            and name in weights
        }
        self.arrays |= {name: x.numpy() for name, x in modeling.named_variables(self.model).items()}

    def outputs(self, inputs: Batch) -> dict[str, modeling.Tensor]:
        """What a served model returns for token ids."""
        if self.head:
            return self.model.serve(inputs)
        outputs = self.model(inputs)
        if self.pooling:
            states, mask = outputs["sequence_output"], inputs["input_mask"]
            outputs["sentence_embedding"] = graph_pooling.pooled(self.pooling, states, mask)
        return outputs

    def describe_in(self, folder: str) -> None:
        Description(self.config, self.vocabulary, self.run).write(folder)

    def _keep_embedding_recipe(self, max_seq_length: int | None) -> None:
        try:
            recipe = sentence_embedding.recipe_of(self.source)
        except UserError as error:
            log.warning("%s The export holds the encoder alone.", error)
            self.pooling = None
            return
        if recipe:
            self.max_seq_length = trained.embedding_length(max_seq_length, recipe, self.config)
            recipe = dataclasses.replace(recipe, max_seq_length=self.max_seq_length)
            self.run |= recipe.entry
            self.pooling = recipe
