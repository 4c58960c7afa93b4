"""The demo's learning curve."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import figure, ticker

from pert_lib import files
from pert_lib.demo.repairs import first_rows
from pert_lib.training.run_folder.results import read_history


def moved_accuracy_by_step(model_dir: str) -> list[tuple[int, float]]:
    entries = read_history(model_dir)
    return [(entry["global_step"], entry["perlm_moved_accuracy"]) for entry in entries]


def chance(eval_file: str, rows: int) -> float:
    """The `perlm_moved_accuracy` of pointing at a random token, on the file's first `rows`."""
    batch = first_rows(eval_file, rows)
    is_moved = np.not_equal(batch["perlm_positions"], batch["perlm_labels"])
    moved = np.sum(is_moved * batch["perlm_weights"], 1)
    lengths = np.sum(batch["input_mask"], 1)
    return float(np.sum(moved / lengths) / max(moved.sum(), 1))


def plot(points: Sequence[tuple[int, float]], path: str, baseline: float | None = None) -> None:
    picture = figure.Figure((6, 3.6), layout="constrained")
    axes = picture.subplots()
    axes.plot(*zip(*points, strict=True), marker="o")
    if baseline is not None:
        axes.axhline(baseline, color="grey", linestyle="--", label="Chance")
        axes.legend()
    axes.set(xlabel="Step", ylabel="Held-out moved accuracy", ylim=(0, None))
    axes.set_title("How often the model finds a displaced token")
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1, 0))
    axes.grid(alpha=0.3)
    picture.savefig(image := io.BytesIO(), format="png", dpi=130)
    files.write(path, image.getvalue())
