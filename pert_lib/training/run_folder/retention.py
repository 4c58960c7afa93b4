"""Decides which of a run's checkpoints to keep, and deletes the others.

No other module deletes an intact checkpoint. This one does so only if the folder's listing includes
the latest checkpoint, since a listing without it cannot be trusted.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from pert_lib import files, releases
from pert_lib.checkpoints import bundle, model_files
from pert_lib.checkpoints.manifest import Manifest, SavedRetention
from pert_lib.messages import log
from pert_lib.settings.common import TrainingSettings

_PIECE = re.compile(r"model\.ckpt-(\d+)\.(data-|index)")


@dataclasses.dataclass(frozen=True)
class Retention:
    """Keeps the `recent` latest checkpoints, the multiples of `every`, and the `for_good` steps.

    The policy is saved with the run, so that a resumed run never deletes a checkpoint that an
    earlier job kept permanently. A `recent` of 0 keeps every checkpoint.
    """

    recent: int
    every: int = 0
    for_good: Sequence[int] = ()

    @classmethod
    def asked_for(cls, settings: TrainingSettings) -> "Retention":
        return cls(settings.keep_checkpoint_max, settings.keep_checkpoint_every_steps)

    @classmethod
    def resumed(
        cls, run: Manifest, earlier: Mapping[str, str], settings: TrainingSettings, steps: list[int]
    ) -> "Retention":
        """Returns the policy for a resumed run, whose folder has checkpoints for `steps`."""
        before, now = cls._of_earlier_run(run, earlier, steps), cls.asked_for(settings)
        recent = now.recent
        if recent == TrainingSettings.keep_checkpoint_max and before.recent > recent:
            log.info("Keeping the last %d checkpoints, as the run began.", recent := before.recent)
        elif before.recent and not settings.is_given("keep_checkpoint_max"):
            recent = before.recent
        named = files.canonical(model_files.prefix_of(settings.init_checkpoint or ""))
        prefixes = {s: files.canonical(bundle.prefix_for(settings.output_dir, s)) for s in steps}
        inputs = [step for step in steps if prefixes[step] == named]
        kept = sorted({*before.for_good, *inputs, *filter(before._is_for_good, steps)})
        return cls(recent, now.every, kept)

    @classmethod
    def _of_earlier_run(
        cls, run: Manifest, settings: Mapping[str, str], steps: Sequence[int]
    ) -> "Retention":
        if "retention" in run:
            return cls(**run["retention"])
        if stated := releases.retention(settings):
            return cls(*stated)
        # Another program wrote these checkpoints and its policy is unknown, so keep them all.
        return cls(0, 0, steps)

    def as_saved(self) -> SavedRetention:
        return SavedRetention(recent=self.recent, every=self.every, for_good=list(self.for_good))

    def _is_for_good(self, step: int) -> bool:
        return step in self.for_good or bool(self.every and step % self.every == 0)

    def unwanted(self, steps: Sequence[int], latest: int) -> list[int]:
        return [s for s in steps if s <= latest and not self._is_for_good(s)][: -self.recent]


def tidy(folder: str, latest: int, retention: Retention | None) -> None:
    """Deletes unwanted checkpoints, and points the `checkpoint` file at step `latest`.

    If `retention` is None, only the checkpoint of `latest` is kept.
    """
    steps = bundle.steps_in(folder)
    if latest not in steps:
        raise files.StorageError(
            f"The listing of {folder} lacks the checkpoint of step {latest}, so nothing was "
            "tidied. Check the storage, and try again."
        )
    unwanted = retention.unwanted(steps, latest) if retention else set(steps) - {latest}
    staying = [step for step in steps if step <= latest and step not in unwanted]
    bundle.write_pointer(folder, [bundle.prefix_for(folder, step) for step in staying])
    for step in unwanted:
        bundle.remove(bundle.prefix_for(folder, step))
    pieces = {int(match[1]) for match in map(_PIECE.match, files.names_in(folder)) if match}
    for step in pieces - set(steps):  # Leftovers of checkpoints whose job was killed.
        if not files.is_file(f"{bundle.prefix_for(folder, step)}.index"):
            bundle.remove(bundle.prefix_for(folder, step))
