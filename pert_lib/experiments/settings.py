"""The settings of `run_experiments.py`."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

from pert_lib import fields, files, flag_text
from pert_lib.experiments import rows
from pert_lib.experiments.paper.tables import TABLES
from pert_lib.fields import setting
from pert_lib.messages import UserError, listing
from pert_lib.settings import base
from pert_lib.settings.common import EncodingSettings
from pert_lib.tasks.catalog import BY_SCRIPT

_FOR_TABLES = ("table", "data_dir", "corpus", "data_flags", "pretraining_flags", "tasks")
_FOR_COMPARISONS = ("eval_file", "script", "metric")
SET_FOR_EACH_RUN = {
    "data_flags": ("input_file", "output_file"),
    "pretraining_flags": ("input_file", "output_dir"),
    "finetuning_flags": (
        "init_checkpoint", "random_seed", "train_file", "eval_splits", "output_dir",
    ),
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class ExperimentSettings(EncodingSettings):
    SCRIPT: ClassVar = "run_experiments"

    table: str = setting(
        None,
        "One of the paper's tables, Figure 2, or all that have a miniature. For your own data, "
        "give `train_file` instead.",
        choices=(*TABLES, "all"),
        required=True,
        unless="train_file",
        group="other",
    )
    scale: str = setting(
        "full",
        "A miniature pre-trains small models on `corpus`, and checks the table's claims on them.",
        choices=("full", "miniature"),
        group="other",
    )
    data_dir: str = setting(
        None,
        "A table's data sets, as docs/reference/paper.md lays them out.",
        group="other",
        required=True,
        unless="train_file",
    )
    output_dir: str = setting(None, "Where runs and tables go.", required=True)
    checkpoints: str | None = setting(
        None,
        "Models as ROW=path, with commas. Flags for one row may follow its path. With "
        "`train_file`, the first is the baseline. With `table`, a row of the paper's gets its "
        "figures alongside, and a bare path is PERT-base, or the first row of Tables 10 to 12.",
    )
    corpus: str | None = setting(None, "Text to pre-train on, for Tables 10 to 12 or a miniature.")
    num_seeds: int | None = setting(
        None, "Runs per cell. Default: the paper's, 3 for a miniature, 5 for a comparison.", low=1
    )
    data_flags: str = setting("", "More flags for create_pretraining_data.py, in one string.")
    pretraining_flags: str = setting("", "More flags for run_pretraining.py, in one string.")
    finetuning_flags: str = setting("", "More flags for every fine-tuning run, in one string.")
    keep_checkpoints: bool = setting(False, "Keep the fine-tuned model of every run.")
    dry_run: bool = setting(
        False, "Print the commands, and stop. For a full-size table, also count steps and FLOPs."
    )
    tasks: str | None = setting(
        None, "Run only these of the table's tasks, with commas: mrpc,cola."
    )
    train_file: str | None = setting(None, "Your own data, to compare the checkpoints on.")
    eval_file: str | None = setting(
        None, "The dev set of a comparison. Default: a part of `train_file`."
    )
    script: str | None = setting(
        None, "What fine-tunes. Default: as the file shows.", choices=tuple(BY_SCRIPT)
    )
    metric: str | None = setting(
        None, "The score to compare: macro_f1, loss... Default: the task's."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        mode, others = (
            ("train_file", _FOR_TABLES) if self.train_file else ("table", _FOR_COMPARISONS)
        )
        if stray := next((name for name in others if getattr(self, name)), None):
            raise UserError(f"`{stray}` does not go with `{mode}`.")
        if self.train_file and self.is_miniature:
            raise UserError("`scale` does not go with `train_file`.")
        if self.table == "all" and not self.is_miniature:
            raise UserError("`table=all` needs `scale=miniature`. At full size, name one table.")
        if self.is_miniature and (self.checkpoints or not self.corpus):
            raise UserError(
                "A miniature pre-trains all its models. Give it Chinese text as `corpus`, and no "
                "`checkpoints`."
            )

    @property
    def is_miniature(self) -> bool:
        return self.scale == "miniature"

    @property
    def keras_backend(self) -> str | None:
        """Comparisons and miniatures fine-tune in this process. Other runs have their own."""
        if not (self.train_file or self.is_miniature):
            return None
        values = base.with_presets(self.passed_on("finetuning_flags"))
        return str(values.get("backend", "tensorflow")).lower()

    def tasks_among(self, known: Sequence[str]) -> list[str]:
        """The tasks that the user asked for, or else all that the table has."""
        tasks = fields.comma_list((self.tasks or "").lower()) or list(known)
        if unknown := [task for task in tasks if task not in known]:
            raise UserError(
                f"`tasks`: this {'miniature' if self.is_miniature else 'table'} has no "
                f"{listing(unknown)}. Use {listing(known, 20)}."
            )
        return tasks

    def require_data_dir(self) -> None:
        if not files.is_folder(self.data_dir):
            raise UserError(f"`data_dir`: {self.data_dir} is not a folder.")

    def checked_flags(self, name: str) -> dict[str, Any]:
        """Like `passed_on`, but refuses a flag that a table sets for each run, such as the seed."""
        values = self.passed_on(name)
        rows.refuse_reserved(values, SET_FOR_EACH_RUN[name], f"`{name}`")
        return values

    def passed_on(self, name: str) -> dict[str, Any]:
        """Parses the setting `name`: `data_flags`, `pretraining_flags` or `finetuning_flags`.

        The experiment's own `encoding` is added, unless those flags give another.
        """
        values = flag_text.read(getattr(self, name), f"`{name}`")
        if self.encoding != EncodingSettings.encoding:
            return {"encoding": self.encoding, **values}
        return values
