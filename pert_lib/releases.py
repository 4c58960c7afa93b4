"""How what earlier releases stored is understood. Unless a function says otherwise, that is 0.1.

`tests/releases` opens what each release wrote.
"""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pert_lib import fields, files

_SCORE = re.compile(r"(.+) = \s*(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?|nan)\s*")


def upgraded_run(run: Any) -> Any:
    """There was one kind of classifier, so `pert_run.json` did not name it."""
    if run.get("job") == "classification":
        run.setdefault("problem_type", "single_label_classification")
    return run


def fingerprint(paths: Iterable[str]) -> str:
    """A run knew its `init_checkpoint` by the first bytes of its files."""
    return "+".join(files.fingerprint(path, whole=False) for path in paths)


def scores_in(path: str) -> dict[str, float]:
    """Up to 0.3, a run kept its scores only in `eval_results.txt`."""
    lines = files.read_lines(path) if files.is_file(path) else ()
    return {found[1]: float(found[2]) for found in map(_SCORE.fullmatch, lines) if found}


def retention(flags: Mapping[str, str]) -> tuple[int, int] | None:
    """Only `flags.txt` said how many recent checkpoints to keep, and at what interval others."""
    recent = flags.get("keep_checkpoint_max", "")
    every = flags.get("keep_checkpoint_every_steps", "")
    return (int(recent), int(every)) if recent.isdecimal() and every.isdecimal() else None


def shard_digests(sidecar: Mapping[str, Any]) -> list[str]:
    """What a run may know a shard by, today's first. A shard had only a fingerprint."""
    return [sidecar[key] for key in ("digest", "fingerprint") if key in sidecar]


def shard_order(paths: Collection[str], patterns: str) -> list[str]:
    """A run saved no order of its shards. It is that of its `patterns`, if those name them all."""
    order = [
        x for pattern in fields.comma_list(patterns) for x in fnmatch.filter(sorted(paths), pattern)
    ]
    return order if set(order) == set(paths) else list(paths)
