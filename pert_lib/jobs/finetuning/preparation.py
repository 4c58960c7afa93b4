"""All that comes before training: the data, the recipe and the model, each checked."""

import dataclasses
from collections.abc import Sequence
from typing import cast

import numpy as np

import modeling
from pert_config import BertConfig
from pert_lib import fields
from pert_lib.checkpoints import loading, resolution, sources
from pert_lib.checkpoints.description import Description
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.checkpoints.sources import Source
from pert_lib.jobs.finetuning import (
    excerpts,
    freezing,
    head_choice,
    head_fitting,
    recipe,
    task_data,
)
from pert_lib.jobs.finetuning.splits import Splits
from pert_lib.jobs.finetuning.splits.history import History
from pert_lib.jobs.finetuning.variation import Variation
from pert_lib.messages import UserError, counted, listing, log
from pert_lib.prediction import on_devices
from pert_lib.settings.finetuning import FinetuningSettings
from pert_lib.tasks import saved_head, sizes
from pert_lib.tasks.classification.head import Classifier
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.heads import HEADS
from pert_lib.tasks.model import TaskModel
from pert_lib.tasks.settings import TaskSettings
from pert_lib.tasks.task import Task
from pert_lib.training import backends, precision
from pert_lib.training.interface import Devices
from pert_lib.training.run_folder.folder import RunFolder
from pert_lib.training.update import Schedule


@dataclasses.dataclass(frozen=True)
class Job:
    """Data that has been checked, and a model with its weights."""

    task: Task
    settings: TaskSettings
    folder: RunFolder
    data: task_data.EncodedData
    model: TaskModel
    predictor: on_devices.OnDevices
    first_step: int
    # What the run saves beside its checkpoints. None if there is no training to do.
    description: Description | None
    head_fitter: head_fitting.HeadFitter | None  # Only if the head was fitted in this job.


def prepare(
    task: Task, given: TaskSettings, model: Source | None = None, variation: Variation | None = None
) -> Job:
    """Reads and checks the data, chooses the recipe, and builds the model.

    A `model` in memory takes the place of `init_checkpoint`.
    """
    variation = variation or Variation()
    devices = variation.connect(given)
    folder = RunFolder(given, devices.is_chief, model)
    source, continued = _open_start(task, given, folder)
    is_resumed = folder.is_resumed
    settings = recipe.settled(given, continued, is_resumed)
    if chooses := settings.do_train and settings.recipe == "chosen":
        task.choose_defaults()

    # The saved recipe of a resumed run may need a dev set, but `read_splits` must not demand one.
    # Check for changed data first, below: it would also explain a missing dev set.
    asked = settings if given.asks_for_dev else given.filling({"recipe": settings.recipe})
    history = History.of(task, source, is_continued=bool(continued))
    splits = variation.read_splits(task, asked, history)
    if splits.folds:
        settings = settings.choosing({"num_folds": splits.folds.saved["count"]})
    if not source and not settings.do_train:
        raise UserError(
            f"{settings.output_dir} has no checkpoint. Check that name, or pass `do_train`, or a "
            "fine-tuned model as `init_checkpoint`."
        )

    config, vocabulary = resolution.resolve_with_vocabulary(
        settings, source, folder.initial, is_resumed=is_resumed
    )
    if chooses and not is_resumed and (lengths := task.sizes(splits.training, vocabulary)):
        settings = settings.choosing({"max_seq_length": recipe.length_for(lengths, config)})
    length = _text_length(task, settings, source, config)
    labels: Sequence[str] = settings.named_labels
    # The saved head may have only the labels that occur in the sample.
    if is_resumed and settings.max_train_examples:
        labels = labels or continued.get("labels", ())
    source, labels = head_choice.choose(task, source, labels, splits.with_labels, settings.do_train)
    head, frozen = HEADS[task.head], freezing.count(settings, config)
    source = head_fitting.with_asked_pooling(
        settings, head, source, is_new_run=settings.do_train and not is_resumed
    )
    is_fitted = head_fitting.applies(settings, head, source, len(labels))
    pools_mean = head_fitting.pools_mean(settings, head, source, is_fitted)
    if labels:
        log.debug("The labels: %s.", listing((label[:40] for label in labels), 40))

    setup = Setup(vocabulary, length, labels)
    if source and chooses and not is_resumed:
        settings, setup = excerpts.choose(task, settings, splits.training, setup, source)
    data = task_data.encode(task, settings, splits, setup, config)
    settings = variation.choose(settings, data, config)
    is_all_frozen = frozen == config.num_hidden_layers
    if chooses:
        if is_all_frozen:
            settings = recipe.for_frozen_encoder(settings, is_fitted)
        settings = _with_recipe(settings, task, data, config, devices.replicas)
        resumed = continued if is_resumed else None
        settings = precision.chosen(settings, devices.has_fast_bfloat16, config, resumed)
        rows = counted(data.training.epoch_size, "row(s)")
        settings.log_chosen(
            "As the run began" if is_resumed else f"Chosen for {variation.owner}{rows}",
            (name for name in settings.chosen - given.chosen if getattr(settings, name)),
        )

    description = None
    if settings.do_train:
        run = _manifest(task, settings, data, splits, continued)
        description = variation.describe(Description(config, vocabulary, run, splits.saved_texts))
        folder.check_same_run(description)
        if settings.asks_for_dev and not data.scored:
            raise UserError(f"{folder.path} began with a dev set. Give it again, as `eval_file`.")
    network = _build_model(
        task, settings, devices, config, source, data.training, is_resumed, pools_mean
    )
    freezing.freeze(network.encoder, frozen)
    predictor = on_devices.for_task(network, devices, settings.pack_sequences)
    fitter = None
    if is_fitted:
        fitter = head_fitting.HeadFitter(network, data.training, predictor, settings, is_all_frozen)
        fitter.fit()
    step = source.step if source else 0
    return Job(task, settings, folder, data, network, predictor, step, description, fitter)


