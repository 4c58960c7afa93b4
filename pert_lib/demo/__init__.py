"""Helpers and displays for the two demo scripts."""

import os
from collections.abc import Mapping
from typing import TypeVar

from pert_lib import files, flag_text
from pert_lib.messages import log
from pert_lib.settings.base import Settings

_Settings = TypeVar("_Settings", bound=Settings)


def announced(kind: type[_Settings], values: Mapping[str, object]) -> _Settings:
    """Logs the command that is equivalent to a step of the demo, and returns its settings."""
    log.info("\n$ %s", flag_text.as_command(kind.SCRIPT, values))
    return kind.of(values)


def new_folder(parent: str) -> str:
    taken = [int(name) for name in files.names_in(parent) if name.isdecimal()]
    return os.path.join(parent, str(max(taken, default=0) + 1))
