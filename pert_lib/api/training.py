"""Training from Python. The keywords are the flags of the scripts."""

import gc
import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

import keras

from pert_lib import fields, files
from pert_lib.api import scripts
from pert_lib.api.data import Data
from pert_lib.api.model import Model, load
from pert_lib.experiments.comparison.results import Comparison
from pert_lib.messages import UserError
from pert_lib.tasks.split import is_one_split

_COMPARING = ("run_experiments", "compare")
_OF_A_COMPARISON = {
    "output_dir", "eval_file", "num_seeds", "metric", "keep_checkpoints", "encoding",
    "finetuning_flags", "script",
}  # fmt: skip


def pretrain(corpus: Data, **keywords: Any) -> Model:
    """As `run_pretraining.py`. Each string of a list is a document."""
    return _trained(scripts.PRETRAINING, {"input_file": ("corpus", corpus)}, keywords)


def finetune(task: str, train: Data, **keywords: Any) -> Model:
    """As the script of `task`: classification, entities, questions or word_order."""
    flag = "data_dir" if _holds_splits(train) else "train_file"
    return _trained(scripts.script_for(task), {flag: ("train", train)}, keywords)


def _holds_splits(train: Data) -> bool:
    if not isinstance(train, str | os.PathLike):
        return False
    return files.is_folder(path := os.fspath(train)) and not is_one_split(path)


def _trained(
    script: tuple[str, str], own: Mapping[str, tuple[str, Data]], keywords: Mapping[str, Any]
) -> Model:
    try:
        scripts.run(script, own, {"do_train": True, **keywords})
    finally:
        gc.collect()  # A traced model is full of cycles.
    return load(keywords["output_dir"])


def compare(
    train: Data, checkpoints: Mapping[str, Any], task: str | None = None, **keywords: Any
) -> Comparison:
    """As `run_experiments.py` does on your own data. The first of `checkpoints` is the baseline.

    Each is a path, a hub name or a loaded model, or a dict of `init_checkpoint` and keywords for
    that row alone. A keyword of fine-tuning goes to every run.
    """
    if not isinstance(checkpoints, Mapping) or not checkpoints:
        raise UserError("`checkpoints` must be a dict, as in {'before': model, 'after': other}.")
    script = scripts.script_for(task)[0] if task else None
    candidates = [script] if script else [name for name, _ in scripts.TASKS.values()]
    known = set().union(*map(scripts.keywords_of, candidates))
    scripts.check_known(keywords, known | _OF_A_COMPARISON)
    shared = {name: keywords.pop(name) for name in keywords.copy() if name not in _OF_A_COMPARISON}
    if keras.backend.backend() != "tensorflow":
        shared.setdefault("backend", keras.backend.backend())
    keywords["finetuning_flags"] = f"{keywords.get('finetuning_flags') or ''}{_as_flags(shared)}"
    rows = []
    for name, row in checkpoints.items():
        values = dict(row) if isinstance(row, Mapping) else {"init_checkpoint": row}
        scripts.check_known(values, known)
        model = values.pop("init_checkpoint", None)
        if not isinstance(model, str | os.PathLike):
            raise UserError(f"`checkpoints`: {name!r} needs a model, or an `init_checkpoint`.")
        if re.search("[,=]", f"{name}{os.fspath(model)}"):
            raise UserError(f"`checkpoints`: {name!r} and its model's path cannot hold , or =.")
        rows.append(f"{name}={os.fspath(model)}{_as_flags(values)}")
    own = {"train_file": ("train", train), "checkpoints": ("checkpoints", ",".join(rows))}
    if script:
        own["script"] = "task", script
    return scripts.run(_COMPARING, own, keywords)


def _as_flags(values: Mapping[str, Any]) -> str:
    texts = {name: scripts.as_text(x, name) for name, x in values.items() if x is not None}
    # Quotes keep a value's commas from ending its row.
    quoted = {
        name: f"'{x}'" if shlex.quote(x) == x else shlex.quote(x) for name, x in texts.items()
    }
    return "".join(f" {argument}" for argument in fields.as_arguments(quoted))
