"""Prediction from raw strings on a CPU, beside transformers and ONNX Runtime at their best.

python -m benchmarks.serving out/sst2 glue/SST-2/dev.tsv [ROWS]

The first argument is a classifier for SST-2; docs/results/speed.md makes one. Every contender
uses all cores, and includes its tokenizer. Our target: 1.2 times the best peer of each precision.
"""

import functools
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

os.environ["CUDA_VISIBLE_DEVICES"] = ""

import numpy as np
import torch
import transformers

import modeling
from benchmarks import contest, onnx_peer, workload
from benchmarks.commands import TINY
from pert_lib import api, hardware
from pert_lib.checkpoints import sources
from pert_lib.jobs import export
from pert_lib.jobs.export.contents import Contents
from pert_lib.tasks.model import TaskModel

BATCH_SIZE, TURNS, CALLS = 32, 2, 300
Classify = Callable[[list[str]], Sequence[Any]]


def contents_of(source: sources.Source) -> Contents:
    assert source.config and source.vocabulary
    return Contents(source, source.config, source.vocabulary)


def pipeline_of(folder: str) -> Any:
    return transformers.pipeline("text-classification", folder, device="cpu")


def longest_first(classify: Classify, texts: list[str]) -> list[Any]:
    """What a careful user of a pipeline does, to save it most of its padding."""
    order = np.argsort([-len(text) for text in texts], kind="stable")
    results = classify([texts[index] for index in order])
    return [results[place] for place in np.argsort(order)]


def throughput(checkpoint: str, rows: list[list[str]], scratch: str) -> None:
    contents = contents_of(sources.open_source(checkpoint))
    export.write(contents, hub := f"{scratch}/hub", "huggingface")
    pipeline, texts = pipeline_of(hub), [text for text, _ in rows]
    gold = np.array([contents.labels[int(label)] for _, label in rows])
    loaded = api.load(checkpoint)
    tokens = sum(len(loaded.tokenizer.tokenize(text)) + 2 for text in texts)
    flops = hardware.flops_per_token(contents.config, tokens // len(texts)) / 3  # Forwards only.
    batched = functools.partial(pipeline, batch_size=BATCH_SIZE)
    without_onnx: dict[str, Classify] = {
        "The pipeline, on sorted texts": functools.partial(longest_first, batched),
        "Ours, from the checkpoint": loaded.classify,
    }
    labels: dict[str, list[str]] = {}

    def side(name: str, classify: Classify, turn: int) -> int:
        labels[name] = [result["label"] for result in classify(texts if turn else texts[:4])]
        return tokens

    for precision, path in onnx_peer.export(hub).items():
        export.write(contents, folder := f"{scratch}/{precision}", "onnx", int8=precision == "int8")
        contenders: dict[str, Classify] = (without_onnx if precision == "float32" else {}) | {
            f"ONNX Runtime's own, {precision}": onnx_peer.classifier(hub, path, BATCH_SIZE),
            f"Ours in ONNX, {precision}": api.load(folder).classify,
        }
        sides = {name: functools.partial(side, name, x) for name, x in contenders.items()}
        contest.report(contest.speeds(sides, TURNS), flops, "float32")

    print(f"{len(texts)} rows, of {tokens:,} tokens.")
    for name, found in labels.items():
        changed = np.sum(np.array(found) != next(iter(labels.values())))
        print(f"{name}: accuracy {100 * np.mean(gold == found):.2f}, {changed} labels changed")


def latency(text: str, scratch: str) -> None:
    """BERT-Tiny's head is untrained, which changes no timing."""
    source = sources.open_source(TINY)
    assert source.config
    head = modeling.named_variables(TaskModel(source.config, "classification", 2).layer)
    source.arrays.update({name: variable.numpy() for name, variable in head.items()})
    export.write(contents_of(source), folder := f"{scratch}/tiny", "huggingface")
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
