"""Presets: model shapes (`*.json`) and absl flag files (`*.flags`), found by name."""

from pathlib import Path
from typing import Any

from pert_lib import fields
from pert_lib.messages import UserError

_FOLDER = Path(__file__).parent
EVERYDAY_CHINESE = str(_FOLDER / "everyday_zh.txt")  # Model-written, for demo_wor.py.


def names(suffix: str) -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob(f"*{suffix}"))


def _lines_of(preset: str) -> list[str]:
    if preset not in names(".flags"):
        raise UserError(f"`preset={preset}` is unknown. Use one of: {', '.join(names('.flags'))}.")
    return (_FOLDER / f"{preset}.flags").read_text("utf-8").splitlines()


def values_of(preset: str) -> dict[str, Any]:
    return fields.from_arguments(x for x in _lines_of(preset) if x and not x.startswith("#"))


def script_of(preset: str) -> str:
    """Each flag file opens with a comment that names it."""
    return _lines_of(preset)[0].removeprefix("# ").partition(":")[0]


def model_file(name_or_path: str) -> str:
    """The file of a preset model shape. Anything else is taken for a path and returned as it is."""
    return str(_FOLDER / f"{name_or_path}.json") if name_or_path in names(".json") else name_or_path
