"""Opens an `output_dir`, and begins or resumes the run in it."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import cast

from pert_lib import fields, files, log_file
from pert_lib.checkpoints import bundle, sources
from pert_lib.checkpoints.description import Description
from pert_lib.checkpoints.manifest import RUN_FILE, Manifest
from pert_lib.data.records import inspection
from pert_lib.messages import UserError
from pert_lib.settings.common import TrainingSettings
from pert_lib.training.run_folder import identity, retention
from pert_lib.training.run_folder.journal import Journal
from pert_lib.training.run_folder.paths import COUNTS_FILE, SETTINGS_FILE, RunPaths
from pert_lib.training.run_folder.retention import Retention
from pert_lib.training.run_folder.saver import Saver

_RECIPE = ("schedule", "chosen")


class RunFolder:
    """Every worker reads the folder. Only the chief writes to it, and only one job trains in it."""

    def __init__(
        self, settings: TrainingSettings, is_chief: bool, model: sources.Source | None = None
    ) -> None:
        """If `model` is given, it replaces both `init_checkpoint` and the folder's checkpoints."""
        self.path, self._settings, self._is_chief = settings.output_dir, settings, is_chief
        if is_chief:
            files.check_writable(self.path)
        self.paths = paths = RunPaths(settings)
        if is_chief:
            log_file.keep_in(self.path)
        self.journal = Journal(paths, is_chief, settings.do_train)
        self.saver = saver = Saver(paths, is_chief, Retention.asked_for(settings))
        if settings.do_train:
            # Try the lock, so that a second job is refused before it spends time reading its data.
            with saver.locked():
                pass
        self._steps = bundle.steps_in(self.path)
        self.latest = None if model else sources.open_latest(self.path, settings.do_train)
        self.is_resumed = bool(self.latest and settings.do_train)
        named = settings.init_checkpoint
        self.initial = model or (sources.open_source(named) if named else None)

    def open_records(self, patterns: str, setting: str) -> inspection.RecordSet:
        """Opens the record files, in the order that the run used when it began.

        Files without a sidecar have to be read to count their records, so the counts are cached in
        the folder.
        """
        path = self.paths.file(COUNTS_FILE)
        known = files.read_json_object(path) if files.is_file(path) else {}
        found = inspection.inspect(patterns, setting, known)
        if found.counted.keys() - known.keys() and self._is_chief:
            files.write_json(path, known | found.counted)
        if not self.latest:
            return found
        if "shards" in self.latest.run:
            return found.ordered_as(self.latest.run["shards"])
        return found.ordered_as_patterns(self.paths.earlier_settings().get(setting, ""))

    def source_to_use(self) -> sources.Source | None:
        """Returns the checkpoint to load.

        As in BERT, the folder's own checkpoint takes precedence over `init_checkpoint`. But in a
        job that does not train, `init_checkpoint` wins if it lies in this folder or is not the
        model that the run started from, because the user then evidently wants that model.
        """
        latest, initial = self.latest, self.initial
        if not latest or self._settings.do_train:
            return latest or initial
        if initial:
            is_other = not identity.began_from(latest, initial)
            # A pre-trained model cannot stand in for the fine-tuned one that the folder holds.
            can_serve = initial.is_fine_tuned or not latest.is_fine_tuned
            if self.paths.holds(initial.name) or (is_other and can_serve):
                return initial
        return sources.prefer_best(self.path, latest)

    def open_best(self) -> sources.Source | None:
        """Returns the best checkpoint to report from after training, if the run kept one."""
        description = self.saver.description
        return sources.open_best(self.path, description.run if description else Manifest())

    def release_weights(self) -> None:
        """Frees the checkpoints' arrays. Call this once the trainer has its own copy of them."""
        self.latest, self.initial = (
            x and sources.with_lazy_arrays(x) for x in (self.latest, self.initial)
        )

    @property
    def has_unfinished_run(self) -> bool:
        """Whether a run has begun here, and had not saved its last step when this job began."""
        if not self.latest:
            return files.is_file(self.paths.file(RUN_FILE))
        return self.latest.step < self.latest.run.get("schedule", {}).get("num_train_steps", 0)

    @property
    def _origin(self) -> sources.Source | None:
        """The model that the run starts from: `init_checkpoint`, unless it is in this folder."""
        return None if not self.initial or self.paths.holds(self.initial.name) else self.initial

    def check_same_run(self, new: Description) -> None:
        """Refuses to mix two runs in one folder."""
        if self.latest:
            identity.check(self.path, self.latest, new, self._origin)
            keeps_best = new.run.get("keeps_best", self._settings.keep_best_checkpoint)
            identity.check_dev_set(self.path, self.latest, new, keeps_best)
            identity.check_can_go_on(self.path, self.latest, new)

    @contextlib.contextmanager
    def training(self, description: Description, settings: TrainingSettings) -> Iterator[None]:
        """Locks the folder against other jobs for the block, and begins or resumes the run."""
        with self.saver.locked(), contextlib.closing(self.journal):
            if self._is_chief and bundle.steps_in(self.path) != self._steps:
                raise UserError(
                    f"Another job trained in {self.path} while this one was starting. Choose "
                    "another `output_dir`."
                )
            self.begin_training(description, settings)
            yield
        self._steps = bundle.steps_in(self.path)

    def begin_training(self, description: Description, settings: TrainingSettings) -> None:
        """Records the run that is about to begin or resume. `settings` must be fully resolved."""
        latest, keeping = self.latest, Retention.asked_for(settings)
        if latest:
            earlier = self.paths.earlier_settings()
            keeping = Retention.resumed(latest.run, earlier, self._settings, self._steps)
            self.journal.resume_at(latest.step)
        run = latest.run.copy() if latest else Manifest(init=None)
        run |= identity.identify(description, self._origin)
        if not latest and self.initial and "license" in self.initial.run:
            run["license"] = self.initial.run["license"]
        run["retention"] = keeping.as_saved()
        run["keeps_best"] = settings.keep_best_checkpoint
        last_step = run.get("schedule", {}).get("num_train_steps")
        is_finished = latest and last_step and latest.step >= last_step
        # The run is already complete and this command trains nothing, so keep the record of the
        # settings that it was really trained with.
        if latest and is_finished:
            run["keeps_best"] |= latest.run.get("keeps_best", True)
            run |= cast(Manifest, {key: x for key, x in latest.run.items() if key in _RECIPE})
        spare = self.paths.user_owned_files(description, None if latest else self.initial)
        self.saver.begin(dataclasses.replace(description, run=run), keeping, spare)
        if not (is_finished and self.paths.earlier_settings()):
            values = fields.flag_values(settings)
            # A chosen precision is for training only. Read back as a flag, it would also apply to
            # evaluation.
            if "precision" in settings.chosen:
                del values["precision"]
            arguments = fields.as_arguments(values)
            self.journal.write(SETTINGS_FILE, "\n".join(arguments) + "\n")
        # The previous job may have stopped after saving a checkpoint but before deleting old ones.
        if latest and self._is_chief:
            retention.tidy(self.path, bundle.step_of(latest.name), keeping)
