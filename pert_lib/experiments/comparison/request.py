"""Checks what a comparison is asked to do, as far as that needs no TensorFlow."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from pert_lib import files
from pert_lib.experiments.comparison import task_choice
from pert_lib.experiments.rows import Row, refuse_reserved
from pert_lib.experiments.settings import ExperimentSettings
from pert_lib.messages import UserError
from pert_lib.settings import base
from pert_lib.tasks import split
from pert_lib.tasks.catalog import BY_SCRIPT
from pert_lib.tasks.settings import TaskSettings

REPORTS = ("comparison.json", "comparison.md", "comparison.svg")
# Marks a `best_model` folder as written by a comparison, so the next comparison may replace it.
ORIGIN_FILE = "origin.txt"
_SET_FOR_EACH_RUN = (
    "init_checkpoint", "random_seed", "train_file", "eval_file", "eval_splits", "data_dir",
    "output_dir", "do_train", "do_eval", "jackknife_groups",
)  # fmt: skip
# These settings decide the dev set or how it is scored. The last two cannot change within a
# process, and all rows run in one.
_SAME_IN_EVERY_ROW = (
    "eval_fraction", "max_eval_examples", "task_name", "processor", "problem_type", "labels",
    "text_column", "text_b_column", "label_column", "text_field", "input_format", "segmenter",
    "ltp_model", "error_rate", "error_shapes", "max_span_words", "scoring_rule",
    "version_2_with_negative", "num_folds", "backend", "deterministic_ops",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class ComparisonRequest:
    settings: ExperimentSettings
    kind: type[TaskSettings]
    rows: Sequence[Row]  # Each row's values are the shared ones, overridden by its own.


def best_model_in(output_dir: str) -> str:
    return files.join(output_dir, "best_model")


def check(
    settings: ExperimentSettings, rows: Sequence[Row], shared: Mapping[str, Any]
) -> ComparisonRequest:
    """Validates the rows and finds their task. `shared` has fine-tuning settings for all rows."""
    if not rows:
        raise UserError("Give the models to compare: `checkpoints=before=MODEL,after=MODEL`.")
    refuse_reserved(shared, _SET_FOR_EACH_RUN, "`finetuning_flags`")
    for row in rows:
        refuse_reserved(row.values, _SET_FOR_EACH_RUN, f"Row {row.name}")
    rows = [row._replace(values={**shared, **row.values}) for row in rows]

    _check_paths(settings)
    if settings.script:
        kind = BY_SCRIPT[settings.script]
    else:
        with files.using_encoding(settings.encoding):
            kind = task_choice.choose(settings.train_file or "", base.with_presets(rows[0].values))
    usual = _settings(kind, shared, "")
    for row in rows:
        own = _settings(kind, row.values, f"Row {row.name}: ")
        for name in _SAME_IN_EVERY_ROW:
            if getattr(own, name, None) != getattr(usual, name, None):
                raise UserError(
                    f"Row {row.name} has its own `{name}`, but all rows must be scored alike. "
                    "Put it in `finetuning_flags`."
                )
    return ComparisonRequest(settings, kind, rows)


def _check_paths(settings: ExperimentSettings) -> None:
    data = settings.train_file, settings.eval_file
    for path in filter(None, data):
        if files.is_stream(path):
            raise UserError(f"{path} is a pipe, but every run reads it. Save it to a file.")
        for part in split.files_of(path):
            files.require_file(part)
    files.refuse_overwriting((files.join(settings.output_dir, name) for name in REPORTS), data)
    best_model = best_model_in(settings.output_dir)
    if (names := files.names_in(best_model)) and ORIGIN_FILE not in names:
        raise UserError(
            f"{best_model} is not from a comparison, and would be replaced. Move it, or choose "
            "another `output_dir`."
        )


def _settings(kind: type[TaskSettings], values: Mapping[str, Any], origin: str) -> TaskSettings:
    try:
        return kind.of({**values, "output_dir": "unused"})
    except UserError as error:
        raise UserError(f"{origin}{kind.SCRIPT} would fail. {error}") from None
