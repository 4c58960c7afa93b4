"""Everything that `init_checkpoint` may name, read into one form."""

import collections
import dataclasses
import functools
import posixpath
import re
from collections.abc import Sequence
from typing import cast

import keras
import numpy as np

import modeling
from pert_lib import files, releases
from pert_lib.checkpoints import bundle, families, huggingface, manifest, model_config, model_files
from pert_lib.checkpoints.description import BEST_FOLDER
from pert_lib.checkpoints.manifest import RUN_FILE, Manifest
from pert_lib.checkpoints.tokenizer_files import Locate, read_optional
from pert_lib.files import hub
from pert_lib.messages import UserError, log
from pert_lib.models import objectives
from pert_lib.tasks import heads
from pert_lib.tasks.heads import HEADS
from pert_lib.text.vocabulary import Vocabulary

_BY_THE_AUTHORS = re.compile(r"(chinese|english)[-_]pert[-_](base|large)", re.IGNORECASE)
_KNOWN_SCOPES = ("bert/embeddings", "bert/encoder", "bert/pooler/dense", *objectives.SCOPES)


@dataclasses.dataclass(frozen=True)
class Source:
    """A model's weights under BERT's names, and whatever else came with them."""

    name: str
    arrays: bundle.Arrays
    fingerprint: str
    config: modeling.BertConfig | None
    vocabulary: Vocabulary | None
    run: Manifest
    earlier_fingerprints: Sequence[str] = ()  # See `releases.fingerprint`.
    is_resumed: bool = False  # Then it must hold the whole model.

    @property
    def step(self) -> int:
        return int(self.arrays.get("global_step", 0))

    @property
    def head(self) -> str | None:
        found = heads.among(self.arrays, self.run.get("problem_type"))
        return found.name if found else None

    def trained_texts(self) -> set[int]:
        """Empty for a model that does not list them."""
        path = files.join(posixpath.dirname(self.name), manifest.TEXTS_FILE)
        if not self.run.keys() >= {"data", "trained_texts"} or not files.is_file(path):
            return set()
        with files.reading(path), files.open_binary(path) as file:
            content = file.read()
        if len(content) < 8 * self.run["trained_texts"] or len(content) % 8:
            raise UserError(f"{path} is truncated. Copy it again.")
        return set(np.frombuffer(content, "<i8").tolist())

    def classes_in(self, head: str) -> int:
        return len(self.arrays[HEADS[head].sizing_weight])

    def without(self, head: str) -> "Source":
        arrays = {name: x for name, x in self.arrays.items() if not HEADS[head].owns(name)}
        return dataclasses.replace(self, arrays=arrays)

    def with_inherited(self, head: str) -> "Source":
        return dataclasses.replace(
            self, arrays={**HEADS[head].inherited(self.arrays), **self.arrays}
        )

    def left_on_disk(self) -> "Source":
        """The same source, whose arrays are read again only if they are asked for."""
        return dataclasses.replace(self, arrays=cast(bundle.Arrays, _ReadOnDemand(self.name)))

    def held_by(self, layer: keras.Layer) -> "Source":
        """The same source, with no second copy of the weights that `layer` has taken."""
        variables = modeling.named_variables(layer)
        kept = {name: variables.get(name, x) for name, x in self.arrays.items()}
        return dataclasses.replace(self, arrays=cast(bundle.Arrays, _AsArrays(kept)))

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
        others = (name for name in self.weight_names if not name.startswith(known))
        return sorted(x for x in others if not any(head.owns(x) for head in HEADS.values()))

    def require_tied_decoder(self) -> None:
        decoder = self.arrays.get("cls/predictions/decoder/kernel")
        words = self.arrays.get("bert/embeddings/word_embeddings")
        if decoder is not None and not np.array_equal(decoder.T, words):  # type: ignore[arg-type]
            raise UserError(
                f"{self.name} has a cls/predictions/decoder of its own (tie_word_embeddings is "
                "false), but PERT's MLM head uses the word embeddings. It can only be fine-tuned."
            )


class _AsArrays(collections.UserDict):
    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.data[name])


class _ReadOnDemand(collections.UserDict):
    def __init__(self, source: str) -> None:
        self._source = source

    @functools.cached_property
    def data(self) -> bundle.Arrays:  # type: ignore[override]
        return open_source(self._source).arrays


