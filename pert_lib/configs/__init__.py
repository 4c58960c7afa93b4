"""Presets: model shapes (`*.json`) and absl flag files (`*.flags`), found by name."""

import re
from pathlib import Path

from pert_lib.messages import UserError

_FOLDER = Path(__file__).parent
EVERYDAY_CHINESE = str(_FOLDER / "everyday_zh.txt")  # Model-written, for demo_wor.py.


def names(suffix: str) -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob(f"*{suffix}"))


def flag_file(name: str) -> str:
    if name not in names(".flags"):
        raise UserError(f"`preset={name}` is unknown. Use one of: {', '.join(names('.flags'))}.")
    return str(_FOLDER / f"{name}.flags")


def flags_of(name: str) -> list[str]:
    return re.findall(r"^--(\w+)", Path(flag_file(name)).read_text("utf-8"), re.MULTILINE)


def script_of(name: str) -> str:
    """Each flag file opens with a comment that names it."""
    return Path(flag_file(name)).read_text("utf-8").removeprefix("# ").partition(":")[0]


def model_file(name_or_path: str) -> str:
    """The file of a preset model shape. Anything else is taken for a path and returned as it is."""
    return str(_FOLDER / f"{name_or_path}.json") if name_or_path in names(".json") else name_or_path
