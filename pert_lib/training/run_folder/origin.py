"""Finds the `output_dir` in which a model was trained, and the scores that it got there."""

import posixpath

from pert_lib import files
from pert_lib.checkpoints import manifest
from pert_lib.checkpoints.description import BEST_FOLDER
from pert_lib.checkpoints.sources import Source
from pert_lib.training.run_folder import results


def output_dir_of(source: Source) -> str | None:
    """Returns the `output_dir` of the run that trained `source`, if `source` is still in it."""
    if "data" not in source.run:
        return None
    folder = posixpath.dirname(files.canonical(source.name))
    if posixpath.basename(folder) == BEST_FOLDER:
        folder = posixpath.dirname(folder)
    path = files.join(folder, manifest.RUN_FILE)
    run = manifest.read(path if files.is_file(path) else None)
    is_same = all(run.get(key) == source.run.get(key) for key in ("data", "labels", "init"))
    return folder if is_same else None


def lines_in(folder: str | None, name: str) -> list[str]:
    is_there = folder and files.is_file(files.join(folder, name))
    return list(files.read_lines(files.join(str(folder), name))) if is_there else []


def scores_of(source: Source) -> dict[str, float]:
    """Returns the scores for `source`'s step, from the final report or else from the history."""
    folder = output_dir_of(source)
    reports = [results.training_scores(folder)] if folder else []
    if folder and lines_in(folder, results.HISTORY_FILE):
        reports += results.read_history(folder)
    own = next((x for x in reports if float(x.get("global_step", -1)) == source.step), {})
    return {name: float(x) for name, x in own.items() if name != "global_step"}
