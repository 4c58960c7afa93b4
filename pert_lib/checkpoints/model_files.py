"""Finds the files that accompany a model's weights, in a folder or on the hub.

This module does not need TensorFlow.
"""

import dataclasses
import posixpath
import re
from collections.abc import Sequence

from pert_lib import files
from pert_lib.checkpoints import manifest, tokenizer_files
from pert_lib.checkpoints.tokenizer_files import Locate
from pert_lib.files import hub
from pert_lib.messages import UserError, log
from pert_lib.text.vocabulary import Vocabulary
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary, has_accents

CONFIG_FILES = ("bert_config.json", "pert_config.json", "config.json")
WEIGHT_FILES = ("model.safetensors", "tf_model.h5")
# These are tried last, so that a run that started from another weight file in the same folder finds
# that same file when it resumes.
OTHER_WEIGHT_FILES = (
    "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json",
)  # fmt: skip
_NAMES = (manifest.RUN_FILE, "checkpoint", *CONFIG_FILES, *tokenizer_files.NAMES)
_WEIGHTS = re.compile(r"(tf_|pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin|h5)(\.index\.json)?")


def prefix_of(path: str) -> str:
    """The prefix of the checkpoint that a file belongs to."""
    return re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path)


def locator(source: str) -> Locate:
    if files.is_folder(source):
        return in_folder(source)
    return lambda name: hub.download(source, name)


def in_folder(folder: str) -> Locate:
    return lambda name: path if files.is_file(path := files.join(folder, name)) else None


def vocabulary_beside(locate: Locate, run: manifest.Manifest) -> Vocabulary | None:
    vocabulary = tokenizer_files.read(locate)
    refuse_changed(vocabulary, locate, run)
    return vocabulary and vocabulary.with_settings(run)


def refuse_changed(vocabulary: Vocabulary | None, locate: Locate, run: manifest.Manifest) -> None:
    stamp, path = run.get("vocabulary"), vocabulary and locate(vocabulary.FILE)
    if vocabulary and stamp and path and not vocabulary.has_prefix(stamp):
        raise UserError(
            f"{path} is not the vocabulary that the model was trained with, so its results would "
            "be wrong. Put that one back. To train on with another, name it as `vocab_file`."
        )


def for_new_run(vocabulary: Vocabulary, run: manifest.Manifest) -> Vocabulary:
    """Turns on lower-casing for a new run if a supposedly cased vocabulary has no capitals.

    bert-base-chinese is published that way, and every capital letter would become [UNK].
    """
    if not isinstance(vocabulary, WordPieceVocabulary):
        return vocabulary
    if vocabulary.do_lower_case or vocabulary.is_cased or "do_lower_case" in run:
        return vocabulary
    log.debug("The vocabulary has no capitals, so the text is lower-cased.")
    return dataclasses.replace(vocabulary, do_lower_case=True)


def rules_path(vocab_file: str) -> str:
    """Returns the file in which create_vocabulary.py saves a vocab.txt's tokenizer settings."""
    return f"{vocab_file}.json"


def _read_alone(path: str) -> Vocabulary:
    if path.endswith(".json") and files.is_file(path):
        return tokenizer_files.read_json(path, in_folder(posixpath.dirname(path)))
    vocabulary = WordPieceVocabulary.read(path, None)
    saved = manifest.read(rules_path(path) if files.is_file(rules_path(path)) else None)
    if saved.get("vocabulary") == vocabulary.stamp:
        return vocabulary.with_settings(saved)
    has_many_marks = sum(map(has_accents, vocabulary.tokens)) > len(vocabulary.tokens) / 20
    # Many accented tokens mean that the vocabulary was built without stripping accents, and was
    # then copied without its settings file.
    if vocabulary.do_lower_case and has_many_marks:
        return vocabulary.with_settings({"tokenizer": {"strip_accents": False}})
    return vocabulary


def load_vocabulary(
    source: str, do_lower_case: bool | None, setting: str = "vocab_file", is_new_run: bool = True
) -> Vocabulary:
    """Reads a `vocab.txt` or a `tokenizer.json`, or that of a model's folder or hub name."""
    if files.is_folder(source) or (not files.is_file(source) and hub.is_name(source)):
        locate = locator(source)
        run = manifest.read(locate(manifest.RUN_FILE))
        if not (vocabulary := vocabulary_beside(locate, run)):
            raise UserError(f"`{setting}`: {source} has no vocab.txt or tokenizer.json.")
        if is_new_run and do_lower_case is None:
            return for_new_run(vocabulary, run)
        return vocabulary.with_casing(do_lower_case)
    return _read_alone(source).with_casing(do_lower_case)


def refuse_changing_a_model(output: str) -> None:
    """Refuses an output that a model in the same folder would take for one of its own files."""
    folder, name = posixpath.split(output)
    names = files.names_in(folder)
    is_model = any(x.endswith((".index", ".onnx")) or _WEIGHTS.fullmatch(x) for x in names)
    if name in _NAMES and (is_model or manifest.RUN_FILE in names):
        raise UserError(f"{output} would change the model beside it. Write to another folder.")


def refuse_overwriting(outputs: Sequence[str], *models: str | None) -> None:
    """Refuses an output that is a file of one of `models`: each a file, a prefix or a folder."""
    inputs = []
    for model in filter(None, models):
        folder = model if files.is_folder(model) else posixpath.dirname(model)
        names = files.names_in(folder)
        wanted = set(_NAMES) | {prefix_of(x) for x in names if x.endswith(".index")}
        wanted.update(filter(_WEIGHTS.fullmatch, names))
        inputs += [model, *(files.join(folder, x) for x in names if prefix_of(x) in wanted)]
    files.refuse_overwriting(outputs, inputs)
