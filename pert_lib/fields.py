"""Dataclass fields that describe themselves, so that a script can offer each one as a flag."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

_Settings = TypeVar("_Settings")
GROUPS = ("data", "model", "training", "evaluation", "devices", "other")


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
) -> Any:
    """A field with its meaning and its limits. Its annotation gives its type.

    A `required` one may be left out if the one that `unless` names is given. `--help` lists it
    under its `group`.
    """
    metadata = {"text": text, "choices": choices, "bounds": (low, high), "required": required}
    return dataclasses.field(
        default=default, metadata=metadata | {"unless": unless, "group": group}
    )


for_model = functools.partial(setting, group="model")
for_training = functools.partial(setting, group="training")
for_evaluation = functools.partial(setting, group="evaluation")
for_devices = functools.partial(setting, group="devices")


def flags_of(kind: Any) -> list[dataclasses.Field]:
    return [field for field in dataclasses.fields(kind) if field.metadata]


def flag_values(settings: Any) -> dict[str, Any]:
    return {field.name: getattr(settings, field.name) for field in flags_of(settings)}


def subset(settings: Any, kind: type[_Settings], **overrides: Any) -> _Settings:
    """Builds the dataclass `kind` from those of `settings` that have its fields' names."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: x for name, x in vars(settings).items() if name in names} | overrides)


def comma_list(value: str | None) -> list[str]:
    return [item.strip() for item in (value or "").split(",") if item.strip()]


def as_arguments(values: Mapping[str, Any]) -> list[str]:
    """As a command takes them, and as a run's `flags.txt` holds them."""
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def from_arguments(arguments: Sequence[str]) -> dict[str, str]:
    return dict(argument.lstrip("-").partition("=")[::2] for argument in arguments)
