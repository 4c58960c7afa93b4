"""Finds a class or a function in a user's own Python file.

Only a flag or a keyword names such a file. A name that was saved with records or with a model
is never run, since those may come from a stranger.
"""

import contextlib
import functools
import importlib
import os
import runpy
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from pert_lib import files
from pert_lib.messages import UserError, listing


def load(reference: str, setting: str) -> Any:
    """Loads the object that `reference` names, as file.py:name or module:name.

    `setting` is the setting that supplied the reference, for the error message.
    """
    place, _, name = reference.rpartition(":")
    if not (place and name) or (place.endswith(".py") and not os.path.isfile(place)):
        missing = f" There is no file {place}." if place and name else ""
        raise UserError(
            f"`{setting}={reference}` must name a file.py:Class or file.py:function.{missing}"
        )
    with blamed(reference, setting):
        if place.endswith(".py"):
            defined = _run(os.path.abspath(place), digest(reference))
        else:
            defined = vars(importlib.import_module(place))
    if name not in defined:
        own = listing(x for x, value in defined.items() if callable(value) and x[0] != "_")
        raise UserError(f"`{setting}`: {place} defines no {name}. It has: {own or 'nothing'}.")
    return defined[name]


@contextlib.contextmanager
def blamed(reference: str, setting: str) -> Iterator[None]:
    """Turns an exception from the user's code into a message with their file and line."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        place = reference.rpartition(":")[0]
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == os.path.abspath(place)]
        where = f" at {place}, line {own[-1].lineno}" if own else ""
        reason = " ".join(str(error).split())[:400]
        raise UserError(
            f"`{setting}={reference}` raised {type(error).__name__}{where} ({reason})."
        ) from error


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
