"""Rebuilds the dev set of a run from release 0.2 or earlier, by that release's rules."""

import collections
import hashlib
import posixpath
import random
from collections.abc import Hashable, Sequence
from typing import Any

from pert_lib import fields, files
from pert_lib.checkpoints.description import BEST_FOLDER
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.data import holdout
from pert_lib.tasks.word_order.read import Clean
from pert_lib.tasks.word_order.tags import reordered
from pert_lib.training.run_folder.paths import SETTINGS_FILE

_WORD_ORDER = "word_order"


def unrecorded_share(checkpoint: str, run: Manifest) -> float:
    """The share that such a run of run_wor.py held out, which only its `flags.txt` records."""
    folder = posixpath.dirname(checkpoint).removesuffix(f"/{BEST_FOLDER}")
    path = files.join(folder, SETTINGS_FILE)
    if run.get("job") != _WORD_ORDER or not files.is_file(path):
        return 0
    flags = fields.from_arguments(list(files.read_lines(path)))
    had_dev = (
        flags.get("eval_file") or flags.get("data_dir") or flags.get("input_format") == "tagged"
    )
    return 0 if had_dev else float(flags.get("eval_fraction", 0))


def marks(
    job: str, examples: Sequence[Any], rows: Sequence[tuple[Hashable, Hashable]], share: float
) -> list[bool]:
    """Whether each example is held out. `rows` has the stratum and the text of each example."""
    if job != _WORD_ORDER:
        return _by_stratum(rows, share)
    if not isinstance(examples[0], Clean):
        words = (" ".join(sorted(reordered(x.words, ()))).encode() for x in examples)
        draws = (int.from_bytes(hashlib.blake2b(x, digest_size=4).digest()) for x in words)
        return [draw < share * 2**32 for draw in draws]
    taken = [holdout.is_taken(x.document, share) for x in examples]
    sizes = [len(x.text) for x in examples]
    actual = sum(size * mark for size, mark in zip(sizes, taken, strict=True)) / sum(sizes)
    return [False] * len(taken) if holdout.is_far_off(actual, share) else taken


def _by_stratum(rows: Sequence[tuple[Hashable, Hashable]], share: float) -> list[bool]:
    first_strata: dict[Hashable, Hashable] = {}
    for stratum, text in rows:
        first_strata.setdefault(text, stratum)
    texts = collections.defaultdict(list)
    for text, stratum in first_strata.items():
        texts[stratum].append(text)
    rng, held = random.Random(0), set[Hashable]()
    for group in texts.values():
        held.update(rng.sample(group, min(max(round(share * len(group)), 1), len(group) - 1)))
    return [text in held for _, text in rows]
