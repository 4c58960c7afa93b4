"""Runs the project's scripts as a user would, and names the two models that most jobs use."""

import importlib
import resource
import subprocess
import sys
from collections.abc import Mapping

from pert_lib import fields, flag_text

TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def run_here(script: str, flags: Mapping[str, object]) -> None:
    """In this process, so that TensorFlow is imported once."""
    print(f"\n$ {flag_text.as_command(script, flags)}", file=sys.stderr)
    importlib.import_module(script).main(fields.as_arguments(flags))


def run(script: str, flags: Mapping[str, object]) -> None:
    subprocess.run([sys.executable, "-m", script, *fields.as_arguments(flags)], check=True)


def cpu_seconds(script: str, flags: Mapping[str, object]) -> float:
    """Runs a script, and returns its CPU time, which counts no waiting for other programs."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(script, flags)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
