"""Opens any kind of model that `init_checkpoint` can name, as a `Source`."""

import collections
import dataclasses
import functools
import posixpath
import re
from collections.abc import Sequence
from typing import cast

from pert_config import BertConfig, LinearScope
from pert_lib import files, objective_kinds, releases
from pert_lib.checkpoints import (
    bundle,
    families,
    huggingface,
    manifest,
    mean_pooling,
    model_config,
    model_files,
    weights,
)
from pert_lib.checkpoints.description import BEST_FOLDER
from pert_lib.checkpoints.manifest import RUN_FILE, Manifest
from pert_lib.checkpoints.tokenizer_files import Locate, read_optional
from pert_lib.files import hub
from pert_lib.messages import UserError, log
from pert_lib.text.vocabulary import Vocabulary

_OFFICIAL_PERT_NAME = re.compile(r"(chinese|english)[-_]pert[-_](base|large)", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Source:
    """What was read from a checkpoint: its weights under BERT's names, and the files beside it."""

    name: str
    arrays: bundle.Arrays
    fingerprint: str
    config: BertConfig | None
    vocabulary: Vocabulary | None
    run: Manifest
    earlier_fingerprints: Sequence[str] = ()  # See `releases.fingerprint`.

    @property
    def step(self) -> int:
        return int(self.arrays.get("global_step", 0))

    @property
    def is_fine_tuned(self) -> bool:
        is_of_a_task = self.run.get("job") not in (None, *objective_kinds.OBJECTIVES)
        return is_of_a_task or weights.has_linear_head(self.arrays)

    def labels(self, size: int) -> Sequence[str] | None:
        """The names of a head's `size` outputs, unless they are Hugging Face's placeholders."""
        labels = self.run.get("labels") or ()
        is_named = not all(re.fullmatch(r"LABEL_\d+", label) for label in labels)
        if is_named and not len(set(labels)) == len(labels) == size:
            log.warning(
                "The labels %s do not name the head's %d outputs, so they are not used.",
                list(labels),
                size,
            )
            return None
        return labels if is_named else None


def with_lazy_arrays(source: Source) -> Source:
    """Returns a copy of `source` that holds no arrays, and rereads them from disk on first use."""
    return dataclasses.replace(source, arrays=cast(bundle.Arrays, _ReadOnDemand(source.name)))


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
    # Check the model type first, to avoid downloading gigabytes of weights that PERT cannot run.
    family = families.of(read_optional(config := locate("config.json")), config)
    for name in model_files.WEIGHT_FILES:
        if (family is families.BERT or not name.endswith(".h5")) and (path := locate(name)):
            return _from_huggingface(source, path, locate)
    if locate("saved_model.pb"):
        return open_source(files.join(source, "variables", "variables"))
    indexes = [name for name in files.names_in(source) if name.endswith(".index")]
    if len(indexes) == 1:
        return open_source(files.join(source, indexes[0]))
    for name in model_files.OTHER_WEIGHT_FILES:
        if path := locate(name):
            return _from_huggingface(source, path, locate)
    if files.is_file(files.join(source, "model.onnx")):
        raise UserError(
            f"`init_checkpoint`: {source} is an ONNX export, which only predicts, through api.load "
            "in Python. Pass the model that it was made from."
        )
    raise UserError(
        f"`init_checkpoint`: {source} must hold one checkpoint (*.index), a model.safetensors, a "
        "pytorch_model.bin or a tf_model.h5. If it has several checkpoints, name one's prefix."
    )


def open_best(folder: str, run: Manifest) -> Source | None:
    """Returns the best checkpoint in an `output_dir`, if there is one and it belongs to `run`."""
    best = open_latest(files.join(folder, BEST_FOLDER)) if run.get("keeps_best", True) else None
    is_its_own = best and all(best.run.get(key) == run.get(key) for key in ("data", "labels"))
    return best if is_its_own else None


def prefer_best(folder: str, latest: Source) -> Source:
    """Returns the run's best checkpoint, or else `latest`: the one whose scores are reported."""
    if latest.run.get("finished") is False:
        log.warning("The run in %s is unfinished. Its training command resumes it.", folder)
    if not (best := open_best(folder, latest.run)):
        return latest
    log.debug(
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
    shape = model_config.read(config) if config else None
    arrays, shape = mean_pooling.without_extra_layer(arrays, shape)
    return Source(
        prefix,
        _without_random_head(arrays, prefix, run),
        # The index holds every tensor's checksum, so its hash covers all the weights.
        files.fingerprint(f"{prefix}.index", whole=True),
        shape,
        model_files.vocabulary_beside(locate, run),
        run,
        [releases.fingerprint([f"{prefix}.index"])],
    )


def _without_random_head(arrays: bundle.Arrays, name: str, run: Manifest) -> bundle.Arrays:
    """Drops an MLM head that was never trained.

    The PERT paper's authors publish their models with such a head, as their README says. Their
    models are recognised by name. In any other model, the sign is an output bias that is still all
    zeros, as it was initialised.
    """
    bias = arrays.get("cls/predictions/output_bias")
    if bias is None or "job" in run or (bias.any() and not _OFFICIAL_PERT_NAME.search(name)):
        return arrays
    log.info("The model's MLM head was never trained, so it is left out.")
    return {key: x for key, x in arrays.items() if not key.startswith("cls/predictions/")}


def _name_in_saved_model(key: str) -> str:
    return key.removeprefix("by_name/").split("/.ATTRIBUTES")[0].replace(".S", "/")


def _license_in_card(locate: Locate) -> str | None:
    """The `license` in the metadata at the top of a model's README.md."""
    try:
        card = files.read_text(path) if (path := locate("README.md")) else ""
    except UserError:  # The model works without its card, which an offline cache may lack.
        return None
    metadata = card.split("---")[1] if card.startswith("---") else ""
    found = re.search(r"""^license:[ \t]*(?:\n\s*- )?["']?([\w.-]+)""", metadata, re.MULTILINE)
    return found[1] if found else None


def _from_huggingface(name: str, path: str, locate: Locate) -> Source:
    # Until 2019, Hugging Face's config file was called bert_config.json.
    config = locate("config.json") or locate("bert_config.json")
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
    if license_name := _license_in_card(locate):
        run["license"] = license_name
    shards = huggingface.shards_of(path, locate)
    arrays = huggingface.read(shards, architecture, family := families.of(described, config))
    first_position = model_config.first_position(described, config)
    arrays = huggingface.with_positions_from(arrays, first_position, 0)
    if shape and shape.embedding_width == shape.hidden_size:
        # ELECTRA-base ships a projection of its embeddings, which transformers does not use either.
        arrays = {
            k: x for k, x in arrays.items() if not k.startswith("bert/embeddings/projection/")
        }
    arrays, shape = mean_pooling.without_extra_layer(arrays, shape)
    is_classifier = weights.linear_names(LinearScope.CLASSIFICATION)[0] in arrays
    if shape and is_classifier and "pert_run" not in described:
        # Truncate inputs at the same length as transformers would.
        limit = read_optional(locate("tokenizer_config.json")).get("model_max_length")
        if isinstance(limit, int):
            run["max_seq_length"] = min(limit, shape.max_position_embeddings)
    fingerprint = "+".join(files.fingerprint(shard, whole=True) for shard in shards)
    vocabulary = model_files.vocabulary_beside(locate, {})
    model_files.refuse_changed(vocabulary, locate, run)
    if vocabulary and family.first_position(vocabulary.special.padding) != first_position:
        raise UserError(
            f"The pad_token_id in {config} is not its tokenizer's, {vocabulary.special.padding}. "
            "This family numbers positions from that id, so its outputs would be wrong."
        )
    arrays = _without_random_head(arrays, f"{name} {described.get('_name_or_path')}", run)
    return Source(name, arrays, fingerprint, shape, vocabulary, run, [releases.fingerprint(shards)])
