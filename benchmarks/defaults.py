"""Fine-tuning with only the required flags, beside hand-set flags, transformers and TF-IDF.

python -m benchmarks.defaults DATA OUTPUT_DIR [--columns=default,grid,trainer,tfidf] [JOB...]

Each job is scored on a file that chooses nothing, except that the grid takes its best score there.
The same command resumes.
"""

import argparse
import json
import pathlib
import random
from collections.abc import Callable
from typing import NamedTuple

from benchmarks import commands, default_peers
from benchmarks import labelled_data as sets
from pert_lib import process
from pert_lib.training.run_folder.results import saved_scores

TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
Rows = list[sets.Row]


class Job(NamedTuple):
    make: Callable[[pathlib.Path], tuple[Rows, Rows]]  # To train on, and to score.
    kind: str
    metric: str
    model: str = TINY
    layers: int | None = None


def sample(read: Callable, count: int, split: str) -> Callable[[pathlib.Path], tuple[Rows, Rows]]:
    return lambda data: (sets.shuffled(read(data, "train"))[:count], read(data, split))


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
}  # fmt: skip
JOBS |= {f"{x}_minilm": JOBS[x]._replace(model=MINILM) for x in ("sst2_300", "rare", "conll")}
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
    results = saved_scores(str(folder))
    return {name.removeprefix("eval_"): x for name, x in results.items()}


def grid(job: Job, rows: tuple[Rows, Rows], folder: pathlib.Path) -> dict:
    """The best of a third of the chosen rate, three times that rate, and twice the steps."""
    ours(job, rows, folder / "default")
    chosen = json.loads((folder / "default/model/pert_run.json").read_text())["chosen"]
    rate, steps = chosen["learning_rate"], chosen["num_train_steps"]
    changes = {
        "slower": {"learning_rate": rate / 3},
        "faster": {"learning_rate": rate * 3},
        "longer": {"num_train_steps": steps * 2},
    }
    found = (ours(job, rows, folder / name, **(chosen | x)) for name, x in changes.items())
    return max(found, key=lambda scores: scores[job.metric])


def measure(column: str, job: Job, rows: tuple[Rows, Rows], folder: pathlib.Path) -> dict:
    if column == "default":
        return ours(job, rows, folder / column)
    if column == "grid":
        return grid(job, rows, folder)
    if not (saved := folder / f"{column}.json").exists():
        if column == "tfidf":
            scores = default_peers.tfidf(job.kind, *rows)
        else:
            scores = default_peers.trainer(job.kind, *rows, job.model, job.layers)
        saved.write_text(json.dumps(scores))
    return json.loads(saved.read_text())


def cell(job: Job, scores: dict) -> str:
    if not scores:
        return ""
    text = f"{100 * scores[job.metric]:.1f}"
    if job.kind == "multi_label":
        return f"{text}, macro {100 * scores['macro_f1']:.1f}"
    return f"{text}, error {scores['mae']:,.0f}" if job.kind == "regression" else text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=pathlib.Path)
    parser.add_argument("output_dir", type=pathlib.Path)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--columns", default="default,grid,trainer,tfidf")
    arguments = parser.parse_intermixed_args()
    columns = arguments.columns.split(",")
    lines = [f"| Job | Score | {' | '.join(columns)} |", "|---" * (2 + len(columns)) + "|"]
    for name in arguments.jobs:
        (folder := arguments.output_dir / name).mkdir(parents=True, exist_ok=True)
        job, rows = JOBS[name], JOBS[name].make(arguments.data)
        cells = (cell(job, measure(column, job, rows, folder)) for column in columns)
        lines.append(f"| {name} | {job.metric} | {' | '.join(cells)} |")
        print(lines[-1], flush=True)
    print("\n".join(lines))


if __name__ == "__main__":
    process.prepare()
    main()
