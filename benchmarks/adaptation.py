"""Does pre-training on a task's own text help? PerLM's default recipe, beside MLM and no training.

python -m benchmarks.adaptation DATA OUTPUT_DIR [--only_adapt] [JOB...]

DATA holds glue/SST-2, goemotions, conll2003, tnews, science and corpus. Each job fine-tunes on a
sample of a training set, after adapting on the text of its other rows. The two medical jobs adapt
on corpus/pubmed.txt instead, in several ways. The same command resumes.
"""

import json
import pathlib
import statistics
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks import commands
from benchmarks import labelled_data as sets
from benchmarks.commands import MINILM, TINY
from pert_lib import hardware, process
from pert_lib.checkpoints import model_config
from pert_lib.training.run_folder.results import saved_scores


class Job(NamedTuple):
    read: Callable[[pathlib.Path, str], list[sets.Row]]
    labelled: int
    scored_split: str
    model: str | None = TINY  # None: the Chinese model that is trained here from random weights.
    unlabelled: int = sys.maxsize
    seeds: int = 5
    has_mlm: bool = True
    steps: int | None = None  # Of fine-tuning, where the dev score stops rising before the default.
    is_medical: bool = False


JOBS = {
    "sst2": Job(sets.sst2, 2000, "dev"),
    "goemotions": Job(sets.goemotions, 5000, "test", steps=500),
    "conll": Job(sets.conll, 2000, "testb", steps=500),
    "six_layers": Job(sets.sst2, 200, "dev", MINILM, 2000, seeds=3, has_mlm=False),
    "chinese": Job(sets.tnews, 1000, "test", None, seeds=3, has_mlm=False),
    "chemprot": Job(sets.chemprot, 2000, "dev", seeds=3, is_medical=True),
    "ncbi_disease": Job(sets.ncbi_disease, 2000, "dev", seeds=3, steps=500, is_medical=True),
}
# The default, then with what speeds up training from random weights, then on short rows too.
_FASTER: dict[str, object] = {"decay_proportion": 0.4, "initial_selection_rate": 0.3}
MEDICAL_RECIPES: dict[str, dict[str, object]] = {
    "perlm": {},
    "faster": _FASTER,
    "short": _FASTER | {"max_seq_length": 48, "position_loss_weight": 1},
}
MAIN_JOBS = ("sst2", "goemotions", "conll")


def pretrain(folder: pathlib.Path, **flags: object) -> dict[str, float]:
    if not saved_scores(str(folder)):
        flags["discard_sentence_embedding"] = flags.get("init_checkpoint") == MINILM
        commands.run_here("run_pretraining", flags | {"output_dir": folder, "do_train": True})
    return saved_scores(str(folder))


def from_random_weights(data: pathlib.Path, folder: pathlib.Path) -> dict[str, float]:
    return pretrain(
        folder,
        input_file=data / "corpus/zh.txt",
        bert_config_file="pert_tiny_zh",
        vocab_file="google-bert/bert-base-chinese",
        do_lower_case=True,
        max_seq_length=32,
        num_train_steps=8000,
    )


def equal_mlm_steps(run: pathlib.Path) -> int:
    """The steps of MLM that take as many FLOPs as the PerLM run in this folder."""
    recipe = json.loads((run / "pert_run.json").read_text())["schedule"]
    config, length = model_config.read(str(run / "bert_config.json")), recipe["max_seq_length"]
    own = hardware.pretraining_flops_per_token(
        config, length, position_share=0.15, token_share=0.15
    )
    of_mlm = hardware.pretraining_flops_per_token(
        config, length, position_share=0, token_share=0.15, is_mlm=True
    )
    return round(recipe["num_train_steps"] * own / of_mlm)