def open_source(source: str) -> Source:
    prefix = model_files.prefix_of(source)
    if files.is_file(f"{prefix}.index"):
        return _from_bundle(prefix, bundle.read(prefix))
    if files.is_file(source) and source.endswith(huggingface.SUFFIXES):
        return _from_huggingface(source, source, model_files.in_folder(posixpath.dirname(source)))
    if not files.is_folder(source) and not hub.is_name(source):
        raise UserError(f"`init_checkpoint`: there is no {source}.index, and no such folder.")
    if found := open_latest(source):
        return prefer_best(source, found)
    if files.is_folder(compared := files.join(source, "best_model")):
        raise UserError(f"{source} holds a comparison. Its best model is {compared}.")
    locate = model_files.locator(source)
    # Before the weights are fetched, which may be gigabytes of another kind of model.
    family = families.of(read_optional(config := locate("config.json")), config)
    for name in model_files.WEIGHT_FILES:
        if (family is families.BERT or not name.endswith(".h5")) and (weights := locate(name)):
            return _from_huggingface(source, weights, locate)
    if locate("saved_model.pb"):
        return open_source(files.join(source, "variables", "variables"))
    indexes = [name for name in files.names_in(source) if name.endswith(".index")]
    if len(indexes) == 1:
        return open_source(files.join(source, indexes[0]))
    for name in model_files.OTHER_WEIGHT_FILES:
        if weights := locate(name):
            return _from_huggingface(source, weights, locate)
    raise UserError(
        f"`init_checkpoint`: {source} must hold one checkpoint (*.index), a model.safetensors, a "
        "pytorch_model.bin or a tf_model.h5. If it has several checkpoints, name one's prefix."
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
        "%s: taking the run's best checkpoint, of step %d of %d.", folder, best.step, latest.step
    )
    return dataclasses.replace(best, earlier_fingerprints=latest.earlier_fingerprints)


def open_latest(folder: str, with_slots: bool = False) -> Source | None:
    """The newest intact checkpoint of an `output_dir`, if it has any."""
    latest = bundle.read_latest(folder, with_slots)
    return _from_bundle(*latest) if latest else None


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
        _without_random_head(arrays, prefix, run),
        files.fingerprint(f"{prefix}.index", whole=True),  # It has every tensor's checksum.
        model_config.read(config) if config else None,
        model_files.vocabulary_beside(locate, run),
        run,
        [releases.fingerprint([f"{prefix}.index"])],
    )


def _without_random_head(arrays: bundle.Arrays, name: str, run: Manifest) -> bundle.Arrays:
    """PERT's authors publish theirs with an MLM head that was never trained, as their README says.

    Under another name, such a head is known by its bias, which starts at zero.
    """
    bias = arrays.get("cls/predictions/output_bias")
    if bias is None or "job" in run or (bias.any() and not _BY_THE_AUTHORS.search(name)):
        return arrays
    log.info("The model's MLM head was never trained, so it is left out.")
    return {key: x for key, x in arrays.items() if not key.startswith("cls/predictions/")}


def _name_in_saved_model(key: str) -> str:
    return key.removeprefix("by_name/").split("/.ATTRIBUTES")[0].replace(".S", "/")


def _from_huggingface(name: str, weights: str, locate: Locate) -> Source:
    config = locate("config.json") or locate("bert_config.json")  # Its name until 2019.
    shape = model_config.read(config, is_huggingface=True) if config else None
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
    shards = huggingface.shards_of(weights, locate)
    arrays = huggingface.read(shards, architecture, families.of(described, config))
    if shape and "pert_run" not in described and (head := heads.among(arrays, problem)):
        limit = read_optional(locate("tokenizer_config.json")).get("model_max_length")
        if head.reads_pooler and isinstance(limit, int):  # It reads so much in transformers.
            run["max_seq_length"] = min(limit, shape.max_position_embeddings)
    fingerprint = "+".join(files.fingerprint(shard, whole=True) for shard in shards)
    vocabulary = model_files.vocabulary_beside(locate, {})
    model_files.refuse_changed(vocabulary, locate, run)
    arrays = _without_random_head(arrays, f"{name} {described.get('_name_or_path')}", run)
    return Source(name, arrays, fingerprint, shape, vocabulary, run, [releases.fingerprint(shards)])
