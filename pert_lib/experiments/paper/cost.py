"""Counts the steps and FLOPs of a table's grid, and runs none of it."""

import dataclasses
import logging
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

from pert_config import BertConfig
from pert_lib import files, hardware, messages
from pert_lib.checkpoints import model_config, model_files, sources
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.experiments.grid import Grid, Model
from pert_lib.experiments.paper.tables import BENCHMARKS
from pert_lib.jobs.finetuning.splits import read_splits
from pert_lib.messages import UserError, log
from pert_lib.settings.common import ModelSettings
from pert_lib.tasks import sizes
from pert_lib.tasks.features import Setup
from pert_lib.text.vocabulary import Vocabulary


class Cost(NamedTuple):
    title: str
    runs: int  # How many runs are still to do.
    steps: int  # The training steps of one run.
    flops: float  # The FLOPs of one run, counting the encoder's matrix products in training.


def of_grid(grid: Grid) -> Iterator[Cost]:
    """Fine-tuning is counted without padding. Evaluation is left out."""
    for model in grid.models:
        name, (config, vocabulary) = model.row.name, _shape_of(model)
        if model.preparation and config:
            records, training = _preparation_of(model)
            tokens = training.num_train_steps * training.train_batch_size * records.max_seq_length
            flops = tokens * hardware.flops_per_token(config, records.max_seq_length)
            waiting = int(not model.preparation[-1].is_done)
            yield Cost(f"{name}, pre-training", waiting, training.num_train_steps, flops)
        for workload in grid.workloads:
            runs = grid.cells[name, workload.key]
            # Planning has already read these files and logged that, so the log is silenced.
            with messages.logging_to(logging.NullHandler()):
                each = _finetuning(runs[0].settings, config, vocabulary)
            waiting = sum(not run.is_done for run in runs)
            yield Cost(f"{name}, {BENCHMARKS[workload.key].title}", waiting, *each)


def report(grid: Grid) -> None:
    try:
        costs = list(of_grid(grid))
    except UserError as error:
        log.warning("The steps and FLOPs are not counted. %s", error)
        return
    for cost in costs:
        log.info(
            "%s: %d run(s) to do, each of %s steps and %.2e FLOPs.",
            cost.title, cost.runs, f"{cost.steps:,}", cost.flops,
        )  # fmt: skip
    steps, flops = (sum(x.runs * getattr(x, name) for x in costs) for name in ("steps", "flops"))
    log.info("In all: %s steps and %.2e FLOPs.", f"{steps:,}", flops)


def _preparation_of(model: Model) -> list[Any]:
    """The settings of the two runs that make the model: record creation, then pre-training."""
    return [run.settings for run in model.preparation]


def _shape_of(model: Model) -> tuple[BertConfig | None, Vocabulary | None]:
    if not model.preparation:
        return model.config, model.vocabulary
    records, training = _preparation_of(model)
    vocabulary = model_files.load_vocabulary(records.vocab_file, records.do_lower_case)
    config = (
        model_config.read(training.bert_config_file, len(vocabulary.tokens))
        if training.bert_config_file
        else sources.open_source(training.init_checkpoint).config
    )
    return config and _first_layers(config, training), vocabulary


def _first_layers(config: BertConfig, settings: ModelSettings) -> BertConfig:
    layers = settings.num_hidden_layers or config.num_hidden_layers
    return dataclasses.replace(config, num_hidden_layers=layers)


def _finetuning(
    settings: Any, config: BertConfig | None, vocabulary: Vocabulary | None
) -> tuple[int, float]:
    """The steps and the FLOPs of one fine-tuning run with these `settings`."""
    settings = dataclasses.replace(settings, eval_splits=None)
    if settings.vocab_file:
        vocabulary = model_files.load_vocabulary(settings.vocab_file, settings.do_lower_case)
    if settings.bert_config_file:
        size = len(vocabulary.tokens) if vocabulary else None
        config = model_config.read(settings.bert_config_file, size)
    if not config or not vocabulary:
        raise UserError(f"{settings.init_checkpoint} comes with no config, or no vocabulary.")
    config, task = _first_layers(config, settings), settings.make_task()
    with files.using_encoding(settings.encoding):
        examples = read_splits(task, settings).training
    length = sizes.text_length(settings.max_seq_length, Manifest(), task.head, config)
    features = task.encode(examples, Setup(vocabulary, length, task.labels_in(examples)), True)
    steps = settings.steps_for(features.epoch_size)
    each = statistics.fmean(len(x) * hardware.flops_per_token(config, len(x)) for x in features.ids)
    return steps, steps * settings.train_batch_size * each
