"""What all settings do: take a user's values, check them, and remember who decided each."""

import dataclasses
import difflib
import math
import numbers
import os
import typing
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar, Self

from pert_lib import configs, fields
from pert_lib.messages import UserError, listing

_SWITCH_VALUES = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_TYPES_IN_WORDS = {bool: "true or false", int: "a whole number", float: "a number"}
# Other libraries' names for our settings, used to suggest the right one.
_ELSEWHERE = {
    "lr": "learning_rate", "epochs": "num_train_epochs", "batch_size": "train_batch_size",
    "model": "init_checkpoint", "seed": "random_seed", "max_length": "max_seq_length",
    "max_steps": "num_train_steps", "dev": "eval_file", "eval_dataset": "eval_file",
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Settings:
    """The base class of every job's settings.

    `given` names the settings that the user supplied, which are never overridden. `chosen` names
    those that a recipe filled in. The first choice of a setting stands.
    """

    SCRIPT: ClassVar[str]  # The command that takes these settings as flags.
    CHOSEN: ClassVar[Collection[str]] = ()  # The settings that a recipe may choose, for `--help`.

    given: frozenset[str] = dataclasses.field(default=frozenset(), compare=False, kw_only=True)
    chosen: frozenset[str] = dataclasses.field(default=frozenset(), compare=False, kw_only=True)
    has_preset: bool = dataclasses.field(default=False, compare=False, kw_only=True)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Builds settings from a user's values, as text or Python values. None means left out."""
        known = {field.name: field for field in fields.flags_of(cls)}
        for preset in (presets := _presets_in(values)):
            if configs.values_of(preset).keys() - known.keys():
                raise UserError(f"`preset={preset}` is for {configs.script_of(preset)}.")
        values = {name: x for name, x in with_presets(values).items() if name != "preset"}

        if unknown := [name for name in values if name not in known]:
            raise UserError(f"There is no setting {unknown[0]!r}.{nearest(unknown[0], known)}")
        converted = {name: _converted(known[name], x) for name, x in values.items()}
        for name, field in known.items():
            is_needed = field.metadata["required"] and not converted.get(field.metadata["unless"])
            if is_needed and not converted.get(name):
                raise UserError(f"`{name}` is required. {field.metadata['text']}")
        return cls(**converted, given=frozenset(converted), has_preset=bool(presets))

    def __post_init__(self) -> None:
        for field in fields.flags_of(self):
            if (value := getattr(self, field.name)) is not None and field.name not in self.chosen:
                _check_limits(field, value)

    @property
    def keras_backend(self) -> str | None:
        """The Keras back end that the job needs, or None if it runs no model in this process."""
        return None

    def is_given(self, name: str) -> bool:
        """Whether the user set `name`, by a flag, a keyword or a preset."""
        is_set = name in self.given or getattr(self, name) != getattr(type(self), name)
        return is_set and name not in self.chosen

    def is_decided(self, name: str) -> bool:
        """Whether the user set `name`, or a recipe has already chosen it."""
        return self.is_given(name) or name in self.chosen

    def choosing(self, values: Mapping[str, Any]) -> Self:
        """A copy with `values` applied to the settings that are neither given nor chosen yet."""
        free = {name: value for name, value in values.items() if not self.is_decided(name)}
        return dataclasses.replace(self, **free, chosen=self.chosen | set(free))

    def filling(self, values: Mapping[str, Any]) -> Self:
        """A copy with `values` applied to the settings that are still None."""
        gaps = {name: value for name, value in values.items() if getattr(self, name) is None}
        return dataclasses.replace(self, **gaps, chosen=self.chosen | set(gaps))


def with_presets(values: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the values of each `preset`, which explicit values override. Drops any None."""
    found: dict[str, Any] = {}
    for preset in _presets_in(values):
        found |= configs.values_of(preset)
    return found | {name: x for name, x in values.items() if x is not None}


def _presets_in(values: Mapping[str, Any]) -> list[str]:
    return fields.comma_list(as_text(values.get("preset") or "", "preset"))


def all_names() -> set[str]:
    """The names of all the settings in the `Settings` subclasses imported so far."""
    names, kinds = {"preset"}, [Settings]
    while kinds:
        kind = kinds.pop()
        names.update(field.name for field in fields.flags_of(kind))
        kinds += kind.__subclasses__()
    return names


def nearest(name: str, known: Collection[str]) -> str:
    """A sentence that suggests what a mistyped name meant, or nothing."""
    usual = _ELSEWHERE.get(name)
    close = [usual] if usual and usual in known else difflib.get_close_matches(name, list(known), 2)
    return f" Did you mean `{'` or `'.join(close)}`?" if close else ""


def as_text(value: object, name: str) -> str:
    """Converts a Python value to flag text: [1, 2] gives "1,2", and {"a": 1} gives "a=1"."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, numbers.Number):
        return str(value)
    if isinstance(value, Mapping):
        return fields.with_commas(f"{key}={as_text(x, name)}" for key, x in value.items())
    if not isinstance(value, Iterable) or isinstance(value, bytes):
        hint = ' Put your code in a file, and pass "file.py:name".' if callable(value) else ""
        raise UserError(f"`{name}` cannot be {value!r:.40}.{hint}")
    return fields.with_commas(as_text(item, name) for item in value)


def _converted(field: dataclasses.Field, value: object) -> Any:
    kind = (typing.get_args(field.type) or (field.type,))[0]
    if kind is str:
        text = as_text(value, field.name)
        return text.lower() if field.metadata["choices"] else text
    try:
        # Going through text refuses 2.5 as a whole number, and keeps a float32's 3e-5 as it reads.
        return _SWITCH_VALUES[str(value).lower()] if kind is bool else kind(str(value))
    except (KeyError, ValueError):
        raise UserError(f"`{field.name}={value}` must be {_TYPES_IN_WORDS[kind]}.") from None


def _check_limits(field: dataclasses.Field, value: Any) -> None:
    setting, choices = f"`{field.name}={value}`", field.metadata["choices"]
    low, high = field.metadata["bounds"]
    if choices and value not in choices:
        raise UserError(f"{setting} must be one of {listing(choices, 20)}.")
    if isinstance(value, float) and not math.isfinite(value):
        raise UserError(f"`{field.name}` must be a finite number, not {value}.")
    if low is not None and value < low:
        raise UserError(f"{setting} must be at least {low}.")
    if high is not None and value > high:
        raise UserError(f"{setting} must be at most {high}.")
