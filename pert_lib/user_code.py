"""Finds a class or a function in a user's own Python file.

Only a flag or a keyword names such a file. A name that was saved with records or with a model
is never run, since those may come from a stranger.
"""

import functools
import importlib
import os
import runpy
import sys
from typing import Any

from pert_lib import files
from pert_lib.messages import UserError


def load(reference: str, setting: str) -> Any:
    """Loads the object that `reference` names, as file.py:name or module:name.

    `setting` is the setting that supplied the reference, for the error message.
    """
    place, _, name = reference.rpartition(":")
    try:
        if place.endswith(".py"):
            return _run(os.path.abspath(place), digest(reference))[name]
        return vars(importlib.import_module(place))[name]
    except (ImportError, OSError, KeyError, ValueError) as error:
        raise UserError(
            f"`{setting}={reference}` must name a file.py:Class or file.py:function ({error!r})."
        ) from None


def digest(reference: str) -> str:
    """A fingerprint of the referenced name and its file. Files that it imports are not covered."""
    place, _, name = reference.rpartition(":")
    path = place if place.endswith(".py") else importlib.import_module(place).__file__
    return f"{name} {files.fingerprint(str(path), whole=True)}"


@functools.cache
def _run(path: str, digest: str) -> dict[str, Any]:
    """The `digest` is part of the cache's key, so that a notebook sees an edited file."""
    if (folder := os.path.dirname(path)) not in sys.path:
        sys.path.append(folder)
    return runpy.run_path(path)
