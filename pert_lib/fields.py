"""Dataclass fields that describe themselves, so that each can be a flag and a keyword."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

_Settings = TypeVar("_Settings")
GROUPS = ("data", "model", "objective", "training", "evaluation", "devices", "other")


def setting(
    default: Any,
    text: str,
    *,
    choices: Sequence[str] = (),
    low: float | None = None,
    high: float | None = None,
    required: bool = False,
    unless: str = "",
    group: str = "data",
    training_only: bool = False,
) -> Any:
    """A dataclass field with its help `text` and its limits. Its annotation gives its type.

    A `required` field may be left out if the field that `unless` names is given. `--help` lists the
    field under its `group`. A `training_only` field has no effect on an evaluation.
    """
    metadata = {
        "text": text,
        "choices": choices,
        "bounds": (low, high),
        "required": required,
        "unless": unless,
        "group": group,
        "training_only": training_only,
    }
    return dataclasses.field(default=default, metadata=metadata)


for_model = functools.partial(setting, group="model")
for_objective = functools.partial(setting, group="objective")
for_training = functools.partial(setting, group="training", training_only=True)
for_evaluation = functools.partial(setting, group="evaluation")
for_devices = functools.partial(setting, group="devices")


def flags_of(kind: Any) -> list[dataclasses.Field]:
    return [field for field in dataclasses.fields(kind) if field.metadata]


def flag_values(settings: Any) -> dict[str, Any]:
    return {field.name: getattr(settings, field.name) for field in flags_of(settings)}


def subset(settings: Any, kind: type[_Settings], **overrides: Any) -> _Settings:
    """Builds the dataclass `kind`, taking each field from the setting of the same name."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: x for name, x in vars(settings).items() if name in names} | overrides)


def comma_list(value: str | None) -> list[str]:
    """The items of a list in a flag. A comma inside an item has a backslash before it."""
    items = re.split(r"(?<!\\),", value or "")
    return [item.strip().replace("\\,", ",") for item in items if item.strip()]


def with_commas(items: Iterable[str]) -> str:
    """The inverse of `comma_list`."""
    return ",".join(item.replace(",", "\\,") for item in items)


def as_arguments(values: Mapping[str, Any]) -> list[str]:
    """Formats values as `--name=value`, for a command line or a run's `flags.txt`."""
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def from_arguments(arguments: Iterable[str]) -> dict[str, Any]:
    """The inverse of `as_arguments`. A bare `--name` gives True, and `--noname` gives False."""
    values: dict[str, Any] = {}
    for argument in arguments:
        name, equals, value = argument.lstrip("-").partition("=")
        if equals:
            values[name] = value
        else:
            values[name.removeprefix("no")] = not name.startswith("no")
    return values
