"""Converts settings to and from command-line text, for messages and for flags in a string.

Jobs are started from settings objects, never from this text.
"""

import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

from absl import flags as absl_flags

from pert_lib import fields, messages
from pert_lib.messages import UserError
from pert_lib.settings import base

# One job's message may name another job's setting, and `base.all_names` knows only the settings
# classes that have been imported.
from pert_lib.settings import extraction, finetuning, pretraining  # isort: skip  # noqa: F401


def with_flags(message: str) -> str:
    """Rewrites each setting in a message as a flag: `vocab_file` becomes --vocab_file."""
    return messages.spelled(message, {name: name for name in base.all_names()}, "--{}")


def as_command(script: str, values: Mapping[str, object]) -> str:
    """The command that a user would type: a script in a checkout, or else its installed name."""
    is_script = os.path.isfile(f"{script}.py")
    program = ["python", f"{script}.py"] if is_script else [f"pert-{script.replace('_', '-')}"]
    return shlex.join([*program, *fields.as_arguments(values)])


def read(text: str, origin: str) -> dict[str, Any]:
    """Parses flags that a user wrote in one string. `origin` names that string in errors."""
    try:
        words = shlex.split(text)
    except ValueError:  # A quotation is not closed.
        words = [""]
    if not all(re.fullmatch(r"--\w+(=.*)?", word) for word in words):
        raise UserError(f"{origin} must read --name=value, with spaces between: {text!r}.")
    try:
        return fields.from_arguments(absl_flags.FlagValues().read_flags_from_files(words))
    except absl_flags.Error as error:
        raise UserError(f"{origin}: {error}") from None
