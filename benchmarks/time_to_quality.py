"""Pre-training from random weights: the time that each recipe takes to reach a held-out loss.

python -m benchmarks.time_to_quality data out/race zh --default 600 2000 --earlier 2000 6000

Each number is a budget of steps, and gets a run of its own with its own schedule. Every run has
one core, and is scored on the same held-out records, with the paper's 15% selected. A finished run
is not repeated, so several commands can share the folder. Each prints and plots all that is there.
Our target: 3 times as soon as release 0.3 and as transformers.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import figure

from benchmarks import commands
from pert_config import BertConfig
from pert_lib import configs
from pert_lib.training.run_folder.results import saved_scores

VOCABULARIES = {"zh": "google-bert/bert-base-chinese", "en": "google-bert/bert-base-uncased"}
TITLES = {
    "default": "PERT's default",
    "earlier": "Release 0.3's default",
    "paper": "The paper's recipe, scaled down",
    "transformers": "transformers on PyTorch, compiled",
}
TOKENS_PER_STEP = 2048
HELD_OUT_ROWS = 512


def baseline_flags(
    recipe: str, steps: int, shape: BertConfig, rate_factor: float
) -> dict[str, Any]:
    """Release 0.3's choices for this model, or the paper's recipe with the same learning rate."""
    narrowness, depth = 128 / shape.hidden_size, shape.num_hidden_layers / 2
    flags = {
        "preset": "small_budget",  # With a preset, nothing more is chosen.
        "learning_rate": float(f"{1.5e-3 * narrowness / depth**0.25 * rate_factor:.2g}"),
        "num_warmup_steps": int(steps * depth / 80),
        "vocab_warmup_steps": steps // 4,
        "query_key_init_gain": float(f"{4 * narrowness**0.5:.2g}"),
    }
    if recipe != "paper":
        return flags
    plain = {"vocab_warmup_steps": 0, "sinusoidal_init": False, "query_key_init_gain": 0}
    return flags | plain | {"num_warmup_steps": steps // 10, "adam_bias_correction": False}


def prepare(options: argparse.Namespace, folder: Path) -> None:
    """Writes the records and the model's shape, which all runs share."""
    shape = json.loads(Path(configs.model_file(f"pert_tiny_{options.language}")).read_text())
    shape |= {"num_hidden_layers": options.layers, "hidden_size": options.width}
    shape["intermediate_size"] = 4 * options.width
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "shape.json").write_text(json.dumps(shape))
    if not (folder / "held_out").exists():
        outputs = {"output_file": folder / "records", "eval_output_file": folder / "held_out"}
        flags = record_flags(options.data, options.language, options.length)
        commands.run("create_pretraining_data", flags | outputs)


def shape_in(folder: Path) -> BertConfig:
    return BertConfig.from_json_file(str(folder / "shape.json"))


def record_flags(data: Path, language: str, length: int) -> dict[str, object]:
    return {
        "input_file": data / f"corpus/{language}.txt",
        "vocab_file": VOCABULARIES[language],
        "eval_fraction": 0.04,
        "max_seq_length": length,
        "dupe_factor": 1,
        "do_lower_case": True,
        "num_workers": 1,
    }


def train(recipe: str, steps: int, options: argparse.Namespace, output: Path) -> dict[str, float]:
    """Returns the held-out scores, and the seconds of CPU time."""
    folder, rows = output.parent, TOKENS_PER_STEP // options.length
    spelled_out = {}
    if recipe != "default":
        spelled_out = baseline_flags(recipe, steps, shape_in(folder), options.rate_factor)
    if recipe == "transformers":
        run = {"folder": str(folder), "steps": steps, "rows": rows, "held_out_rows": HELD_OUT_ROWS}
        command = ["-m", "benchmarks.pretraining_peer", json.dumps(run), json.dumps(spelled_out)]
        return json.loads(subprocess.check_output([sys.executable, *command]))

    flags = {
        "input_file": folder / "records",
        "eval_file": folder / "held_out",
        "bert_config_file": folder / "shape.json",
        "output_dir": output,
        "do_train": True,
        "do_eval": True,
        "num_train_steps": steps,
        "train_batch_size": rows,
        "eval_batch_size": 32,
        "max_eval_steps": HELD_OUT_ROWS // 32,
        **spelled_out,
    }
    shutil.rmtree(output, ignore_errors=True)  # A resumed run would seem faster than it is.
    seconds = commands.cpu_seconds("run_pretraining", flags)
    return saved_scores(str(output)) | {"seconds": seconds}


def best_runs(folder: Path, recipe: str) -> list[Mapping[str, float]]:
    """For each budget, the run whose learning rate gave the lowest loss."""
    runs = [json.loads(path.read_text()) for path in folder.glob(f"{recipe}-*.json")]
    worst_first = sorted(runs, key=lambda run: -run["perlm_loss"])
    by_steps = {run["global_step"]: run for run in worst_first}
    return [by_steps[steps] for steps in sorted(by_steps)]


def report(folder: Path) -> None:
    curves = {recipe: runs for recipe in TITLES if (runs := best_runs(folder, recipe))}
    if not curves:
        return
    picture = figure.Figure((6, 3.8), layout="constrained")
    axes = picture.subplots()
    for recipe, runs in curves.items():
        minutes, losses = [x["seconds"] / 60 for x in runs], [x["perlm_loss"] for x in runs]
        axes.plot(minutes, losses, marker="o", label=TITLES[recipe])
        for run in runs:
            ahead = "" if recipe == "default" else lead(curves.get("default", []), run, "seconds")
            print(
                f"{TITLES[recipe]}, {run['global_step']:,.0f} steps: {run['seconds']:.0f} s, loss "
                f"{run['perlm_loss']:.3f}, moved accuracy {run['perlm_moved_accuracy']:.1%}.",
                ahead,
            )
    axes.set(xlabel="Minutes on one core", ylabel="Held-out PerLM loss", xlim=(0, None))
    axes.legend()
    axes.grid(alpha=0.3)
    picture.savefig(folder / "time_to_quality.svg", metadata={"Date": None})


def lead(ours: list[Mapping[str, float]], theirs: Mapping[str, float], cost: str) -> str:
    """Between two of our budgets, the logarithm of the `cost` is taken to be linear in the loss."""
    ours = sorted(ours, key=lambda run: run["perlm_loss"])
    losses, loss = [run["perlm_loss"] for run in ours], theirs["perlm_loss"]
    if not ours or loss < losses[0]:
        return "No run of the default has reached that."
    our_cost = np.exp(np.interp(loss, losses, np.log([run[cost] for run in ours])))
    bound = "at least " if loss > losses[-1] else ""
    return f"The default gets there {bound}{theirs[cost] / our_cost:.1f} times as soon."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("language", choices=VOCABULARIES)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--rate_factor", type=float, default=1.0, help="Tunes a baseline's rate.")
    parser.add_argument("--core", type=int, default=0)
    for recipe in TITLES:
        parser.add_argument(f"--{recipe}", type=int, nargs="+", default=[], metavar="STEPS")
    options = parser.parse_args()

    os.sched_setaffinity(0, {options.core})
    name = f"{options.language}-{options.layers}x{options.width}-{options.length}"
    prepare(options, folder := options.output_dir / name)
    for recipe in TITLES:
        for steps in getattr(options, recipe):
            run = f"{recipe}-{steps}-rate{1 if recipe == 'default' else options.rate_factor:g}"
            if not (result := folder / f"{run}.json").exists():
                result.write_text(json.dumps(train(recipe, steps, options, folder / run)))
    report(folder)


if __name__ == "__main__":
    main()
