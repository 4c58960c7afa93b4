"""The steps of pre-training, as run_pretraining.py lists them."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping

import objectives
from pert_lib import fields, user_code
from pert_lib.checkpoints import loading, sources
from pert_lib.data.records import stream
from pert_lib.jobs.pretraining import network, own_code, own_text, repermuting
from pert_lib.jobs.pretraining.evaluation import Evaluator
from pert_lib.jobs.pretraining.preparation import Job, prepare
from pert_lib.jobs.pretraining.stall_watch import StallWatch
from pert_lib.messages import UserError, listing, log
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.training import backends, initialization
from pert_lib.training.loop import Loop
from pert_lib.training.update import Schedule


@dataclasses.dataclass(frozen=True)
class Model:
    objective: objectives.PretrainingObjective
    score: Evaluator  # Scores the objective on the job's held-out records.


def run(settings: PretrainingSettings, start: sources.Source | None = None) -> dict[str, float]:
    """All the steps, for a caller in Python. Returns the scores, as eval_results.txt has them.

    A `start` in memory takes the place of `init_checkpoint`.
    """
    job = prepare(settings, start)
    model = build_model(job, objectives.BY_NAME[job.kind.name])
    step = train(job, model) if settings.do_train else job.first_step
    scores = evaluate(job, model, step) if job.is_evaluated else {}
    tidy(job)
    return scores


def build_model(job: Job, usual: type[objectives.PretrainingObjective]) -> Model:
    """Builds the built-in objective `usual`, or the user's subclass, and initialises it."""
    settings, config = job.settings, job.inputs.config
    own = settings.objective_class
    with user_code.blamed(own, "objective_class") if own else contextlib.nullcontext():
        with job.devices.scope():
            objective = network.build(usual, settings, config, job.devices.dtype_policy)
        if own:
            packed = "document_ids" in job.inputs.training.layout.lengths
            own_code.check_model(objective, network.empty_batch(settings, 2, packed), own)
    backends.init_as_on_tensorflow(objective, config, settings.random_seed)
    log.debug("Parameters: %s.", f"{objective.count_params():,}")
    objective.encoder.kernels = job.devices.kernels(recompute=False)

    if job.source:
        _load(job, job.source, objective)
        job.source = sources.with_lazy_arrays(job.source)
    else:
        with (records := job.inputs.training).locating_corruption():
            sample = stream.sample(records, settings.random_seed)
            initialization.initialize(objective.encoder, settings, sample)
    return Model(objective, Evaluator(job, objective))


def train(job: Job, model: Model) -> int:
    """Returns the step of the weights that the model is left with: the best, or the last."""
    settings, records, folder = job.settings, job.inputs.training, job.folder
    metric = job.description.run.get("best_metric")
    if metric not in (None, "loss") and metric not in (known := model.score()):
        raise UserError(f"`best_metric={metric}` is not one of {listing(known, 20)}.")
    if job.source and job.inputs.is_text and job.inputs.held_out and not folder.is_resumed:
        before = model.score.with_baselines()
        log.info("Before training: %s.", ", ".join(_headlines(model, before)[:2]))
    if settings.vocab_warmup_steps >= settings.num_train_steps:
        log.warning(
            "The run ends within `vocab_warmup_steps`, so its loss includes the tokens' "
            "throughout, and it may learn no word order. Train longer, or warm up for less."
        )

    batches_from = functools.partial(
        stream.training_batches,
        records,
        settings.train_batch_size,
        settings.random_seed,
        permuter=repermuting.permuter_for(settings, records)
        if settings.dynamic_permutation
        else None,
        masks=job.masks,
        selection=repermuting.selection_schedule(settings),
    )
    schedule = fields.subset(settings, Schedule)
    trainer = backends.trainer(model.objective, schedule, job.devices, batches_from)
    watch, patience = StallWatch(settings), settings.early_stopping_patience
    with folder.training(job.description, settings), records.locating_corruption():
        Loop(trainer, folder, settings, model.score, metric, watch, patience).run()
    if job.inputs.is_text:
        watch.conclude()

    job.devices.all_gather(0)  # The chief has written its last checkpoint by now.
    if metric and (best := folder.open_best()):
        log.debug("The best evaluation was at step %d: %s.", best.step, best.name)
        loading.assign(best, model.objective)
        return best.step
    return trainer.step


def evaluate(job: Job, model: Model, step: int) -> dict[str, float]:
    if not job.inputs.held_out:
        log.info("Evaluating on `input_file`. `eval_file` names held-out records.")
    found = model.score.with_baselines()
    job.folder.journal.report(scores := {"global_step": step, **model.score.to_save(found)})
    print("\n  ".join([f"Scores at step {step:,}:", *_headlines(model, found)]), flush=True)
    return scores


def _headlines(model: Model, scores: Mapping[str, float]) -> list[str]:
    return [f"loss {scores['loss']:.4f}", *model.objective.headline(scores)]


def tidy(job: Job) -> None:
    """Removes the records that were made from text, unless a run in the folder still needs them."""
    job.devices.all_gather(0)  # Every worker has finished reading them.
    if job.devices.is_chief and (job.settings.do_train or not job.folder.has_unfinished_run):
        own_text.remove_all(job.folder.path)


def _load(job: Job, source: sources.Source, objective: objectives.Objective) -> None:
    if not job.settings.do_train:
        log.info("Evaluating %s.", source.name)
    untrained = loading.assign(source, objective, job.folder.is_resumed)
    if untrained and not job.settings.do_train:
        raise UserError(
            f"{source.name} has no trained head for {job.settings.objective}, so its scores would "
            f"be random: it lacks {listing(untrained, 3)}. Pass `do_train`, or evaluate a "
            "checkpoint that was pre-trained with this objective."
        )
