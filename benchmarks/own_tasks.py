"""BERT-Tiny on STS-B and GoEmotions: run_classifier.py beside transformers' Trainer.

python -m benchmarks.own_tasks DATA [SEED]

DATA holds glue/STS-B and goemotions. Both sides get the same files, weights and settings. Each has
its own random numbers, reader, tokenizer and scoring.
"""

import csv
import sys
import tempfile
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
import sklearn.metrics

from benchmarks import commands
from pert_lib.training.run_folder.results import saved_scores

LENGTH, WARMUP, DECAY, EPSILON = 128, 0.1, 0.01, 1e-6
EMOTIONS = 28


class Job(NamedTuple):
    folder: str
    flags: dict[str, object]
    batch_size: int
    learning_rate: float
    epochs: int


JOBS = {
    "STS-B": Job("glue/STS-B", {"task_name": "stsb"}, 32, 2e-4, 3),
    "GoEmotions": Job("goemotions", {"text_column": 1, "label_column": 2}, 64, 1e-3, 2),
}


def ours(job: Job, data: str, seed: int, folder: str) -> dict[str, float]:
    flags = job.flags | {
        "init_checkpoint": commands.TINY,
        "data_dir": f"{data}/{job.folder}",
        "output_dir": folder,
        "recipe": "bert",
        "do_train": True,
        "do_eval": True,
        "max_seq_length": LENGTH,
        "train_batch_size": job.batch_size,
        "learning_rate": job.learning_rate,
        "num_train_epochs": job.epochs,
        "warmup_proportion": WARMUP,
        "weight_decay_rate": DECAY,
        "adam_bias_correction": True,  # PyTorch's AdamW always has it.
        "random_seed": seed,
    }
    commands.run("run_classifier", flags)
    return saved_scores(str(folder))


def examples(path: str, tokenizer: Any, is_scored: bool) -> list[dict[str, Any]]:
    with open(path, encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    options = {"truncation": True, "max_length": LENGTH}
    if is_scored:
        return [{**tokenizer(x[7], x[8], **options), "labels": float(x[9])} for x in rows[1:]]
    marks = ([float(str(i) in row[1].split(",")) for i in range(EMOTIONS)] for row in rows)
    return [{**tokenizer(x[0], **options), "labels": y} for x, y in zip(rows, marks, strict=True)]


def theirs(job: Job, data: str, seed: int, folder: str) -> dict[str, float]:
    import transformers

    transformers.set_seed(seed)
    is_scored, tokenizer = (
        "task_name" in job.flags,
        transformers.BertTokenizer.from_pretrained(commands.TINY),
    )
    train, dev = (
        examples(f"{data}/{job.folder}/{split}.tsv", tokenizer, is_scored)
        for split in ("train", "dev")
    )
    model = transformers.BertForSequenceClassification.from_pretrained(
        commands.TINY,
        num_labels=1 if is_scored else EMOTIONS,
        problem_type="regression" if is_scored else "multi_label_classification",
    )
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=job.batch_size,
        learning_rate=job.learning_rate,
        num_train_epochs=job.epochs,
        warmup_steps=WARMUP,  # Below 1, it is a share.
        weight_decay=DECAY,
        adam_epsilon=EPSILON,
        seed=seed,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        model, arguments, train_dataset=train, processing_class=tokenizer
    )
    trainer.train()
    logits, right, _ = trainer.predict(dev)
    if is_scored:
        return {
            "pearson": scipy.stats.pearsonr(right, np.ravel(logits)).statistic,
            "spearman": scipy.stats.spearmanr(right, np.ravel(logits)).statistic,
        }
    return {
        f"{mean}_f1": sklearn.metrics.f1_score(right, logits > 0, average=mean, zero_division=0)
        for mean in ("micro", "macro")
    }


def main(data: str, seed: str = "1") -> None:
    lines = ["| Data | Score | PERT | transformers | Difference |", "|---|---|---|---|---|"]
    for name, job in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            peer = theirs(job, data, int(seed), f"{folder}/theirs")
            own = ours(job, data, int(seed), f"{folder}/ours")
        for metric, score in peer.items():
            a, b = 100 * own[f"eval_{metric}"], 100 * score
            lines.append(f"| {name} | {metric} | {a:.1f} | {b:.1f} | {a - b:+.1f} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
