"""What `--help` prints: the flags of a first run, and then the others in groups."""

import dataclasses
import re
import textwrap
from typing import Any

from pert_lib import configs, fields, flag_text
from pert_lib.settings.base import Settings

PRESET = f"A flag file to start from; other flags win. {', '.join(configs.names('.flags'))}."
ONLY_CHECK = "Check the flags, and stop."
VERBOSITY = "With 1, the terminal shows all that the log file gets."
_FIRST = "first run"
_WIDTH, _INDENT = 100, " " * 6


def page(kind: type[Settings], usage: str) -> str:
    """The help text. The required flags, and those in `usage`'s first command, come first."""
    command = re.search(r"^python (.*\\\n)*.*", usage, re.MULTILINE)
    shown = re.findall(r"--(\w+)", command[0]) if command else []
    groups: dict[str, list[str]] = {name: [] for name in (_FIRST, *fields.GROUPS)}
    for field in fields.flags_of(kind):
        is_required = field.metadata["required"] and field.metadata["unless"] not in shown
        is_first = is_required or field.name in shown
        groups[_FIRST if is_first else field.metadata["group"]].append(_describe(field, kind))
    groups["other"] += [_entry("preset", PRESET), _entry("only_check_args", ONLY_CHECK)]
    groups["other"].append(_entry("verbosity", VERBOSITY))
    sections = (f"{name.capitalize()}:\n" + "\n".join(x) for name, x in groups.items() if x)
    ending = "A switch such as --name is turned off with --name=false. --flagfile=FILE reads flags."
    ending += "\nIn a list with commas, write \\, for a comma inside an item."
    return "\n\n".join([usage, *sections, ending])


def _describe(field: dataclasses.Field[Any], kind: type[Settings]) -> str:
    text, choices = flag_text.with_flags(field.metadata["text"]), field.metadata["choices"]
    if field.name in kind.CHOSEN:
        text += " Default: chosen for the model and the data."
    elif field.default is not None and field.default is not False and field.default != "":
        text += f" Default: {field.default}."
    return _entry(f"{field.name}={'|'.join(choices)}" if choices else field.name, text)


def _entry(name: str, text: str) -> str:
    lines = textwrap.wrap(text, _WIDTH, initial_indent=_INDENT, subsequent_indent=_INDENT)
    return "\n".join([f"  --{name}", *lines])
