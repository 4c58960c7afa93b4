"""Is a model that was pre-trained sooner as good after fine-tuning? And is PerLM better than MLM?

python -m benchmarks.finetuned_quality data out/race/zh-2x128-128 earlier-8000-rate1 \\
    default-2500-rate1 --mlm_steps 2000

The runs are Chinese ones of `time_to_quality`, and each is compared with the first. MLM gets the
text, start and schedule of the last. Choose its steps so that the times printed are about equal.
"""

import argparse
import json
from pathlib import Path

from benchmarks import adaptation, commands, time_to_quality
from benchmarks import labelled_data as sets
from pert_lib import process

JOBS = {
    "peoples_daily": adaptation.Job(sets.peoples_daily, 2000, "dev", seeds=3, steps=400),
    "tnews": adaptation.Job(sets.tnews, 5000, "test", seeds=3, steps=400),
}
_SHARED_WITH_MLM = (
    "train_batch_size", "learning_rate", "weight_decay_rate", "adam_bias_correction", "precision",
    "decay_proportion", "optimizer", "local_attention_init", "cooccurrence_init",
)  # fmt: skip


def train_mlm(data: Path, like: Path, steps: int) -> Path:
    """Trains with the recipe of the run in `like`, and saves its time as `time_to_quality` does."""
    output, records = like.with_name(f"mlm-{steps}"), like.with_name("mlm_records")
    if output.with_suffix(".json").exists():
        return output
    flags = time_to_quality.record_flags(data, "zh", int(like.parent.name.split("-")[-1]))
    flags |= {"output_file": records, "eval_output_file": like.with_name("mlm_held_out")}
    commands.run("create_pretraining_data", flags | {"objective": "mlm_no_nsp", "dupe_factor": 3})

    recipe = json.loads((like / "pert_run.json").read_text())["schedule"]
    flags = {name: recipe[name] for name in _SHARED_WITH_MLM} | {
        "input_file": records,
        "bert_config_file": like / "bert_config.json",
        "output_dir": output,
        "do_train": True,
        "num_train_steps": steps,
        "num_warmup_steps": recipe["num_warmup_steps"] * steps // recipe["num_train_steps"],
    }
    seconds = commands.cpu_seconds("run_pretraining", flags)
    output.with_suffix(".json").write_text(json.dumps({"seconds": seconds}))
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--mlm_steps", type=int)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    options = parser.parse_args()

    runs = [options.folder / name for name in options.runs]
    if options.mlm_steps:
        runs.append(train_mlm(options.data, runs[-1], options.mlm_steps))
    lines = []
    for name in options.jobs:
        (folder := options.folder / name).mkdir(exist_ok=True)
        found = adaptation.compare(
            JOBS[name], options.data, folder, {run.name: run for run in runs}
        )
        lines.append(f"{name}, {found['metric']}:")
        for run, row in zip(runs, found["rows"], strict=True):
            seconds = json.loads(Path(f"{run}.json").read_text())["seconds"]
            lines.append(f"  {run.name}, pre-trained for {seconds:.0f} s: {adaptation.cell(row)}")
    print("\n".join(lines))


if __name__ == "__main__":
    process.prepare()
    main()
