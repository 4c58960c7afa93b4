"""Runs the project's scripts as a user would."""

import importlib
import subprocess
import sys
from collections.abc import Mapping

from pert_lib import fields, flag_text


def run_here(script: str, flags: Mapping[str, object]) -> None:
    """In this process, so that TensorFlow is imported once."""
    print(f"\n$ {flag_text.as_command(script, flags)}", file=sys.stderr)
    importlib.import_module(script).main(fields.as_arguments(flags))


def run(script: str, flags: Mapping[str, object]) -> None:
    subprocess.run([sys.executable, "-m", script, *fields.as_arguments(flags)], check=True)
