"""Writes a model's weights for other programs: transformers, the original BERT, TF Serving."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import safetensors.numpy
import tensorflow as tf

import modeling
from pert_lib import claims, files
from pert_lib.checkpoints import bundle, huggingface, manifest, sources, tokenizer_files
from pert_lib.checkpoints.description import Description
from pert_lib.jobs import head_choice
from pert_lib.messages import UserError, listing, log
from pert_lib.models import objectives
from pert_lib.models.heads import HEADS
from pert_lib.text.vocabulary import Vocabulary

__all__ = ["Exporter"]


class Exporter:
    def __init__(
        self, source: sources.Source, config: modeling.BertConfig, vocabulary: Vocabulary
    ) -> None:
        self.kind = source.head
        self.origin = source.name + f" (step {source.step})" * bool(source.step)
        if reason := head_choice.objection(source, self.kind):
            raise UserError(reason)
        if not self.kind:
            source.require_tied_decoder()
        self.run = manifest.of_model_alone(source.run)
        self.config, self.vocabulary = config, vocabulary
        self.labels = list(head_choice.saved_labels(source, self.kind) or ()) if self.kind else []
        self.model = head_choice.restore(source, config)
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

    def write(self, folder: str, export_format: str) -> None:
        """The file that marks the format is written last, so a folder that has it is whole."""
        writers: Mapping[str, Callable[[str], None]] = {
            "huggingface": self._write_huggingface,
            "tf1": self._write_tf1,
            "saved_model": self._write_saved_model,
        }
        if export_format == "saved_model" and keras.backend.backend() != "tensorflow":
            raise UserError("A SavedModel needs Keras on TensorFlow. Export it in a new process.")
        advice = "Choose an empty or new folder."
        with claims.hold(
            files.join(folder, ".export"), f"Another job writes to {folder}. {advice}"
        ):
            if names := [name for name in files.names_in(folder) if not name.startswith(".")]:
                raise UserError(f"`export_dir` already holds {names[0]}. {advice}")
            writers[export_format](folder)
        head = f"its {self.kind}" if self.kind else "no task"
        log.info("Wrote %s from %s, with %s head.", folder, self.origin, head)

    def _write_tf1(self, folder: str) -> None:
        if self.config.hidden_act == "gelu" and not self.config.gelu_approximate:
            log.warning(
                "This model uses the erf form of GELU and the original BERT the tanh form, so "
                "outputs there will differ by about 1e-3."
            )
        if rules := self.vocabulary.settings["tokenizer"]:
            log.warning("The original BERT's tokenizer does not follow %s.", listing(rules))
        if self.config.layer_norm_eps != modeling.BertConfig.layer_norm_eps:
            log.warning("The original BERT does not follow this model's layer_norm_eps.")
        Description(self.config, self.vocabulary, self.run).write(folder)
        bundle.write(files.join(folder, "bert_model.ckpt"), self.arrays)

    def _write_huggingface(self, folder: str) -> None:
        config = self.config.to_dict()
        if config.pop("gelu_approximate") and config["hidden_act"] == "gelu":
            config["hidden_act"] = "gelu_new"
        architecture = huggingface.ARCHITECTURES.get(self.kind or "", "BertModel")
        config |= {"model_type": "bert", "architectures": [architecture], "pert_run": self.run}
        config["pad_token_id"] = self.vocabulary.tokenizer.vocab.get("[PAD]", 0)
        if self.kind and not HEADS[self.kind].fixed_size:
            labels = self.labels or [f"LABEL_{i}" for i in range(self.model.head.bias.shape[0])]
            config["id2label"] = dict(enumerate(labels))
            config["label2id"] = {label: index for index, label in enumerate(labels)}
        files.write_json(files.join(folder, "config.json"), config)
        tokenizer_files.write(self.vocabulary, self.config.max_position_embeddings, folder)
        weights = safetensors.numpy.save(huggingface.to_pytorch(self.arrays), {"format": "pt"})
        files.write(files.join(folder, "model.safetensors"), weights)

    def _write_saved_model(self, folder: str) -> None:
        spec = tf.TensorSpec([None, None], tf.int32)

        @tf.function(input_signature=[spec] * 3, autograph=False)
        def serve(input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor) -> Any:
            return (self.model.serve if self.kind else self.model)(
                {"input_ids": input_ids, "input_mask": input_mask, "segment_ids": segment_ids}
            )

        root = tf.Module()
        # Tracked by BERT's names, which lets the export be read as a checkpoint again.
        root.by_name = {name: x.value for name, x in modeling.named_variables(self.model).items()}
        root.serve = serve
        Description(self.config, self.vocabulary, self.run).write(
            files.join(folder, "assets.extra")
        )
        with files.writing(folder):
            tf.saved_model.save(root, folder, {"serving_default": serve})
