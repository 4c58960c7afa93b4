"""Fine-tuning with only the required flags, beside hand-set flags and other programs.

python -m benchmarks.defaults DATA OUTPUT_DIR [--columns=default,frozen,...] [--seeds=3] [JOB...]

The columns are default, grid, frozen, trainer, tfidf and setfit, which needs `pip install setfit`.
`--model` puts another model in every job, and `--flags` adds to the default column's. Each job is
scored on a file that chooses nothing, except that the grid takes its best score there. A time is
the CPU time of training and scoring. The same command resumes, so give other flags another folder.
"""

import argparse
import json
import pathlib
import random
import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from benchmarks import commands, default_peers
from benchmarks import labelled_data as sets
from benchmarks.commands import MINILM, TINY
from pert_lib import fields, process
from pert_lib.training.run_folder.results import saved_scores

Rows = list[sets.Row]


class Job(NamedTuple):
    make: Callable[[pathlib.Path], tuple[Rows, Rows]]  # To train on, and to score.
    kind: str
    metric: str
    model: str = TINY
    layers: int | None = None
    flags: Mapping[str, str] = {}


def sample(read: Callable, count: int, split: str) -> Callable[[pathlib.Path], tuple[Rows, Rows]]:
    return lambda data: (sets.shuffled(read(data, "train"))[:count], read(data, split))


def whole(read: Callable, train: str, test: str) -> Callable[[pathlib.Path], tuple[Rows, Rows]]:
    return lambda data: (read(data, train), read(data, test))


def prices(data: pathlib.Path) -> tuple[Rows, Rows]:
    """STS-B's scores of 0 to 5, as if they were up to half a million."""
    train, dev = sample(sets.stsb, 3000, "dev")(data)
    return [(x, str(1e5 * float(y))) for x, y in train], [(x, str(1e5 * float(y))) for x, y in dev]


def rare(data: pathlib.Path) -> tuple[Rows, Rows]:
    """Anger, which 3.6% of GoEmotions has."""
    train, test = (
        [(text, str(int("anger" in labels))) for text, labels in rows]
        for rows in sample(sets.goemotions, 5000, "test")(data)
    )
    return train, test


def verdict_last(data: pathlib.Path) -> tuple[Rows, Rows]:
    """A sentence of SST-2 after Wikipedia's words, to make 250."""
    words, rng = (data / "corpus/en.txt").read_text()[:3_000_000].split(), random.Random(0)

    def lengthened(text: str, label: str) -> sets.Row:
        start = rng.randrange(len(words) - 250)
        return " ".join([*words[start : start + 250 - len(text.split())], text]), label

    train, dev = sample(sets.sst2, 1000, "dev")(data)
    return [lengthened(*row) for row in train], [lengthened(*row) for row in dev]


def sentences(data: pathlib.Path) -> tuple[Rows, Rows]:
    lines = (data / "corpus/en.txt").read_text().splitlines()
    short = sets.shuffled([(x, "") for x in dict.fromkeys(lines) if 5 <= len(x.split()) <= 14])
    return short[:5000], short[5000:6000]


JOBS = {
    "prices": Job(prices, "regression", "pearson"),
    "goemotions": Job(sample(sets.goemotions, 5000, "test"), "multi_label", "micro_f1"),
    "rare": Job(rare, "single_label", "macro_f1"),
    "verdict_last": Job(verdict_last, "single_label", "accuracy"),
    "word_order": Job(sentences, "word_order", "f1"),
    "sst2_300": Job(sample(sets.sst2, 300, "dev"), "single_label", "accuracy"),
    "conll": Job(sample(sets.conll, 2000, "testb"), "entities", "f1"),
    "tnews": Job(
        lambda data: (sets.tnews(data, "train")[:1000], sets.tnews(data, "test")[:1000]),
        "single_label", "accuracy", "google-bert/bert-base-chinese", layers=2,
    ),
    "goemotions_all": Job(sample(sets.goemotions, 50_000, "test"), "multi_label", "micro_f1"),
    "banking77_5": Job(whole(sets.banking77, "train_5", "test"), "single_label", "accuracy"),
    "banking77_10": Job(whole(sets.banking77, "train_10", "test"), "single_label", "accuracy"),
    "chemprot": Job(whole(sets.chemprot, "train", "test"), "single_label", "accuracy"),
    "citation_intent": Job(
        whole(sets.citation_intent, "train", "test"), "single_label", "macro_f1",
    ),
    "ncbi_disease": Job(whole(sets.ncbi_disease, "train", "test"), "entities", "f1"),
}  # fmt: skip
_ALSO_WITH_MINILM = (
    "sst2_300", "rare", "conll", "banking77_5", "banking77_10", "chemprot", "citation_intent",
    "ncbi_disease",
)  # fmt: skip
JOBS |= {f"{x}_minilm": JOBS[x]._replace(model=MINILM) for x in _ALSO_WITH_MINILM}
_SEEDED_COLUMNS = ("default", "grid", "setfit")
SCRIPTS = {"entities": "run_ner", "word_order": "run_wor"}
SAVERS = {"entities": sets.save_tagged, "word_order": sets.save_text}


