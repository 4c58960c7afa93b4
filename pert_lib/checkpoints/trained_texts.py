"""Saves hashes of a model's fine-tuning texts, so that later evaluations can detect leakage."""

import posixpath
from collections.abc import Collection

import numpy as np

from pert_lib import files
from pert_lib.checkpoints.manifest import TEXTS_FILE, Manifest
from pert_lib.messages import UserError


def write(folder: str, keys: Collection[int]) -> None:
    files.write(files.join(folder, TEXTS_FILE), np.array(list(keys), "<i8").tobytes())


def read(checkpoint: str, run: Manifest) -> list[int]:
    """Returns the hashes saved beside a checkpoint, in order. There are none if it saved none."""
    path = files.join(posixpath.dirname(checkpoint), TEXTS_FILE)
    if not run.keys() >= {"data", "trained_texts"} or not files.is_file(path):
        return []
    with files.reading(path), files.open_binary(path) as file:
        content = file.read()
    if len(content) < 8 * run["trained_texts"] or len(content) % 8:
        raise UserError(f"{path} is truncated. Copy it again.")
    return np.frombuffer(content, "<i8").tolist()
