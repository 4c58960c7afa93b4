"""Writes a run's checkpoints. Only the chief does, and only while it holds the folder's lock."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator

import numpy as np

from pert_lib.checkpoints import bundle
from pert_lib.checkpoints.description import BEST_FOLDER, Description
from pert_lib.checkpoints.manifest import FORMAT_VERSION, Manifest
from pert_lib.files import locks
from pert_lib.messages import UserError
from pert_lib.training.run_folder import retention
from pert_lib.training.run_folder.paths import RunPaths
from pert_lib.training.run_folder.retention import Retention

_START_AFRESH = "in a new `output_dir`, with a lower `learning_rate` or a longer warm-up"


class Saver:
    def __init__(self, paths: RunPaths, is_chief: bool, keeping: Retention) -> None:
        self._paths, self._is_chief, self._keeping = paths, is_chief, keeping
        self._confirm_lock: Callable[[], None] = lambda: None
        self.description: Description | None = None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other jobs from training in the folder for the block."""
        refusal = (
            f"Another job is training in {self._paths.path}. Wait for it to end, or choose "
            "another `output_dir`."
        )
        with contextlib.ExitStack() as stack:
            if self._is_chief:
                lock = locks.hold(self._paths.file(".claim"), refusal)
                self._confirm_lock = stack.enter_context(lock)
            yield

    def begin(self, description: Description, keeping: Retention, spare: Collection[str]) -> None:
        """Writes the run's description, except the files in `spare`, which are the user's own."""
        self.description, self._keeping = description, keeping
        if self._is_chief:
            self._confirm_lock()
            description.write(self._paths.path, spare)

    def amend(self, entries: Manifest) -> None:
        """Adds entries found after training to the manifest, both here and in the best folder."""
        best = self._paths.file(BEST_FOLDER)
        if self._is_chief and self.description and entries:
            self._confirm_lock()
            self.description = dataclasses.replace(
                self.description, run=self.description.run | entries
            )
            for folder in filter(bundle.steps_in, (self._paths.path, best)):
                self.description.write(folder, spare=self.description.model_files)

    def save(self, arrays: bundle.Arrays) -> None:
        """Writes a checkpoint, and only then removes those that are no longer wanted."""
        if not all(np.isfinite(array).all() for array in arrays.values()):
            step = int(arrays["global_step"])
            raise UserError(f"The weights of step {step} are not finite. {self.remedy(step - 1)}")
        if self._is_chief:
            self._confirm_lock()
            _write(self._paths.path, arrays, self._keeping)

    def save_best(self, arrays: bundle.Arrays, entries: Manifest) -> None:
        if self._is_chief and self.description:
            self._confirm_lock()
            own = dataclasses.replace(self.description, run=self.description.run | entries)
            own.write(self._paths.file(BEST_FOLDER))
            _write(self._paths.file(BEST_FOLDER), arrays, None)

    def keep_only_last(self, step: int) -> None:
        """Removes the checkpoints that were there in case the one of `step` should be damaged."""
        if self._is_chief:
            self._confirm_lock()
            retention.tidy(self._paths.path, step, dataclasses.replace(self._keeping, recent=1))

    def remedy(self, sound_step: int) -> str:
        """Returns advice for a run that diverged at some point after it reached `sound_step`."""
        if not (saved := bundle.steps_in(self._paths.path)):
            return "Nothing was saved. Try a lower `learning_rate` or a longer warm-up."
        if saved[-1] >= sound_step:
            return (
                f"The checkpoint of step {saved[-1]} may be the cause, and this folder would "
                f"resume from it. Start again {_START_AFRESH}."
            )
        return (
            f"The checkpoint of step {saved[-1]} is intact, but may already be diverging. It is "
            f"safest to start again {_START_AFRESH}."
        )


def _write(folder: str, arrays: bundle.Arrays, keeping: Retention | None) -> None:
    step = int(arrays["global_step"])
    prefix = bundle.prefix_for(folder, step)
    bundle.remove(prefix)  # Clear any partial or damaged checkpoint of the same step.
    bundle.write(prefix, {**arrays, bundle.VERSION_KEY: np.array(FORMAT_VERSION)})
    retention.tidy(folder, step, keeping)
