"""Everything that `init_checkpoint` may name, read into one form."""

import collections
import dataclasses
import functools
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import keras
import numpy as np

import modeling
import tokenization
from pert_lib import configs, fields, files, hub
from pert_lib.checkpoints import (
    bundle,
    huggingface,
    manifest,
    model_config,
    model_files,
)
from pert_lib.checkpoints.description import BEST_FOLDER
from pert_lib.checkpoints.manifest import RUN_FILE, Manifest
from pert_lib.checkpoints.model_files import load_vocabulary
from pert_lib.checkpoints.tokenizer_files import Locate, read_optional
from pert_lib.compatibility import formerly
from pert_lib.messages import UserError, listing, log
from pert_lib.models import heads, objectives
from pert_lib.models.heads import HEADS
from pert_lib.settings import ModelSettings
from pert_lib.text.vocabulary import Vocabulary

START_OVER = "Choose a new `output_dir`. To go on from these weights, pass it as `init_checkpoint`."
HEAD_WEIGHTS = {name: head.kernel for name, head in HEADS.items()}
_LAYER = re.compile(r"bert/encoder/layer_\d+/")
_KNOWN_SCOPES = ("bert/embeddings", "bert/encoder", "bert/pooler/dense", *objectives.SCOPES)
_OF_HEADS = {name for head in HEADS.values() for name in heads.weight_names(head.scope)}


@dataclasses.dataclass(frozen=True)
class Source:
    """A model's weights under BERT's names, and whatever else came with them."""

    name: str
    arrays: bundle.Arrays
    fingerprint: str
    config: modeling.BertConfig | None
    vocabulary: Vocabulary | None
    run: Manifest
    earlier_fingerprints: Sequence[str] = ()  # What the first release knew this source by.
    is_resumed: bool = False  # Then it must hold the whole model.

    @property
    def step(self) -> int:
        return int(self.arrays.get("global_step", 0))

    @property
    def head(self) -> str | None:
        found = heads.among(self.arrays, self.run.get("problem_type"))
        return found.name if found else None

    def classes_in(self, head: str) -> int:
        return len(self.arrays[HEAD_WEIGHTS[head]])

    def without(self, head: str) -> "Source":
        dropped = heads.weight_names(HEADS[head].scope)
        arrays = {name: array for name, array in self.arrays.items() if name not in dropped}
        return dataclasses.replace(self, arrays=arrays)

    def left_on_disk(self) -> "Source":
        """The same source, whose arrays are read again only if they are asked for."""
        return dataclasses.replace(self, arrays=cast(bundle.Arrays, _ReadOnDemand(self.name)))

    @property
    def weight_names(self) -> list[str]:
        """Leaves out counters, tables of indices, and the slots that optimizers add to a name."""
        return [
            name
            for name, array in self.arrays.items()
            if array.ndim
            and not name.endswith("_ids")
            and name.rpartition("/")[0] not in self.arrays
        ]

    @property
    def foreign_weights(self) -> list[str]:
        """Those of layers that PERT does not have, such as a CRF."""
        known = tuple(f"{scope}/" for scope in _KNOWN_SCOPES)
        return sorted(x for x in self.weight_names if not (x.startswith(known) or x in _OF_HEADS))

    def require_tied_decoder(self) -> None:
        decoder = self.arrays.get("cls/predictions/decoder/kernel")
        words = self.arrays.get("bert/embeddings/word_embeddings")
        if decoder is not None and not np.array_equal(decoder.T, words):  # type: ignore[arg-type]
            raise UserError(
                f"{self.name} has a cls/predictions/decoder of its own (tie_word_embeddings is "
                "false), but PERT's MLM head uses the word embeddings. It can only be fine-tuned."
            )

    def load_into(self, layer: keras.Layer) -> list[str]:
        """Sets the layer's weights. Returns the names of those, all in heads, left fresh."""
        variables = modeling.named_variables(layer)
        fresh = [name for name in variables if name not in self.arrays]
        self._check_missing(fresh, variables)
        self._check_unused(variables)
        if "cls/predictions/output_bias" in variables:
            self.require_tied_decoder()
        for name, variable in variables.items():
            if name in fresh:
                continue
            if self.arrays[name].shape != tuple(variable.shape):
                raise UserError(
                    f"{name} has shape {self.arrays[name].shape} in {self.name}, but "
                    f"{tuple(variable.shape)} is needed. Check `bert_config_file`."
                )
            if not np.isfinite(self.arrays[name]).all():
                raise UserError(
                    f"{name} is not finite in {self.name}: its training diverged. Use an earlier "
                    "checkpoint, or train in a new `output_dir` with a lower `learning_rate`."
                )
            variable.assign(self.arrays[name])
        if fresh:
            log.info("Starting fresh: %s.", listing(sorted(set(map(_head_of, fresh)))))
        return fresh

    def _check_missing(self, fresh: Sequence[str], wanted: Iterable[str]) -> None:
        if missing := [name for name in fresh if _is_encoder(name)]:
            raise UserError(
                f"{self.name} lacks encoder weights: {listing(missing, 3)}. Is it a BERT, and does "
                "`bert_config_file` belong to it?"
            )
        if fresh and self.is_resumed:
            raise UserError(
                f"{self.name} is from another kind of run: it has no trained "
                f"{_head_of(fresh[-1])} head for this one to resume. {START_OVER}"
            )
        loaded = {_head_of(name) for name in wanted if name in self.arrays}
        if halves := [name for name in fresh if _head_of(name) in loaded]:
            raise UserError(
                f"{self.name} holds only part of a head: it lacks {listing(halves, 3)}."
            )

    def _check_unused(self, wanted: Mapping[str, object]) -> None:
        unused = sorted(x for x in self.weight_names if _is_encoder(x) and x not in wanted)
        # A config may ask for the first layers only.
        if strange := [x for x in unused if _LAYER.sub("bert/encoder/layer_0/", x) not in wanted]:
            raise UserError(
                f"{self.name} has encoder weights that BERT does not: {listing(strange, 3)}. "
                "Without them its outputs would be wrong. Use a plain BERT."
            )
        if unused:
            log.warning("The config leaves out encoder weights: %s.", listing(unused, 3))
        if foreign := self.foreign_weights:
            log.warning("Leaving out layers that are no part of BERT: %s.", listing(foreign, 3))


