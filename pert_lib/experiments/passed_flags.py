"""Reads the flags that a user writes in one string, to be passed on to another script."""

import re
import shlex
from collections.abc import Mapping, Sequence

from absl import flags as absl_flags

from pert_lib import configs, fields
from pert_lib.messages import UserError


def parse(text: str, origin: str, reserved: Sequence[str] = ()) -> dict[str, object]:
    """`origin` says where the user wrote `text`, which may not hold the `reserved` flags."""
    try:
        matches = [re.fullmatch(r"--(no)?(\w+)(?:=(.*))?", word) for word in shlex.split(text)]
    except ValueError:
        matches = [None]
    if not all(match and not (match[1] and match[3]) for match in matches):
        raise UserError(f"{origin} must read --name=value, with spaces between: {text!r}.")
    flags = {m[2]: not m[1] if m[3] is None else m[3] for m in matches if m}
    if taken := [flag for flag in reserved if flag in flags]:
        raise UserError(f"{origin} may not hold --{taken[0]}, which is set for each run.")
    return dict(flags)


def resolved(flags: Mapping[str, object]) -> dict[str, str]:
    """The flags, with those that their preset and flag file hold."""
    arguments = fields.as_arguments(flags)
    if preset := flags.get("preset"):
        arguments.insert(0, f"--flagfile={configs.flag_file(str(preset))}")
    try:
        arguments = absl_flags.FlagValues().read_flags_from_files(arguments)
    except absl_flags.Error as error:
        raise UserError(str(error)) from None
    return fields.from_arguments(arguments)
