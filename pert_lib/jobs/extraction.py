"""Writes the encoder's states for each line of a file, in the layout of BERT's script."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pert_lib import files
from pert_lib.files.temporary import DiskList, blocks_of
from pert_lib.messages import UserError, log
from pert_lib.tasks.features import Features, Setup
from pert_lib.training.prediction import Predictor, progress_bar

_LINES_AT_ONCE = 4096


def _pairs(path: str) -> Iterator[tuple[str, str | None]]:
    for line in files.read_lines(path, encoding=files.DATA_ENCODING.get()):
        first, separator, second = line.strip().rpartition(" ||| ")
        yield (first, second) if separator else (second, None)


def json_lines(
    path: str, setup: Setup, predictor: Predictor, layers: Sequence[int], batch_size: int
) -> Iterator[str]:
    blocks, count, cut = DiskList(), 0, 0
    for block in blocks_of(_pairs(path), _LINES_AT_ONCE):  # Bad bytes are found before the work.
        blocks.append(block)
        count += len(block)
    if not count:
        raise UserError(f"{path} is empty.")
    numbers = itertools.count()
    with progress_bar(count) as bar:
        for block in blocks:
            features = Features(setup)
            features.add_texts(block)
            cut += features.too_long
            for tokens in _tokens(features, predictor, layers, batch_size):
                bar.update()
                yield json.dumps({"linex_index": next(numbers), "features": tokens}) + "\n"
    if cut:
        log.info("%d line(s) were cut to %d tokens.", cut, setup.max_seq_length)


def _tokens(
    features: Features, predictor: Predictor, layers: Sequence[int], batch_size: int
) -> Iterator[list[dict[str, Any]]]:
    results = predictor.stream([features], features.sizes(), batch_size)
    for ids, (_, states) in zip(features.ids, results, strict=True):
        values = np.stack(states, 1)[: len(ids)].astype(np.float64).round(6).tolist()
        tokens = features.setup.vocabulary.tokenizer.convert_ids_to_tokens(ids)
        yield [
            {
                "token": token,
                "layers": [
                    {"index": i, "values": x} for i, x in zip(layers, by_layer, strict=True)
                ],
            }
            for token, by_layer in zip(tokens, values, strict=True)
        ]
