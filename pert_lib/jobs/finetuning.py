"""The one fine-tuning driver, for every task."""

import dataclasses
import functools
import math
import posixpath
import re
from collections.abc import Sequence
from typing import cast

from pert_config import BertConfig
from pert_lib import fields
from pert_lib.checkpoints import loading, resolution, sources
from pert_lib.checkpoints.description import Description
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.checkpoints.sources import Source
from pert_lib.jobs import head_choice, predictions, task_data, trained
from pert_lib.jobs.splits import Splits
from pert_lib.messages import UserError, listing, log
from pert_lib.settings import FinetuningSettings
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.heads import HEADS
from pert_lib.tasks.model import TaskModel
from pert_lib.tasks.task import Task
from pert_lib.training import backends, batching, prediction
from pert_lib.training.interface import Devices
from pert_lib.training.loop import Loop, Metrics
from pert_lib.training.run_folder.folder import RunFolder
from pert_lib.training.update import Schedule, Trainer


@dataclasses.dataclass(frozen=True)
class Job:
    """Data that has been checked, and a model with its weights."""

    task: Task
    settings: FinetuningSettings
    folder: RunFolder
    data: task_data.Data
    model: TaskModel
    predictor: prediction.Predictor
    first_step: int
    description: Description | None  # Of the run, if there is training to do.


def run(task: Task, settings: FinetuningSettings, labels: str | None = None) -> None:
    if not (settings.do_train or settings.do_eval or settings.do_predict or settings.eval_splits):
        raise UserError("Nothing to do. Pass `do_train`, `do_eval` or `do_predict`.")
    job = prepare(task, settings, fields.comma_list(labels))
    step = train(job, job.description) if job.description else job.first_step
    if is_evaluated := settings.do_eval or settings.eval_splits:
        job.folder.journal.report({"global_step": step, **evaluate(job)})
    if encoded := job.data.to_predict:
        blocks = predictions.predict(task, encoded, job.predictor, settings.predict_batch_size)
        if scores := predictions.write(task, blocks, encoded.setup, job.folder.journal):
            name = "predict_results.txt" if is_evaluated else "eval_results.txt"
            job.folder.journal.report({"global_step": step, **_as_eval(scores)}, name)


def prepare(task: Task, settings: FinetuningSettings, labels: Sequence[str] = ()) -> Job:
    if settings.best_metric or settings.early_stopping_patience:
        settings = dataclasses.replace(settings, keep_best_checkpoint=True)
    devices = backends.connect(settings)
    folder = RunFolder(settings, devices.is_chief)
    source, continued = _open_start(task, settings, folder)
    splits = Splits(task, settings, continued)
    if not source and not settings.do_train:
        raise UserError(
            f"{settings.output_dir} has no checkpoint. Pass `do_train`, or a fine-tuned model as "
            "`init_checkpoint`."
        )
    config, vocabulary = resolution.resolve_with_vocabulary(settings, source, folder.initial)
    own = source.run if source and source.run.get("job") == task.job else Manifest()
    length = trained.text_length(settings.max_seq_length, own, task.head, config)
    source, labels = head_choice.choose(task, source, labels, splits.with_labels, settings.do_train)
    if labels:
        log.info("The labels: %s.", listing((label[:40] for label in labels), 40))
    data = task_data.encode(task, settings, splits, Setup(vocabulary, length, labels), config)
    description = None
    if settings.do_train:
        description = Description(
            config, vocabulary, _record(task, settings, data, splits, continued)
        )
        folder.check_same_run(description)
    model = _build_model(task, settings, devices, config, len(labels), source)
    predictor = prediction.for_task(model, devices, settings.pack_sequences)
    step = source.step if source else 0
    return Job(task, settings, folder, data, model, predictor, step, description)


def _open_start(
    task: Task, settings: FinetuningSettings, folder: RunFolder
) -> tuple[Source | None, Manifest]:
    """The weights to start from and, if their model is used or resumed, its run."""
    source = folder.source_to_use()
    if settings.keep_best_checkpoint and not settings.do_train:
        source = sources.open_latest(folder.layout.file("best")) or source
    if source and source.head and (source.is_resumed or not settings.do_train):
        task.continue_from(source.head, source.run)
        return source, source.run
    return source, Manifest()


def _record(
    task: Task,
    settings: FinetuningSettings,
    data: task_data.Data,
    splits: Splits,
    continued: Manifest,
) -> Manifest:
    """What `pert_run.json` says of the training."""
    metric = settings.best_metric or continued.get("best_metric") or task.best_metric
    metric, setup = metric.removeprefix("eval_"), data.training.setup
    run = Manifest(
        job=task.job,
        labels=list(setup.labels),
        max_seq_length=setup.max_seq_length,
        data=task_data.digest(data.training),
        schedule=dataclasses.asdict(_schedule(settings, data.training)),
        best_metric=None if metric == task.best_metric else metric,
    )
    if problem_type := HEADS[task.head].problem_type:
        run["problem_type"] = problem_type
    if splits.held_out:
        run["held_out"] = splits.held_out
    run |= cast(Manifest, task.record.saved())
    if data.watched and (settings.eval_every_steps or settings.keep_best_checkpoint):
        run["dev"] = task_data.digest(data.watched)
    return run


