"""One run of an experiment: a job's settings, and the folder that its results go to."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from pert_lib import files, flag_text
from pert_lib.checkpoints import manifest
from pert_lib.data.records import shards
from pert_lib.messages import UserError
from pert_lib.settings.base import Settings
from pert_lib.settings.records import RecordSettings
from pert_lib.training.run_folder import results


@dataclasses.dataclass(frozen=True)
class Run:
    # Not compared, since rows with identical settings share one run.
    row: str = dataclasses.field(compare=False)
    title: str = dataclasses.field(compare=False)
    settings: Settings
    # The values that `settings` was built from. A preset is not expanded.
    values: Mapping[str, Any]
    folder: str  # Named by `provenance.folder_for`.
    # The data files' fingerprints at the time when the folder was named.
    fingerprints: Mapping[str, str]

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
        """Builds and checks the settings, so that a mistake is found before any run starts."""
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
        """Whether the job's last output file exists, so that a run started by hand counts too."""
        if isinstance(settings := self.settings, RecordSettings):
            first_shard = shards.paths_for(settings.output_file, settings.num_shards)[0]
            return files.is_file(shards.sidecar_path(first_shard))
        names = files.names_in(self.folder)
        if results.TRAINING_SCORES_FILE in names or results.RESULTS_FILE not in names:
            return results.TRAINING_SCORES_FILE in names
        # Only a run of release 0.3 or earlier has ended without that file. In a later one, someone
        # has evaluated the run before its end.
        run_file = files.join(self.folder, manifest.RUN_FILE)
        return "finished" not in manifest.read(run_file if manifest.RUN_FILE in names else None)

    @property
    def scores(self) -> dict[str, float]:
        return results.training_scores(self.folder)

    @property
    def log_file(self) -> str:
        return files.join(self.folder, "log.txt")

    @property
    def command(self) -> str:
        """The shell command that does this run."""
        return flag_text.as_command(self.settings.SCRIPT, self.values)
