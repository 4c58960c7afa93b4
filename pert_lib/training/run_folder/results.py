"""Scores and predictions, as they are printed, written and read again."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from pert_lib import files
from pert_lib.messages import UserError, log

HISTORY_FILE = "eval_history.jsonl"


def require_finite(outputs: Iterable[Any]) -> None:
    """NaN would pass for an answer: its argmax is the first label."""
    if not all(np.isfinite(output).all() for output in outputs):
        raise UserError(
            "The model's outputs are not finite, so there is no result. Its training diverged: "
            "train again in a new `output_dir`, with a lower `learning_rate`. If you passed "
            "`precision=float16`, first try float32."
        )


def read_history(folder: str) -> list[dict[str, Any]]:
    """Each evaluation that was made during training."""
    path = files.join(folder, HISTORY_FILE)
    lines = enumerate(files.read_lines(path), 1)
    return [files.parse_json(line, path, number) for number, line in lines if line.strip()]


def as_text(metrics: Mapping[str, object]) -> str:
    return "".join(f"{key} = {metrics[key]}\n" for key in sorted(metrics))


def report(
    metrics: Mapping[str, float], folder: str | None, name: str = "eval_results.txt"
) -> None:
    """Prints results and, given a folder, writes them there."""
    require_finite([metrics.get("loss", 0)])
    text = as_text(metrics)
    if folder:
        deliver(files.join(folder, name), text)
    print(text, end="", flush=True)


def deliver(path: str, content: str | bytes | Iterator[str]) -> None:
    files.write(path, content)
    log.info("Wrote %s.", path)
