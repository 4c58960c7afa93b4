"""Counts the steps and FLOPs of a plan, and runs none of it."""

import contextlib
import dataclasses
import importlib
import logging
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

from pert_config import BertConfig
from pert_lib import cli, fields, hardware
from pert_lib.checkpoints import model_config, model_files, sources
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.experiments.plan import Command, Plan, System
from pert_lib.experiments.tables import BENCHMARKS
from pert_lib.jobs import trained
from pert_lib.jobs.finetuning.splits import Splits
from pert_lib.messages import UserError, log
from pert_lib.tasks.classification.task import Classification, TextOptions
from pert_lib.tasks.entities.task import Entities
from pert_lib.tasks.features import Setup
from pert_lib.tasks.questions.options import SpanOptions
from pert_lib.tasks.questions.task import ReadingComprehension
from pert_lib.tasks.task import Task
from pert_lib.text.vocabulary import Vocabulary


class Cost(NamedTuple):
    title: str
    runs: int  # Those still to do.
    steps: int  # Of each.
    flops: float  # Of each: the encoder's matrix products in training.


def of_plan(plan: Plan) -> Iterator[Cost]:
    """Fine-tuning is counted without padding. Evaluation is left out."""
    for system in plan.systems:
        config, vocabulary = _model_of(system)
        if system.preparation and config:
            records, training = map(_flags_of, system.preparation)
            tokens = training.num_train_steps * training.train_batch_size * records.max_seq_length
            flops = tokens * hardware.flops_per_token(config, records.max_seq_length)
            waiting = int(not system.preparation[-1].is_done)
            yield Cost(f"{system.name}, pre-training", waiting, training.num_train_steps, flops)
        for (name, key), commands in plan.runs.items():
            if name == system.name:
                waiting = sum(not command.is_done for command in commands)
                with _quiet():
                    each = _finetuning(commands[0], config, vocabulary)
                yield Cost(f"{name}, {BENCHMARKS[key].title}", waiting, *each)


def report(plan: Plan) -> None:
    try:
        costs = list(of_plan(plan))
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


def _flags_of(command: Command) -> Any:
    return cli.parse(
        importlib.import_module(command.script).Flags, fields.as_arguments(command.flags)
    )


def _model_of(system: System) -> tuple[BertConfig | None, Vocabulary | None]:
    if not system.preparation:
        return system.config, system.vocabulary
    records, training = map(_flags_of, system.preparation)
    vocabulary = model_files.load_vocabulary(records.vocab_file, records.do_lower_case)
    config = (
        model_config.read(training.bert_config_file, len(vocabulary.tokens))
        if training.bert_config_file
        else sources.open_source(training.init_checkpoint).config
    )
    return config and _first_layers(config, training), vocabulary


def _first_layers(config: BertConfig, flags: Any) -> BertConfig:
    layers = flags.num_hidden_layers or config.num_hidden_layers
    return dataclasses.replace(config, num_hidden_layers=layers)


def _finetuning(
    command: Command, config: BertConfig | None, vocabulary: Vocabulary | None
) -> tuple[int, float]:
    flags = dataclasses.replace(_flags_of(command), eval_splits=None)
    if flags.vocab_file:
        vocabulary = model_files.load_vocabulary(flags.vocab_file, flags.do_lower_case)
    if flags.bert_config_file:
        config = model_config.read(
            flags.bert_config_file, len(vocabulary.tokens) if vocabulary else None
        )
    if not config or not vocabulary:
        raise UserError(f"{flags.init_checkpoint} comes with no config, or no vocabulary.")
    config, task = _first_layers(config, flags), _task_for(command.script, flags)
    examples = Splits(task, flags).training
    length = trained.text_length(flags.max_seq_length, Manifest(), task.head, config)
    features = task.encode(examples, Setup(vocabulary, length, task.labels_in(examples)), True)
    steps = flags.steps_for(features.epoch_size)
    each = statistics.fmean(len(x) * hardware.flops_per_token(config, len(x)) for x in features.ids)
    return steps, steps * flags.train_batch_size * each


def _task_for(script: str, flags: Any) -> Task:
    match script:
        case "run_classifier":
            options = fields.subset(flags, TextOptions)
            return Classification(flags.task_name, None, options)
        case "run_squad":
            return ReadingComprehension(
                fields.subset(flags, SpanOptions, null_score_diff_threshold=0)
            )
        case "run_ner":
            return Entities()
    return importlib.import_module(script).task_for(flags)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The plan has read these files, and said so."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
