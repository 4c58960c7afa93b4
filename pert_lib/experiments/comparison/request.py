"""Checks what a comparison is asked to do, as far as that needs no TensorFlow."""

import dataclasses
import importlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pert_lib import cli, fields, files
from pert_lib.checkpoints.manifest import TEXTS_FILE
from pert_lib.experiments import passed_flags
from pert_lib.experiments.comparison import script_choice
from pert_lib.messages import UserError

REPORTS = ("comparison.json", "comparison.md", "comparison.svg")
ORIGIN_FILE = "origin.txt"  # Marks a `best_model` as a comparison's, which the next may replace.
_SET_FOR_EACH_RUN = (
    "init_checkpoint", "random_seed", "train_file", "eval_file", "eval_splits", "data_dir",
    "output_dir", "do_train", "do_eval", "only_check_args",
)  # fmt: skip
# These decide the dev set or how it is scored. The last two last as long as the process.
_SAME_IN_EVERY_ROW = (
    "eval_fraction", "max_eval_examples", "task_name", "processor", "problem_type", "labels",
    "text_column", "text_b_column", "label_column", "text_field", "input_format", "segmenter",
    "ltp_model", "error_rate", "error_shapes", "max_span_words", "scoring_rule",
    "version_2_with_negative", "backend", "deterministic_ops",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `run_experiments.py` that a comparison takes."""

    train_file: str
    eval_file: str | None
    checkpoints: str | None
    output_dir: str
    num_seeds: int | None
    script: str | None
    metric: str | None
    finetuning_flags: str
    keep_checkpoints: bool
    dry_run: bool
    encoding: str = "utf-8"

    @property
    def best_model(self) -> str:
        return files.join(self.output_dir, "best_model")


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    checkpoint: str
    flags: Mapping[str, object]  # Its own, over `finetuning_flags`.


@dataclasses.dataclass(frozen=True)
class Request:
    options: Options
    script: str
    rows: Sequence[Row]
    seeds: range


def check(options: Options) -> Request:
    shared = passed_flags.parse(options.finetuning_flags, "--finetuning_flags", _SET_FOR_EACH_RUN)
    if options.encoding != Options.encoding:
        shared = {"encoding": options.encoding, **shared}
    rows = _rows(options.checkpoints or "", shared)
    _check_paths(options)
    tuned = [x for x in rows if files.is_file(files.join(x.checkpoint, TEXTS_FILE))]
    if tuned and not options.eval_file and len({row.checkpoint for row in rows}) > 1:
        raise UserError(
            f"{tuned[0].checkpoint} is fine-tuned already, and may have seen the rows to be "
            "set aside. Pass an --eval_file that no row's model was trained on."
        )
    script = options.script or script_choice.choose(
        options.train_file, passed_flags.resolved(rows[0].flags)
    )
    usual = _settings(script, shared, "--finetuning_flags")
    for row in rows:
        own = _settings(script, row.flags, f"Row {row.name}")
        for name in _SAME_IN_EVERY_ROW:
            if getattr(own, name, None) != getattr(usual, name, None):
                raise UserError(
                    f"Row {row.name} has its own --{name}, but all rows must be scored alike. "
                    "Put it in --finetuning_flags."
                )
    return Request(options, script, rows, range(1, (options.num_seeds or 5) + 1))


def _check_paths(options: Options) -> None:
    data = options.train_file, options.eval_file
    for path in filter(None, data):
        if files.is_stream(path):
            raise UserError(f"{path} is a pipe, but every run reads it. Save it to a file.")
        files.require_file(path)
    files.refuse_overwriting((files.join(options.output_dir, name) for name in REPORTS), data)
    if (names := files.names_in(options.best_model)) and ORIGIN_FILE not in names:
        raise UserError(
            f"{options.best_model} is not from a comparison, and would be replaced. Move it, or "
            "choose another --output_dir."
        )


def _rows(checkpoints: str, shared: Mapping[str, object]) -> list[Row]:
    rows: dict[str, Row] = {}
    # A flag's value may hold commas, in single quotes.
    for item in filter(str.strip, re.findall(r"(?:='[^']*'|[^,])+", checkpoints)):
        item = item.strip()
        model, *own = re.split(r"\s+(?=--)", item, maxsplit=1)
        name, _, path = model.partition("=") if "=" in model else (item, "", model)
        name, path = name.strip(), path.strip()
        if not name or not path or not name.isprintable() or model.startswith("--"):
            raise UserError(f"--checkpoints: {item!r} must read NAME=model, and then any flags.")
        if name in rows:
            raise UserError(f"--checkpoints has two rows named {name}. Give each its own name.")
        flags = passed_flags.parse("".join(own), f"Row {name}", _SET_FOR_EACH_RUN)
        rows[name] = Row(name, path, {**shared, **flags})
    if not rows:
        raise UserError("Give the models to compare: --checkpoints=before=MODEL,after=MODEL.")
    return list(rows.values())


def _settings(script: str, flags: Mapping[str, object], origin: str) -> Any:
    arguments = fields.as_arguments({**flags, "output_dir": "unused"})
    try:
        return cli.parse(importlib.import_module(script).Flags, arguments)
    except UserError as error:
        raise UserError(f"{origin}: {script} would fail. {error}") from None
