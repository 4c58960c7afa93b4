"""The race of `time_to_quality`, counted in steps, for budgets that are too long for a CPU.

python -m benchmarks.time_to_quality data out/race zh --layers=4 --width=256
python -m benchmarks.steps_to_quality out/race/zh-4x256-128 --default 1000 4000 --earlier 16000

The first command, given no budget, only makes the records. The second trains on JAX, and needs no
TensorFlow. Its runs share one GPU, so they are not timed. A baseline gets the best of several
learning rates. A finished run is not repeated.
"""

import argparse
import functools
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import permutation
from benchmarks import records_in_memory, time_to_quality
from pert_config import BertConfig
from pert_lib import fields, objective_kinds
from pert_lib.jobs.pretraining import recipe
from pert_lib.settings.pretraining import PretrainingSettings

RECIPES = ("default", "earlier", "paper")
RESULTS = "in_steps"
read = functools.cache(records_in_memory.read)


class Run(NamedTuple):
    folder: Path
    recipe: str
    steps: int
    rate_factor: float

    @property
    def result_file(self) -> Path:
        return self.folder / RESULTS / f"{self.recipe}-{self.steps}-rate{self.rate_factor:g}.json"


def settings_for(run: Run, config: BertConfig, records: permutation.Rows) -> PretrainingSettings:
    """What run_pretraining.py would choose, given the flags that `time_to_quality` passes."""
    count, length = records["input_ids"].shape
    flags: dict[str, Any] = {
        "input_file": run.folder / "records",
        "output_dir": run.folder,
        "objective": objective_kinds.DEFAULT.name,
        "num_train_steps": run.steps,
        "train_batch_size": time_to_quality.TOKENS_PER_STEP // length,
    }
    if run.recipe != "default":
        flags |= time_to_quality.baseline_flags(run.recipe, run.steps, config, run.rate_factor)
    of_records = {
        "max_seq_length": length,
        "max_predictions_per_seq": records["perlm_labels"].shape[1],
    }
    settings = PretrainingSettings.of(flags).filling(of_records)
    data = recipe.DataSummary(count, can_permute=True)
    return recipe.for_training(settings, config, recipe.Start.RANDOM, data, replicas=1)


def train(run: Run) -> None:
    os.environ |= {"KERAS_BACKEND": "jax", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    from objectives import PerLM
    from pert_lib.training import backends, initialization, precision, update

    records, held_out = read(run.folder / "records"), read(run.folder / "held_out")
    config = time_to_quality.shape_in(run.folder)
    settings, devices = settings_for(run, config, records), backends.single()
    settings = precision.chosen(settings, devices.has_fast_bfloat16, config)
    model = PerLM(config, vocab_warmup_steps=settings.vocab_warmup_steps)
    initialization.initialize(model.encoder, settings, [records])

    last_rate = permutation.SELECTION_RATE
    rates = np.linspace(settings.initial_selection_rate or last_rate, last_rate, run.steps)
    rows, slots = settings.train_batch_size, settings.training_slots
    batches = records_in_memory.batches(records, rows, rates, slots)
    schedule = fields.subset(settings, update.Schedule)
    trainer = backends.trainer(model, schedule, devices, lambda _: batches)
    for stop in (model.switch_step, run.steps):
        trainer.train(stop - trainer.step)

    losses = model.losses_at(run.steps)
    scored = {name: x[: time_to_quality.HELD_OUT_ROWS] for name, x in held_out.items()}
    measure = devices.mapper(lambda x: model.measure(x, None, losses)[None], model.weights)
    (sums,) = measure(lambda: [scored], 1)
    run.result_file.parent.mkdir(exist_ok=True)
    run.result_file.write_text(
        json.dumps({"global_step": run.steps, **model.means(sums[0], losses)})
    )


def report(folder: Path) -> None:
    ours = time_to_quality.best_runs(folder / RESULTS, "default")
    for name in RECIPES:
        for run in time_to_quality.best_runs(folder / RESULTS, name):
            lead = "" if name == "default" else time_to_quality.lead(ours, run, "global_step")
            print(
                f"{folder.name}, {time_to_quality.TITLES[name]}, {run['global_step']:,} steps: "
                f"loss {run['perlm_loss']:.3f}, moved accuracy {run['perlm_moved_accuracy']:.1%}. "
                f"{lead}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    for name in RECIPES:
        parser.add_argument(f"--{name}", type=int, nargs="+", default=[], metavar="STEPS")
    parser.add_argument("--rate_factors", type=float, nargs="+", default=[0.5, 1, 2])
    parser.add_argument("--processes", type=int, default=8)
    options = parser.parse_args()

    runs = [
        Run(folder, name, steps, factor)
        for folder in options.folders
        for name in RECIPES
        for steps in getattr(options, name)
        for factor in ([1] if name == "default" else options.rate_factors)
    ]
    longest_first = sorted(runs, key=lambda run: -run.steps)
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(train, (run for run in longest_first if not run.result_file.exists())))
    for folder in options.folders:
        report(folder)


if __name__ == "__main__":
    main()
