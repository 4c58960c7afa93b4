"""Prediction from raw strings on a CPU, beside a transformers pipeline with the same weights.

python -m benchmarks.serving out/sst2 glue/SST-2/dev.tsv [ROWS]

The first argument is a classifier for SST-2; docs/export.md says how to make one. Every contender
uses all cores, and includes its tokenizer. They take turns on quarters of the rows, so that a slow
spell of the machine falls on all.
"""

import functools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

os.environ["CUDA_VISIBLE_DEVICES"] = ""

import numpy as np
import torch
import transformers

import modeling
from benchmarks import workload
from pert_lib import api
from pert_lib.checkpoints import sources
from pert_lib.jobs.export import Exporter
from pert_lib.tasks.model import TaskModel

TINY = "google/bert_uncased_L-2_H-128_A-2"
BATCH_SIZE, TURNS, CALLS = 32, 4, 300
Classify = Callable[[list[str]], Sequence[Any]]


def exporter_of(source: sources.Source) -> Exporter:
    assert source.config and source.vocabulary
    return Exporter(source, source.config, source.vocabulary)


def pipeline_of(folder: str) -> Any:
    return transformers.pipeline("text-classification", folder, device="cpu")


def longest_first(classify: Classify, texts: list[str]) -> list[Any]:
    """What a careful user of a pipeline does, to save it most of its padding."""
    order = np.argsort([-len(text) for text in texts], kind="stable")
    results = classify([texts[index] for index in order])
    return [results[place] for place in np.argsort(order)]


def throughput(checkpoint: str, rows: list[list[str]], scratch: str) -> None:
    exporter = exporter_of(sources.open_source(checkpoint))
    exporter.write(f"{scratch}/hub", "huggingface")
    exporter.write(f"{scratch}/float32", "onnx")
    exporter.write(f"{scratch}/int8", "onnx", int8=True)
    pipeline = pipeline_of(f"{scratch}/hub")
    batched = functools.partial(pipeline, batch_size=BATCH_SIZE)
    theirs: dict[str, Classify] = {
        "pipeline, default (batches of 1)": pipeline,
        f"pipeline, batch_size={BATCH_SIZE}": batched,
        "the same, on sorted texts": functools.partial(longest_first, batched),
    }
    ours: dict[str, Classify] = {
        "api, checkpoint": api.load(checkpoint).classify,
        "api, ONNX float32": api.load(f"{scratch}/float32").classify,
        "api, ONNX int8": api.load(f"{scratch}/int8").classify,
    }
    texts, gold = [text for text, _ in rows], [exporter.labels[int(label)] for _, label in rows]
    seconds = dict.fromkeys(theirs | ours, 0.0)
    labels: dict[str, list[str]] = {name: [] for name in seconds}
    for classify in (theirs | ours).values():
        classify(texts[:4])
    for part in np.array_split(texts, TURNS):
        for name, classify in (theirs | ours).items():
            began = time.perf_counter()
            labels[name] += [result["label"] for result in classify(part.tolist())]
            seconds[name] += time.perf_counter() - began

    print(f"{len(texts)} rows. Targets for ONNX: 1.5x, and 3x in int8 within 0.5 of accuracy.")
    print(f"{'':34} rows/s  accuracy  other labels  x each pipeline")
    for name in theirs | ours:
        accuracy = 100 * np.mean(np.array(labels[name]) == gold)
        changed = np.sum(np.array(labels[name]) != labels[next(iter(theirs))])
        ratios = "  ".join(f"{seconds[other] / seconds[name]:.2f}" for other in theirs)
        print(
            f"{name:34} {len(texts) / seconds[name]:6.1f}  {accuracy:8.2f}  {changed:12}  {ratios}"
        )


def latency(text: str, scratch: str) -> None:
    """BERT-Tiny's head is untrained, which changes no timing."""
    source = sources.open_source(TINY)
    assert source.config
    head = modeling.named_variables(TaskModel(source.config, "classification", 2).layer)
    source.arrays.update({name: variable.numpy() for name, variable in head.items()})
    exporter_of(source).write(folder := f"{scratch}/tiny", "huggingface")
    ours, theirs = (
        1000 * workload.median_seconds(functools.partial(classify, text), CALLS)
        for classify in (api.load(folder).classify, pipeline_of(folder))
    )
    print(
        f"One warm call on BERT-Tiny: api {ours:.2f} ms, pipeline {theirs:.2f} ms (target: no more)"
    )


def main(checkpoint: str, dev_file: str, limit: str | None = None) -> None:
    """With ROWS set to 0, only the single call is timed, as for KERAS_BACKEND=jax."""
    rows = [line.split("\t") for line in Path(dev_file).read_text("utf-8").splitlines()[1:]]
    transformers.logging.disable_progress_bar()
    print(f"transformers {transformers.__version__}, float32, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as scratch:
        latency(rows[0][0], scratch)
        if rows := rows[: int(limit) if limit else None]:
            throughput(checkpoint, rows, scratch)


if __name__ == "__main__":
    main(*sys.argv[1:])