def adapt(job: Job, data: pathlib.Path, folder: pathlib.Path) -> dict[str, object]:
    """Returns the models to compare, by name."""
    start: object = job.model
    if job.is_medical:
        folders = {name: folder.with_name("pubmed") / name for name in MEDICAL_RECIPES}
        for name, flags in MEDICAL_RECIPES.items():
            pretrain(
                folders[name], input_file=data / "corpus/pubmed.txt", init_checkpoint=start, **flags
            )
        return {"untouched": start, **folders}
    if not start:
        from_random_weights(data, start := folder.with_name("from_random"))
    rest = sets.shuffled(job.read(data, "train"))[job.labelled :][: job.unlabelled]
    given = {"input_file": sets.save_text(folder / "text.txt", rest), "init_checkpoint": start}
    models = {"untouched": start, "perlm": folder / "perlm"}
    pretrain(folder / "perlm", **given)
    if job.has_mlm:
        steps = equal_mlm_steps(folder / "perlm")
        pretrain(folder / "mlm", **given, objective="mlm_no_nsp", num_train_steps=steps)
        models["mlm"] = folder / "mlm"
    return models


def compare(job: Job, data: pathlib.Path, folder: pathlib.Path, models: dict[str, object]) -> Any:
    save, suffix = (
        (sets.save_tagged, "txt") if job.read in sets.TAGGED else (sets.save_table, "csv")
    )
    training = sets.shuffled(job.read(data, "train"))[: job.labelled]
    flags = {
        "train_file": save(folder / f"train.{suffix}", training),
        "eval_file": save(folder / f"scored.{suffix}", job.read(data, job.scored_split)),
        "checkpoints": ",".join(f"{name}={path}" for name, path in models.items()),
        # The scored rows choose nothing.
        "finetuning_flags": "--keep_best_checkpoint=false --eval_batch_size=32"
        + (f" --num_train_steps={job.steps}" if job.steps else ""),
        "num_seeds": job.seeds,
        "output_dir": folder / "comparison",
    }
    if job.read in (sets.sst2, sets.tnews, sets.chemprot):
        flags["metric"] = "accuracy"  # As published, even where a class is rare.
    commands.run_here("run_experiments", flags)
    return json.loads((folder / "comparison/comparison.json").read_text())


def cell(row: Any) -> str:
    text = f"{100 * row['mean']:.1f}"
    if (difference := row["difference"]) and difference["interval"]:
        low, high = (100 * end for end in difference["interval"])
        text += f" ({low:+.1f} to {high:+.1f})"
    return text


def main(data_dir: str, output_dir: str, *arguments: str) -> None:
    data, out = pathlib.Path(data_dir), pathlib.Path(output_dir)
    lines = []
    means = {}
    for name in [x for x in arguments if x != "--only_adapt"] or JOBS:
        (folder := out / name).mkdir(parents=True, exist_ok=True)
        models = adapt(JOBS[name], data, folder)
        if "--only_adapt" not in arguments:
            found = compare(JOBS[name], data, folder, models)
            lines.append(f"{name}, {found['metric']}:")
            for (title, path), row in zip(models.items(), found["rows"], strict=True):
                scores = saved_scores(str(path)) if title != "untouched" else {}
                moved = scores.get("perlm_moved_accuracy")
                found_moved = "" if moved is None else f", {moved:.1%} of moved tokens found"
                lines.append(f"  {title}: {cell(row)}{found_moved}")
            means[name] = [100 * row["mean"] for row in found["rows"]]
    if set(MAIN_JOBS) <= set(means):
        columns = zip(*(means[name] for name in MAIN_JOBS), strict=True)
        cells = ", ".join(f"{statistics.fmean(column):.1f}" for column in columns)
        lines.append(f"The mean of the first three jobs, in the same order: {cells}")
    print("\n".join(lines))
    if "chinese" in means:
        moved = pretrain(out / "from_random")["perlm_moved_accuracy"]
        print(f"\nFrom random weights, pert_tiny_zh finds {moved:.1%} of the moved tokens.")


if __name__ == "__main__":
    process.prepare()
    main(*sys.argv[1:])