def _build_model(
    task: Task,
    settings: FinetuningSettings,
    devices: Devices,
    config: BertConfig,
    size: int,
    source: Source | None,
) -> TaskModel:
    with devices.scope():
        model = TaskModel(config, task.head, size, settings.random_seed, devices.dtype_policy)
    backends.start_alike(model, config, settings.random_seed)
    log.info("Parameters: %s.", f"{model.count_params():,}")
    if not source:
        log.warning("There is no `init_checkpoint`, so training starts from random weights.")
        return model
    if not settings.do_train:
        log.info("Using %s.", source.name)
    loading.assign(source, model)
    return model


def _schedule(settings: FinetuningSettings, training: Features) -> Schedule:
    steps, decay = settings.steps_for(training.epoch_size), settings.weight_decay_rate
    return fields.subset(
        settings,
        Schedule,
        num_train_steps=steps,
        num_warmup_steps=int(steps * settings.warmup_proportion),
        weight_decay_rate=0.01 if decay is None else decay,
        adam_bias_correction=bool(settings.adam_bias_correction),
    )


def make_trainer(job: Job) -> Trainer:
    features, devices = job.data.training, job.predictor.devices
    schedule = _schedule(job.settings, features)
    size = schedule.part_size(devices)
    plan = batching.plan_training(
        features,
        schedule.num_train_steps,
        schedule.train_batch_size // size,
        size,
        schedule.random_seed,
        job.settings.pack_sequences,
    )
    log.info("Each %d examples take %d rows of %d tokens.", size, plan.rows, plan.length)
    batches = functools.partial(batching.batches, features, plan)
    return backends.trainer(job.model, schedule, devices, batches)


def train(job: Job, description: Description) -> int:
    """Returns the step of the weights that the model is left with: the best, or the last."""
    settings, training, watched = job.settings, job.data.training, job.data.watched
    chosen = description.run["best_metric"]
    # Only an evaluation tells all the names, since some come from the labels.
    if watched and settings.best_metric and chosen and chosen not in (known := score(job, watched)):
        raise UserError(
            f"`best_metric={settings.best_metric}` is not a score of this task. Use one of "
            f"{listing(known, 40)}."
        )
    trainer, patience = make_trainer(job), settings.early_stopping_patience
    if patience and not settings.eval_every_steps:
        epoch = math.ceil(training.epoch_size / settings.train_batch_size)
        settings = dataclasses.replace(settings, eval_every_steps=epoch)
    completed = dataclasses.replace(settings, max_seq_length=training.setup.max_seq_length)

    metric = f"eval_{chosen or job.task.best_metric}" if settings.keep_best_checkpoint else None
    watch = (lambda: _as_eval(score(job, watched))) if watched else None
    with job.folder.training(description, completed):
        Loop(trainer, job.folder, settings, watch, metric, patience=patience).run()
    trainer.devices.share(0)  # The chief has written its last checkpoint by now.
    if not (best := job.folder.open_best()):
        return trainer.step
    log.info("The best evaluation was at step %d: %s.", best.step, best.name)
    loading.assign(best, job.model)
    return best.step


def score(job: Job, features: Features, reported_as: str | None = None) -> Metrics:
    """`reported_as` asks for the task's reports, and is added to the stems of their names."""
    logits, loss = job.predictor(features, job.settings.eval_batch_size)
    results = features.examples, job.task.decode(features, logits), features.setup
    scores = job.task.score(*results)
    if reported_as is not None:
        for name, content in job.task.reports(*results).items():
            job.folder.journal.deliver(reported_as.join(posixpath.splitext(name)), content)
    return {name: float(x) for name, x in (scores | {"loss": loss}).items() if x is not None}


def evaluate(job: Job) -> Metrics:
    scores = {
        name: score(job, features, "." + re.sub(r"\W", "_", name) if index else "")
        for index, (name, features) in enumerate(job.data.scored.items())
    }
    results = _as_eval(next(iter(scores.values())))
    if job.settings.eval_splits or len(scores) > 1:
        results |= {f"{split}_{name}": x for split in scores for name, x in scores[split].items()}
    return results


def _as_eval(scores: Metrics) -> dict[str, float]:
    loss = {"loss": scores["loss"]} if "loss" in scores else {}
    return {f"eval_{name}": value for name, value in scores.items()} | loss
