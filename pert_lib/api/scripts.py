"""Runs a script's job on keywords. They pass through its own parser, so both choose alike."""

import contextlib
import difflib
import hashlib
import importlib
import logging
import numbers
import os
import signal
from collections.abc import Iterable, Mapping
from typing import Any

import keras

from pert_lib import cli, fields, files
from pert_lib.api import data
from pert_lib.cli import manual
from pert_lib.messages import UserError, listing

# By task: its script, and that script's job.
TASKS = {
    "classification": ("run_classifier", "classify"),
    "entities": ("run_ner", "tag"),
    "questions": ("run_squad", "answer"),
    "word_order": ("run_wor", "recover"),
}
PRETRAINING = ("run_pretraining", "pretrain")
_OF_DATA = ("input_file", "train_file", "eval_file", "predict_file", "clean_file")
# What other libraries call a keyword.
_ELSEWHERE = {
    "lr": "learning_rate", "epochs": "num_train_epochs", "batch_size": "train_batch_size",
    "model": "init_checkpoint", "seed": "random_seed", "max_length": "max_seq_length",
    "max_steps": "num_train_steps", "dev": "eval_file", "eval_dataset": "eval_file",
}  # fmt: skip
_GIVE_NO_MODEL = ("plan_for", "predictions_file", "dry_run", "table")


def script_for(task: object) -> tuple[str, str]:
    if not isinstance(task, str) or task not in TASKS:
        raise UserError(f"`task` must be one of {listing(TASKS)}, not {task!r:.40}.")
    return TASKS[task]


def keywords_of(script: str) -> set[str]:
    names = {field.name for field in fields.flags_of(importlib.import_module(script).Flags)}
    return names.difference(_GIVE_NO_MODEL) | {"preset"}


def check_known(keywords: Iterable[str], known: set[str]) -> None:
    for name in keywords:
        if name not in known:
            usual = [x for x in [_ELSEWHERE.get(name)] if x in known]
            nearest = usual or difflib.get_close_matches(name, known, 2)
            hint = f" Did you mean `{'` or `'.join(nearest)}`?" * bool(nearest)
            raise UserError(f"`{name}` is not a keyword here.{hint}")


def as_text(value: object, keyword: str) -> str:
    """As a flag is written. A list has commas between its items, and a dict `name=value`."""
    if isinstance(value, str | os.PathLike | numbers.Number):
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if isinstance(value, Mapping):
        value = [f"{name}={as_text(x, keyword)}" for name, x in value.items()]
    if not isinstance(value, Iterable) or isinstance(value, bytes):
        raise UserError(f"`{keyword}` cannot be {value!r:.40}.")
    items = [as_text(item, keyword) for item in value]
    if stray := next((item for item in items if "," in item), None):
        raise UserError(f"`{keyword}`: an item cannot hold a comma, as {stray!r} does.")
    return ",".join(items)


def run(
    script: tuple[str, str],
    own: Mapping[str, tuple[str, object]],
    keywords: Mapping[str, Any],
    level: int = logging.INFO,
) -> Any:
    """`own` has the flags that the function's own arguments give: the argument's name and value."""
    module, known = importlib.import_module(script[0]), keywords_of(script[0])
    check_known(keywords, known)
    if twice := sorted(own.keys() & keywords.keys()):
        raise UserError(f"`{twice[0]}` is not a keyword here. `{own[twice[0]][0]}` gives it.")
    if not keywords.get("output_dir"):
        raise UserError("`output_dir` is required. The model goes there, and resumes from there.")
    names = {flag: name for flag, (name, _) in own.items()}
    usual = {"backend": keras.backend.backend()} if "backend" in known else {}
    given = usual | {k: x for k, x in keywords.items() if x is not None}
    given |= {flag: value for flag, (_, value) in own.items()}
    saved: dict[str, tuple[str, bytes]] = {}
    for flag in (x for x in _OF_DATA if x in given and not data.is_path(given[x])):
        content, suffix = data.as_file(given[flag], keyword := names.get(flag, flag))
        # Named by its contents, so that a repeated call is the same command, and resumes.
        name = f".{keyword}-{hashlib.sha256(content).hexdigest()[:12]}.{suffix}"
        given[flag] = files.join(as_text(given["output_dir"], "output_dir"), name)
        saved[given[flag]] = keyword, content

    def reworded(message: str) -> str:
        message = manual.with_keywords(message, names)
        for path, (keyword, _) in saved.items():
            message = message.replace(f"{path}, line", f"{path}, row").replace(path, f"`{keyword}`")
        return message

    arguments = fields.as_arguments({name: as_text(x, name) for name, x in given.items()})
    try:
        with contextlib.ExitStack() as stack:
            flags = cli.parse(module.Flags, arguments)
            files.check_writable(flags.output_dir)
            for path, (_, content) in saved.items():
                files.write(path, content)
                stack.callback(files.remove, path)
            stack.enter_context(cli.logging_to_terminal(reworded, level))
            stack.enter_context(files.data_in(flags.encoding))
            return getattr(module, script[1])(flags)
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:  # It has saved. A notebook's kernel must live on.
            raise KeyboardInterrupt from None
        raise
    except Exception as error:
        if (message := cli.explain(error)) is None:
            raise
        raise UserError(reworded(message)) from None
