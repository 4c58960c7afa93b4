"""One run of an experiment: a job's settings, and the folder that its results go to."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from pert_lib import files, flag_text
from pert_lib.data.records import shards
from pert_lib.messages import UserError
from pert_lib.settings.base import Settings
from pert_lib.settings.records import RecordSettings
from pert_lib.training.run_folder import results


@dataclasses.dataclass(frozen=True)
class Run:
    row: str = dataclasses.field(compare=False)  # Rows that are alike share a run.
    title: str = dataclasses.field(compare=False)
    settings: Settings
    values: Mapping[str, Any]  # What `settings` were made from, with any preset by its name.
    folder: str  # See `provenance`.
    fingerprints: Mapping[str, str]  # Of the data files, when the folder was named after them.

    @classmethod
    def of(
        cls,
        row: str,
        title: str,
        kind: type[Settings],
        values: Mapping[str, Any],
        folder: str,
        fingerprints: Mapping[str, str] | None = None,
    ) -> "Run":
        """The settings are checked now, so that a slip does not wait for the runs before it."""
        if kind is RecordSettings:
            values = {**values, "output_file": files.join(folder, "train.tfrecord")}
        else:
            values = {**values, "output_dir": folder}
        try:
            settings = kind.of(values)
        except UserError as error:
            raise UserError(f"Row {row}: {kind.SCRIPT} would fail. {error}") from None
        return cls(row, title, settings, values, folder, fingerprints or {})

    @property
    def is_done(self) -> bool:
        """Judged by the job's last file, so a run that the user started by hand counts too."""
        if isinstance(settings := self.settings, RecordSettings):
            first_shard = shards.paths_for(settings.output_file, settings.num_shards)[0]
            return files.is_file(shards.sidecar_path(first_shard))
        return files.is_file(files.join(self.folder, results.RESULTS_FILE))

    @property
    def scores(self) -> dict[str, float]:
        return results.saved_scores(self.folder)

    @property
    def log_file(self) -> str:
        return files.join(self.folder, "log.txt")

    @property
    def command(self) -> str:
        """What a person would type to do the same."""
        return flag_text.as_command(self.settings.SCRIPT, self.values)
