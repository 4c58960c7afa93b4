"""Settings as people read and write them on a command line. No job is ever started this way."""

import re
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from absl import flags as absl_flags

from pert_lib import fields, messages
from pert_lib.messages import UserError
from pert_lib.settings import base

# A message of one job may name a setting of another, so `base.all_names` must know these.
from pert_lib.settings import extraction, finetuning, pretraining  # isort: skip  # noqa: F401


def with_flags(message: str) -> str:
    """Spells each setting that the message names as a flag."""
    return messages.spelled(message, {name: name for name in base.all_names()}, "--{}")


def as_command(script: str, values: Mapping[str, object]) -> str:
    """The command that a user would type: a script in a checkout, or else its installed name."""
    is_script = sys.argv[0].endswith(".py")
    program = ["python", f"{script}.py"] if is_script else [f"pert-{script.replace('_', '-')}"]
    return shlex.join([*program, *fields.as_arguments(values)])


def read(text: str, origin: str) -> dict[str, Any]:
    """The flags that a user wrote in one string. `origin` says where, for a message."""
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