def ours(job: Job, rows: tuple[Rows, Rows], folder: pathlib.Path, **flags: object) -> dict:
    script, save = SCRIPTS.get(job.kind, "run_classifier"), SAVERS.get(job.kind, sets.save_table)
    folder.mkdir(exist_ok=True)
    suffix, model = "txt" if job.kind in SAVERS else "csv", folder / "model"
    if not (folder / "eval_results.txt").exists():
        flags |= {"init_checkpoint": job.model, "num_hidden_layers": job.layers, "do_train": True}
        training = save(folder / f"train.{suffix}", rows[0])
        commands.run_here(script, flags | {"train_file": training, "output_dir": model})
        scored = {"eval_file": save(folder / f"scored.{suffix}", rows[1]), "do_eval": True}
        commands.run_here(script, scored | {"init_checkpoint": model, "output_dir": folder})
    return scores_in(folder)


def scores_in(folder: pathlib.Path) -> dict:
    return {name.removeprefix("eval_"): x for name, x in saved_scores(str(folder)).items()}


def grid(job: Job, rows: tuple[Rows, Rows], folder: pathlib.Path, seed: int) -> dict:
    """The best of a third of the chosen rate, three times that rate, and twice the steps."""
    measure("default", job, rows, folder, seed)
    chosen = json.loads((folder / "default/model/pert_run.json").read_text())["chosen"]
    chosen["random_seed"] = seed
    rate, steps = chosen["learning_rate"], chosen["num_train_steps"]
    changes = {
        "slower": {"learning_rate": rate / 3},
        "faster": {"learning_rate": rate * 3},
        "longer": {"num_train_steps": steps * 2, "target_loss": 0},
    }
    found = (ours(job, rows, folder / name, **(chosen | x)) for name, x in changes.items())
    return max(found, key=lambda scores: scores[job.metric])


def measure(
    column: str, job: Job, rows: tuple[Rows, Rows], folder: pathlib.Path, seed: int
) -> dict:
    """The scores and `cpu_seconds`. They are empty for a peer that cannot do the job."""
    ways = {
        "default": lambda: ours(job, rows, folder / column, random_seed=seed, **job.flags),
        "grid": lambda: grid(job, rows, folder, seed),
        "frozen": lambda: default_peers.frozen(job.kind, *rows, job.model, job.layers),
        "trainer": lambda: default_peers.trainer(job.kind, *rows, job.model, job.layers),
        "tfidf": lambda: default_peers.tfidf(job.kind, *rows),
        "setfit": lambda: default_peers.setfit(job.kind, *rows, job.model, seed),
    }
    return measured_once(folder / f"{column}.json", ways[column])


def measured_once(saved: pathlib.Path, run: Callable[[], dict]) -> dict:
    """The scores of `run` with its `cpu_seconds`, read from the file `saved` if that exists."""
    if not saved.exists():
        saved.parent.mkdir(parents=True, exist_ok=True)
        began, scores = time.process_time(), run()
        saved.write_text(
            json.dumps(scores and scores | {"cpu_seconds": time.process_time() - began})
        )
    return json.loads(saved.read_text())


def cell(job: Job, runs: list[dict]) -> str:
    """The means over the seeds."""
    if not runs[0]:
        return ""
    means = {name: statistics.fmean(scores[name] for scores in runs) for name in runs[0]}
    text = f"{100 * means[job.metric]:.1f}"
    if len(runs) > 1:
        text += f" ± {100 * statistics.stdev(scores[job.metric] for scores in runs):.1f}"
    if job.kind == "multi_label":
        text += f", macro {100 * means['macro_f1']:.1f}"
    if job.kind == "regression":
        text += f", error {means['mae']:,.0f}"
    return f"{text} in {means['cpu_seconds']:,.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=pathlib.Path)
    parser.add_argument("output_dir", type=pathlib.Path)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--columns", default="default,grid,frozen,trainer,tfidf")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--model")
    parser.add_argument("--flags", default="")
    arguments = parser.parse_intermixed_args()
    columns = arguments.columns.split(",")
    lines = [f"| Job | Score | {' | '.join(columns)} |", "|---" * (2 + len(columns)) + "|"]
    for name in arguments.jobs:
        job, rows = JOBS[name], JOBS[name].make(arguments.data)
        job = job._replace(model=arguments.model, layers=None) if arguments.model else job
        job = job._replace(flags=fields.from_arguments(arguments.flags.split()))
        folder, cells = arguments.output_dir / name / job.model.replace("/", "--"), []
        for column in columns:
            seeds = range(1, 1 + (arguments.seeds if column in _SEEDED_COLUMNS else 1))
            cells.append(cell(job, [measure(column, job, rows, folder / str(x), x) for x in seeds]))
        lines.append(f"| {name} | {job.metric} | {' | '.join(cells)} |")
        print(lines[-1], flush=True)
    print("\n".join(lines))


if __name__ == "__main__":
    process.prepare()
    main()
