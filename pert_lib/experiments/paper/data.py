"""Finds a benchmark's files in `data_dir`, and reads them once before any run starts."""

import dataclasses
from collections.abc import Mapping, Sequence

from pert_lib import files
from pert_lib.experiments.paper.tables import BENCHMARKS
from pert_lib.messages import UserError
from pert_lib.tasks.catalog import TASKS
from pert_lib.tasks.split import Split, find_split
from pert_lib.tasks.task import Task

_OFTEN_UNLABELLED = ("test", "challenge")
_OWN_TEXT = " The paper's text is not public: put clean text there, as train.txt and dev.txt."


@dataclasses.dataclass(frozen=True)
class Files:
    paths: Mapping[str, str]  # By split: train, and those that can be scored.
    missing: Mapping[str, str]  # By split: why it cannot be scored.
    # By split: how many examples. Empty for word order, whose examples a run makes.
    counts: Mapping[str, int]


def find(key: str, scored_splits: Sequence[str], data_dir: str) -> Files:
    """Finds and reads a benchmark's files.

    A split that is absent, or published without labels, is listed as missing. A malformed train or
    dev file is an error.
    """
    task = _task_for(key)
    paths, missing, counts = {}, {}, {}
    for split in ("train", *scored_splits):
        try:
            paths[split] = _locate(key, task, split, data_dir)
        except files.StorageError:
            raise
        except UserError as error:
            missing[split] = str(error).removeprefix("`data_dir`: ") + ("" if task else _OWN_TEXT)
    if "train" in missing:
        return Files({}, dict.fromkeys(scored_splits, missing["train"]), {})
    for split, path in paths.items():
        try:
            if task:
                request = Split(split, path, None, labelled=True)
                request.require_examples(count := len(list(task.read(request))))
                counts[split] = count
        except UserError as error:
            if split not in _OFTEN_UNLABELLED or isinstance(error, files.StorageError):
                raise
            missing[split] = f"it has no labels, or a fault. {error}"
    usable = {split: path for split, path in paths.items() if split not in missing}
    return Files(usable, missing, counts)


def _task_for(key: str) -> Task | None:
    """The task that reads a benchmark's files.

    It is None for word order, whose data is plain text that takes long to turn into examples.
    """
    if not (benchmark := BENCHMARKS[key]).preset:
        return None
    return (
        TASKS[benchmark.task].of({"preset": benchmark.preset, "output_dir": "unused"}).make_task()
    )


def _locate(key: str, task: Task | None, split: str, data_dir: str) -> str:
    folders = [files.join(data_dir, name) for name in BENCHMARKS[key].folders]
    folder = next(filter(files.is_folder, folders), folders[-1])
    preferred = task.preferred_files(split) if task else ()
    path = find_split(folder, split, preferred)
    # The two versions of SQuAD share a folder, and neither may stand in for the other.
    if key.startswith("squad") and not path.endswith(preferred[0]):
        raise UserError(f"{folder} has no {preferred[0]}.")
    return path
