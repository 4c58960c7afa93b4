"""What `--help` prints: the flags of a first run, and then the others in groups."""

import dataclasses
import re
import textwrap
from collections.abc import Mapping
from typing import Any

from pert_lib import configs, fields, settings

PRESET = f"A flag file to start from; other flags win. {', '.join(configs.names('.flags'))}."
ONLY_CHECK = "Check the flags, and stop."
_FIRST = "first run"
_WIDTH, _INDENT = 100, " " * 6


def with_flags(message: str, kind: type) -> str:
    """The library names a setting as `name` or `name=value`. Here, it is a flag."""
    kinds = kind, settings.PretrainingSettings, settings.FinetuningSettings
    names = "|".join({field.name for each in kinds for field in fields.flags_of(each)})
    return re.sub(rf"`((?:{names}|preset)(?:=[^`]*)?)`", r"--\1", message)


def with_keywords(message: str, renamed: Mapping[str, str]) -> str:
    """The other way, for Python, where some flags are arguments of other names."""
    message = re.sub(r"flag (?=--)| \(--help lists the flags\)", "", message)
    message = re.sub(r"--finetuning_flags: | Flags for fine-tuning go in \S+", "", message)
    message = re.sub(r"(?<![\w-])--([a-z]\w+(?:=\S*[^\s.,:;])?)", r"`\1`", message)
    return re.sub(r"`(\w+)`", lambda match: f"`{renamed.get(match[1], match[1])}`", message)


def page(kind: type, usage: str) -> str:
    """A first run's flags are those that are required, or in the first command of `usage`."""
    command = re.search(r"^python (.*\\\n)*.*", usage, re.MULTILINE)
    shown = re.findall(r"--(\w+)", command[0]) if command else []
    groups: dict[str, list[str]] = {name: [] for name in (_FIRST, *fields.GROUPS)}
    for field in fields.flags_of(kind):
        is_required = field.metadata["required"] and field.metadata["unless"] not in shown
        is_first = is_required or field.name in shown
        groups[_FIRST if is_first else field.metadata["group"]].append(_describe(field, kind))
    groups["other"] += [_entry("preset", PRESET), _entry("only_check_args", ONLY_CHECK)]
    sections = (f"{name.capitalize()}:\n" + "\n".join(x) for name, x in groups.items() if x)
    ending = "A switch such as --name is turned off with --name=false. --flagfile=FILE reads flags."
    return "\n\n".join([usage, *sections, ending])


def _describe(field: dataclasses.Field[Any], kind: type) -> str:
    text, choices = with_flags(field.metadata["text"], kind), field.metadata["choices"]
    if field.name in getattr(kind, "CHOSEN", ()):
        text += " Default: chosen for the model and the data."
    elif field.default is not None and field.default is not False and field.default != "":
        text += f" Default: {field.default}."
    return _entry(f"{field.name}={'|'.join(choices)}" if choices else field.name, text)


def _entry(name: str, text: str) -> str:
    lines = textwrap.wrap(text, _WIDTH, initial_indent=_INDENT, subsequent_indent=_INDENT)
    return "\n".join([f"  --{name}", *lines])
