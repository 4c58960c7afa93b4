"""Names a run's folder by a digest of all its inputs, so that no stale result is reused."""

import hashlib
import json
from collections.abc import Mapping

from pert_lib import configs, files, user_code
from pert_lib.checkpoints import model_files, sources
from pert_lib.messages import log
from pert_lib.settings import base
from pert_lib.tasks import split

# The settings that name files, apart from those that the grid sets and accounts for.
_FILE_FLAGS = (
    "bert_config_file",
    "vocab_file",
    "eval_file",
    "clean_file",
    "unlabelled_file",
    "teacher",
    "ltp_model",
    "processor",
    "permutation_rule",
    "objective_class",
)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def of_model(source: sources.Source) -> str:
    config, vocabulary = source.config, source.vocabulary
    tokenizer = vocabulary and [vocabulary.digest, vocabulary.settings]
    return _digest([source.fingerprint, config and config.to_dict(), tokenizer])


def folder_for(stem: str, values: Mapping[str, object], inputs: object, earlier: object) -> str:
    """The folder of a run: `stem`, followed by a digest of its settings and its inputs.

    `inputs` identifies the model and the data. `earlier` identifies them as release 0.1 did, so
    that a folder from that release is found and reused.
    """
    if files.is_folder(folder := f"{stem}-{_digest([values, earlier])}"):
        log.warning(
            "%s is from a release that did not record what its preset held. Remove it to have it "
            "run again.", folder,
        )  # fmt: skip
        return folder
    settings = {name: str(value) for name, value in base.with_presets(values).items()}
    contents = {name: _contents(name, settings[name]) for name in _FILE_FLAGS if name in settings}
    # Pre-training starts from the user's checkpoint, which `inputs` does not cover.
    if "input_file" in values and "init_checkpoint" in settings:
        contents["init"] = of_model(sources.open_source(settings["init_checkpoint"]))
    return f"{stem}-{_digest([settings, contents, inputs])}"


def _contents(flag: str, value: str) -> object:
    """Fingerprints the files that a setting names. A hub name has none: its name is the key."""
    if flag == "vocab_file" and files.is_folder(value):
        vocabulary = model_files.load_vocabulary(value, None)
        return vocabulary.digest, vocabulary.settings
    if flag in ("permutation_rule", "objective_class") and value:
        user_code.load(value, flag)
        return user_code.digest(value)
    if flag == "teacher":
        return of_model(sources.open_source(value))
    if flag in ("eval_file", "unlabelled_file"):
        paths = split.files_of(value) if split.is_one_split(value) else files.expand(value, flag)
        return [files.fingerprint(path, whole=True) for path in paths]
    path = value.rpartition(":")[0] if flag == "processor" else configs.model_file(value)
    paths = [files.join(path, x) for x in files.names_in(path)] if path else []
    return [files.fingerprint(x, whole=True) for x in (path, *paths) if files.is_file(x)]
