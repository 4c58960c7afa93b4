"""Writes the encoder's states for each line of a file, in the layout of BERT's script."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import modeling
from pert_lib import fields, files
from pert_lib.checkpoints import loading, model_files, resolution, sources
from pert_lib.files.temporary import DiskList, blocks_of
from pert_lib.messages import UserError, log
from pert_lib.prediction import on_devices
from pert_lib.prediction.predictor import Predictor
from pert_lib.settings.extraction import ExtractionSettings
from pert_lib.tasks.features import Features, Setup
from pert_lib.terminal import Progress
from pert_lib.training import backends

_LINES_AT_ONCE = 4096


def run(settings: ExtractionSettings) -> None:
    files.refuse_overwriting([settings.output_file], [settings.input_file])
    models = settings.init_checkpoint, settings.bert_config_file, settings.vocab_file
    model_files.refuse_overwriting([settings.output_file], *models)
    devices = backends.connect(settings)
    source = sources.open_source(settings.init_checkpoint)
    config, vocabulary = resolution.resolve_with_vocabulary(settings, source)
    setup = Setup(vocabulary, resolution.usable_length(settings.max_seq_length, 128, config))
    layers = _layers(settings.layers, config.num_hidden_layers)
    with devices.scope():
        encoder = modeling.BertModel(config, dtype=devices.dtype_policy)
    loading.assign(source, encoder)
    log.debug("Parameters: %s.", f"{encoder.count_params():,}")

    predictor = on_devices.for_states(encoder, layers, devices)
    lines = json_lines(settings.input_file, setup, predictor, layers, settings.batch_size)
    with files.using_encoding(settings.encoding):
        if devices.is_chief:
            files.write(settings.output_file, lines)
            log.info("Wrote %s.", settings.output_file)
        else:
            for _ in lines:  # The chief needs this worker's share of each batch.
                pass


def _layers(text: str | None, depth: int) -> list[int]:
    names = fields.comma_list(text) or ["-1", "-2", "-3", "-4"][:depth]
    if not all(re.fullmatch(r"-?\d+", name) and -depth <= int(name) < depth for name in names):
        raise UserError(f"`layers={text}`: this model's layers go from {-depth} to {depth - 1}.")
    return [int(name) for name in names]


def _pairs(path: str) -> Iterator[tuple[str, str | None]]:
    for line in files.read_lines(path, encoding=files.DATA_ENCODING.get()):
        first, separator, second = line.strip().rpartition(" ||| ")
        yield (first, second) if separator else (second, None)


def json_lines(
    path: str, setup: Setup, predictor: Predictor, layers: Sequence[int], batch_size: int
) -> Iterator[str]:
    blocks, count, cut = DiskList(), 0, 0
    # Read the whole file first, so that a decoding error is found before the model runs.
    for block in blocks_of(_pairs(path), _LINES_AT_ONCE):
        blocks.append(block)
        count += len(block)
    if not count:
        raise UserError(f"{path} is empty.")
    numbers = itertools.count()
    with Progress("Extracting", count, "lines") as bar:
        for block in blocks:
            features = Features(setup)
            features.add_texts(block)
            cut += features.too_long
            for tokens in _tokens(features, predictor, layers, batch_size):
                bar.update(1)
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