def _text_length(
    task: Task, settings: FinetuningSettings, source: Source | None, config: BertConfig
) -> int:
    """The `max_seq_length` to use.

    Unless the user gives one, a model that was fine-tuned for this task keeps its saved length. So
    does a model from another library, if it is not trained here and the command is not in the
    original BERT's style.
    """
    usual_job = None if settings.do_train or settings.is_berts_command else task.job
    own = source.run if source and source.run.get("job", usual_job) == task.job else Manifest()
    return sizes.text_length(settings.max_seq_length, own, task.head, config)


def _with_recipe(
    settings: TaskSettings,
    task: Task,
    data: task_data.EncodedData,
    config: BertConfig,
    replicas: int,
) -> TaskSettings:
    rows, length = data.training.epoch_size, max(data.training.sizes())
    if isinstance(head := HEADS[task.head], Classifier):
        size = len(data.training.setup.labels)
        prior_loss = head.prior_loss(size, *data.training.weighted_targets())
        settings = recipe.until_learnt(settings, prior_loss)
    settings = recipe.for_training(settings, config, task.training_defaults, rows, length, replicas)
    return recipe.for_watching(settings, settings.steps_for(rows)) if data.watched else settings


def _open_start(
    task: Task, settings: FinetuningSettings, folder: RunFolder
) -> tuple[Source | None, Manifest]:
    """The weights to start from, and the manifest of the run that this job continues.

    A job continues a run if it resumes it, or uses its fine-tuned model without training. Otherwise
    the manifest is empty.
    """
    source = folder.source_to_use()
    if settings.asks_for_best and not settings.do_train:
        source = sources.open_latest(folder.paths.file("best")) or source
    head = source and saved_head.name_in(source)
    if source and head and (folder.is_resumed or not settings.do_train):
        task.continue_from(head, source.run)
        return source, source.run
    return source, Manifest()


def _manifest(
    task: Task,
    settings: TaskSettings,
    data: task_data.EncodedData,
    splits: Splits,
    continued: Manifest,
) -> Manifest:
    """The description of this training run that is saved as `pert_run.json`."""
    usual = task.headline_metric if settings.recipe == "chosen" else task.best_metric
    metric = settings.best_metric or continued.get("best_metric") or usual
    metric, setup = metric.removeprefix("eval_"), data.training.setup
    run = Manifest(
        job=task.job,
        labels=list(setup.labels),
        max_seq_length=setup.max_seq_length,
        data=task_data.digest(data.training),
        schedule=dataclasses.asdict(schedule_for(settings, data.training)),
        keeps_best=settings.keep_best_checkpoint,
        best_metric=None if metric == task.best_metric else metric,
    )
    run["dropped_at_end"] = recipe.dropped_at_end(settings, continued or None)
    is_repeated = continued.get("schedule") == run["schedule"]
    run["finished"] = is_repeated and continued.get("finished", False)
    if problem_type := HEADS[task.head].problem_type:
        run["problem_type"] = problem_type
    if splits.held_out:
        run["held_out"] = splits.held_out
    if splits.folds:
        run["folds"] = splits.folds.saved
    if splits.trained_texts:
        run["trained_texts"] = len(splits.trained_texts) + len(splits.unsampled_texts)
    if splits.unsampled_texts:
        run["unsampled_texts"] = len(splits.unsampled_texts)
    if splits.has_unlisted_texts:
        run["has_unlisted_texts"] = True
    if splits.tuning:
        run |= Manifest(tuning_share=splits.tuning_share, tuning_is_capped=splits.tuning_is_capped)
    if settings.recipe == "chosen":
        run["chosen"] = recipe.to_save(settings)
    run |= cast(Manifest, task.state.saved())
    if data.watched:
        run["dev_examples"] = len(data.watched.examples)
    if data.watched and (settings.eval_every_steps or settings.keep_best_checkpoint):
        run["dev"] = task_data.digest(data.watched)
    return run


def _build_model(
    task: Task,
    settings: FinetuningSettings,
    devices: Devices,
    config: BertConfig,
    source: Source | None,
    training: Features,
    is_resumed: bool,
    pools_mean: bool,
) -> TaskModel:
    head, size, seed = HEADS[task.head], len(training.setup.labels), settings.random_seed
    chooses = settings.do_train and settings.recipe == "chosen"
    unit = head.unit(training.weighted_targets()[0]) if chooses else 1.0
    with devices.scope():
        model = TaskModel(config, task.head, size, seed, devices.dtype_policy, unit, pools_mean)
    backends.init_as_on_tensorflow(model, config, seed)
    log.debug("Parameters: %s.", f"{model.count_params():,}")
    if not source:
        log.warning("There is no `init_checkpoint`, so training starts from random weights.")
    else:
        if not settings.do_train:
            log.debug("Using %s.", source.name)
        loading.assign(source, model, is_resumed)
    if chooses and not is_resumed:
        targets, weights = training.weighted_targets()
        for name, x in head.start(source.arrays if source else {}, size, targets, weights).items():
            modeling.named_variables(model)[name].assign((x / unit).astype(np.float32))
    return model


def schedule_for(settings: FinetuningSettings, training: Features) -> Schedule:
    steps, decay = settings.steps_for(training.epoch_size), settings.weight_decay_rate
    return fields.subset(
        settings,
        Schedule,
        num_train_steps=steps,
        num_warmup_steps=int(steps * settings.warmup_proportion),
        weight_decay_rate=0.01 if decay is None else decay,
        adam_bias_correction=bool(settings.adam_bias_correction),
    )