class _ReadOnDemand(collections.UserDict):
    def __init__(self, source: str) -> None:
        self._source = source

    @functools.cached_property
    def data(self) -> bundle.Arrays:  # type: ignore[override]
        return open_source(self._source).arrays


def _is_encoder(name: str) -> bool:
    return name.startswith(("bert/embeddings/", "bert/encoder/"))


def _head_of(name: str) -> str:
    return re.sub(r"/?(transform|dense|output_).*", "", name) or "classifier"


def open_source(source: str) -> Source:
    prefix = bundle.prefix_of(source)
    if files.is_file(f"{prefix}.index"):
        return _from_bundle(prefix, bundle.read(prefix))
    if files.is_file(source) and source.endswith((".safetensors", ".h5")):
        return _from_huggingface(source, source, model_files.in_folder(posixpath.dirname(source)))
    if not files.is_folder(source) and not hub.is_name(source):
        raise UserError(f"`init_checkpoint`: there is no {source}.index, and no such folder.")
    if found := open_latest(source):
        return prefer_best(source, found)
    locate = model_files.locator(source)
    for name in model_files.WEIGHT_FILES:
        if weights := locate(name):
            return _from_huggingface(source, weights, locate)
    if locate("saved_model.pb"):
        return open_source(files.join(source, "variables", "variables"))
    indexes = [name for name in files.names_in(source) if name.endswith(".index")]
    if len(indexes) == 1:
        return open_source(files.join(source, indexes[0]))
    if locate("model.safetensors.index.json"):
        raise UserError(
            f"`init_checkpoint`: {source} is in shards (model.safetensors.index.json). "
            'Save them as one file, with save_pretrained(max_shard_size="50GB").'
        )
    raise UserError(
        f"`init_checkpoint`: {source} must hold one checkpoint (*.index), a model.safetensors or a "
        "tf_model.h5. Name one prefix of several; save a pytorch_model.bin again as safetensors."
    )


def open_best(folder: str, run: Manifest) -> Source | None:
    """The best checkpoint of the `run` in an `output_dir`, if that kept one."""
    best = open_latest(files.join(folder, BEST_FOLDER)) if run.get("keeps_best", True) else None
    is_its_own = best and all(best.run.get(key) == run.get(key) for key in ("data", "labels"))
    return best if is_its_own else None


def prefer_best(folder: str, latest: Source) -> Source:
    """The checkpoint whose scores an `output_dir` reports."""
    if not (best := open_best(folder, latest.run)):
        return latest
    log.info(
        "Taking the run's best checkpoint, of step %d. Its last is %s.", best.step, latest.name
    )
    return dataclasses.replace(best, earlier_fingerprints=latest.earlier_fingerprints)


def open_latest(folder: str, with_slots: bool = False) -> Source | None:
    """The newest intact checkpoint of an `output_dir`, if it has any."""
    latest = bundle.read_latest(folder, with_slots)
    return _from_bundle(*latest) if latest else None


def read_config(path: str) -> modeling.BertConfig:
    return model_config.read(path)


