"""Reads what earlier releases of PERT saved: release 0.1, unless a function says otherwise.

The tests in `tests/releases` open files that each release wrote.
"""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pert_lib import fields, files

_SCORE = re.compile(r"(.+) = \s*(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?|nan)\s*")


def upgraded_run(run: Any) -> Any:
    """Adds `problem_type` to a `pert_run.json` from 0.1, which had only one kind of classifier."""
    if run.get("job") == "classification":
        run.setdefault("problem_type", "single_label_classification")
    return run


def fingerprint(paths: Iterable[str]) -> str:
    """Returns 0.1's fingerprint of an `init_checkpoint`: each file's size and first bytes."""
    return "+".join(files.fingerprint(path, whole=False) for path in paths)


def scores_in(path: str) -> dict[str, float]:
    """Parses `eval_results.txt`, the only file in which releases up to 0.3 kept a run's scores."""
    lines = files.read_lines(path) if files.is_file(path) else ()
    return {found[1]: float(found[2]) for found in map(_SCORE.fullmatch, lines) if found}


def retention(flags: Mapping[str, str]) -> tuple[int, int] | None:
    """Returns how many recent checkpoints to keep, and the interval of steps for permanent ones.

    Release 0.1 recorded these only in `flags.txt`. The result is None if either is missing there.
    """
    recent = flags.get("keep_checkpoint_max", "")
    every = flags.get("keep_checkpoint_every_steps", "")
    return (int(recent), int(every)) if recent.isdecimal() and every.isdecimal() else None


def shard_digests(sidecar: Mapping[str, Any]) -> list[str]:
    """Returns the hashes by which a run may have recorded a shard, the current kind first.

    A sidecar from 0.1 has only a "fingerprint", and no "digest".
    """
    return [sidecar[key] for key in ("digest", "fingerprint") if key in sidecar]


def shard_order(paths: Collection[str], patterns: str) -> list[str]:
    """Recovers the order in which a run read its shards, which 0.1 did not save.

    The order is that of the run's file `patterns` if they match all of `paths`. Otherwise `paths`
    keep their given order.
    """
    order = [
        x for pattern in fields.comma_list(patterns) for x in fnmatch.filter(sorted(paths), pattern)
    ]
    return order if set(order) == set(paths) else list(paths)
