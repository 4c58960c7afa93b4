"""Scores and predictions, as they are printed, written and read again."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from pert_lib import files, releases
from pert_lib.messages import UserError, log

HISTORY_FILE = "eval_history.jsonl"
RESULTS_FILE = "eval_results.txt"  # For people, in BERT's layout.
SCORES_FILE = "eval_results.json"  # The same scores, for programs.
# A copy that only a training command writes, so that no later evaluation replaces it.
TRAINING_SCORES_FILE = "training_results.json"


def require_finite(outputs: Iterable[Any]) -> None:
    """Refuses NaN or infinite outputs. The argmax of NaNs is 0, which looks like a prediction."""
    if not all(np.isfinite(output).all() for output in outputs):
        raise UserError(
            "The model's outputs are not finite, so there is no result. Its training diverged: "
            "train again in a new `output_dir`, with a lower `learning_rate`. If you passed "
            "`precision=float16`, first try float32."
        )


def read_history(folder: str) -> list[dict[str, Any]]:
    """Returns the scores of each evaluation during training."""
    path = files.join(folder, HISTORY_FILE)
    lines = enumerate(files.read_lines(path), 1)
    return [files.parse_json(line, path, number) for number, line in lines if line.strip()]


def as_text(metrics: Mapping[str, object]) -> str:
    return "".join(f"{key} = {metrics[key]}\n" for key in sorted(metrics))


def saved_scores(folder: str) -> dict[str, float]:
    """Returns the scores that a run reported last, or {} if it has not been evaluated."""
    if files.is_file(path := files.join(folder, SCORES_FILE)):
        return files.read_json_object(path)
    return releases.scores_in(files.join(folder, RESULTS_FILE))


def training_scores(folder: str) -> dict[str, float]:
    """Returns the scores that the training command reported, or else those of `saved_scores`."""
    if files.is_file(path := files.join(folder, TRAINING_SCORES_FILE)):
        return files.read_json_object(path)
    return saved_scores(folder)


def save(metrics: Mapping[str, float], folder: str, name: str = RESULTS_FILE) -> None:
    if name == RESULTS_FILE:
        files.write_json(files.join(folder, SCORES_FILE), dict(metrics))
    files.write(files.join(folder, name), as_text(metrics))


def report(metrics: Mapping[str, float], folder: str | None, name: str = RESULTS_FILE) -> None:
    """Logs the results in full and, given a folder, writes them there."""
    require_finite([metrics.get("loss", 0)])
    log.debug("Results:\n%s", as_text(metrics).rstrip())
    if folder:
        save(metrics, folder, name)
        log.debug("Wrote %s.", files.join(folder, name))


def show(metrics: Mapping[str, float]) -> None:
    """Prints scores that have no baseline to stand beside."""
    shown = {name: x for name, x in metrics.items() if name != "global_step"}
    print(as_text({name: round(x, 4) for name, x in shown.items()}), end="", flush=True)


def deliver(path: str, content: str | bytes | Iterator[str]) -> None:
    files.write(path, content)
    log.debug("Wrote %s.", path)