@formerly(flags="settings")
def resolve(
    settings: ModelSettings, *found: Source | None
) -> tuple[modeling.BertConfig, Vocabulary | None]:
    """The config and vocabulary: those that settings name, or else those of the first source."""
    config = next((source.config for source in found if source and source.config), None)
    if settings.bert_config_file:
        config = read_config(settings.bert_config_file)
    if not config:
        raise UserError(
            "The model's shape is unknown. Give `bert_config_file` (a JSON file, or one of "
            f"{listing(configs.names('.json'))}), or an `init_checkpoint` with a config beside it."
        )
    vocabulary = next((source.vocabulary for source in found if source and source.vocabulary), None)
    casing = settings.do_lower_case
    if vocabulary and casing not in (None, vocabulary.do_lower_case):
        log.warning("`do_lower_case` is %s, but the model came with %s.", casing, not casing)
    if settings.vocab_file:
        if casing is None and vocabulary:
            casing = vocabulary.do_lower_case
        own, vocabulary = vocabulary, load_vocabulary(settings.vocab_file, casing)
        if own and vocabulary.rules == tokenization.BERT_RULES and own.extends(vocabulary):
            vocabulary = own  # The model's own vocab.txt says nothing of its added tokens.
        elif own and own.digest != vocabulary.digest:
            log.warning("`vocab_file` is not the vocabulary that came with the model.")
    if not vocabulary:
        return config, None
    check_vocab_size(len(vocabulary.tokens), config, "The vocabulary has")
    return config, model_files.with_casing(vocabulary, casing).keeping(
        fields.comma_list(settings.keep_tokens)
    )


@formerly(flags="settings")
def resolve_with_vocabulary(
    settings: ModelSettings, *found: Source | None
) -> tuple[modeling.BertConfig, Vocabulary]:
    config, vocabulary = resolve(settings, *found)
    if not vocabulary:
        raise UserError("The model comes with no vocabulary. Give `vocab_file`.")
    return config, vocabulary


def check_vocab_size(size: int, config: modeling.BertConfig, subject: str) -> None:
    if size > config.vocab_size:
        raise UserError(
            f"{subject} {size} tokens, but the model's vocab_size is {config.vocab_size}. "
            "Check `vocab_file` and `bert_config_file`."
        )


def usable_length(length: int | None, default: int, config: modeling.BertConfig) -> int:
    """The length asked for, if the model allows it, or else as much of the default as it does."""
    if length is None:
        return min(default, config.max_position_embeddings)
    if length > config.max_position_embeddings:
        raise UserError(
            f"`max_seq_length` is {length}, but the model's max_position_embeddings is only "
            f"{config.max_position_embeddings}."
        )
    return length


settle_length = usable_length  # Its name in release 0.1.


def _from_bundle(prefix: str, arrays: bundle.Arrays) -> Source:
    folder = posixpath.dirname(prefix)
    locate = model_files.in_folder(folder)
    if posixpath.basename(prefix) == "variables":  # One of our SavedModels.
        locate = model_files.in_folder(files.join(posixpath.dirname(folder), "assets.extra"))
        arrays = {_name_in_saved_model(key): array for key, array in arrays.items()}
    config = next(filter(None, map(locate, model_files.CONFIG_FILES)), None)
    run = manifest.read(locate(RUN_FILE))
    return Source(
        prefix,
        arrays,
        files.fingerprint(f"{prefix}.index"),  # The index holds a checksum of every tensor.
        read_config(config) if config else None,
        model_files.vocabulary_beside(locate, run),
        run,
        [files.fingerprint(f"{prefix}.index", whole=False)],
    )


def _name_in_saved_model(key: str) -> str:
    return key.removeprefix("by_name/").split("/.ATTRIBUTES")[0].replace(".S", "/")


def _from_huggingface(name: str, weights: str, locate: Locate) -> Source:
    config = locate("config.json")
    shape = read_config(config) if config else None
    if locate("adapter_config.json"):
        raise UserError(
            f"{name} comes with an adapter (adapter_config.json), which PERT cannot apply. Merge "
            "it into the weights, and save them in a folder of their own."
        )
    described = read_optional(config)
    architecture = huggingface.architecture_among(described.get("architectures"))
    run = manifest.checked(described.get("pert_run", {}), f"pert_run in {config}")
    if names := described.get("id2label"):
        run["labels"] = [str(names[index]) for index in sorted(names, key=int)]
    if problem := described.get("problem_type"):
        run["problem_type"] = problem
    arrays = huggingface.read(weights, architecture=architecture)
    whole, head = files.fingerprint(weights), files.fingerprint(weights, whole=False)
    return Source(
        name, arrays, whole, shape, model_files.vocabulary_beside(locate, {}), run, [head]
    )
