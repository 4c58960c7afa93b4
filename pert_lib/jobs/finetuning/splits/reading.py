"""Finds and reads the files of the labelled splits."""

import random
from typing import Any

from pert_lib import fields, files
from pert_lib.messages import UserError, log
from pert_lib.settings.finetuning import FinetuningSettings
from pert_lib.tasks.split import MissingSplit, Split, optional_split
from pert_lib.tasks.task import Task


def read(task: Task, settings: FinetuningSettings, name: str, path: str | None) -> list[Any]:
    split = Split(name, path, settings.data_dir, labelled=True)
    examples = list(task.read(split))
    split.require_examples(len(examples))
    log.debug("Read %s %s examples.", f"{len(examples):,}", name)
    return examples


def is_missing(task: Task, settings: FinetuningSettings, name: str, path: str | None) -> bool:
    try:
        return task.reads_files and not _locate(task, settings, name, path)
    except MissingSplit:
        return True


def scored_paths(task: Task, settings: FinetuningSettings) -> dict[str, str | None]:
    """Maps each split to score to its file. None means that it is to be found in `data_dir`."""
    usual = {"dev": settings.eval_file, "test": settings.predict_file}
    paths: dict[str, str | None] = {}
    for item in fields.comma_list(settings.eval_splits):
        name, _, path = item.partition("=")
        paths[name] = path or usual.get(name)
    if not paths and settings.asks_for_dev:
        paths["dev"] = settings.eval_file
        for name in () if settings.eval_file else task.extra_splits:
            with optional_split():
                paths[name] = _locate(task, settings, name, None)
    path = settings.predict_file or ""
    if settings.do_predict and path in paths.values() and files.is_stream(path):
        raise UserError(f"{path} is a pipe, but is to be scored and predicted. Save it to a file.")
    return paths


def sample(examples: list[Any], limit: int | None) -> list[Any]:
    """At most `limit` examples, in their original order. `random_seed` does not affect which."""
    if not limit or limit >= len(examples):
        return examples
    log.info("Using a sample of %s.", f"{limit:,}")
    return [examples[i] for i in sorted(random.Random(0).sample(range(len(examples)), limit))]


def _locate(task: Task, settings: FinetuningSettings, name: str, path: str | None) -> str:
    split = Split(name, path, settings.data_dir, labelled=True)
    return split.locate(task.preferred_files(name))
