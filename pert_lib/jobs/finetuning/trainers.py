"""Builds the trainer of a fine-tuning job, and plans its batches."""

import functools

from pert_lib.jobs.finetuning import recipe
from pert_lib.jobs.finetuning.preparation import Job, schedule_for
from pert_lib.messages import log
from pert_lib.tasks.features import Features
from pert_lib.training import backends, batching
from pert_lib.training.interface import MakeBatches
from pert_lib.training.update import Schedule, Trainer


def make_trainer(job: Job) -> Trainer:
    features = job.data.training
    schedule = schedule_for(job.settings, features)
    plan = plan_batches(job, features, schedule)
    if plan.packed:
        size = plan.members.shape[-1]
        log.debug("Each %d examples are packed into %d rows of %d.", size, plan.rows, plan.length)
    batches = functools.partial(batching.batches, features, plan)
    return trainer_for(job, schedule, batches, features.epoch_size)


def plan_batches(job: Job, features: Features, schedule: Schedule) -> batching.BatchPlan:
    """`features` are the job's training features, or some of them."""
    size = schedule.micro_batch_size(job.predictor.devices)
    return batching.plan_training(
        features,
        schedule.num_train_steps,
        schedule.train_batch_size // size,
        size,
        schedule.random_seed,
        job.settings.pack_sequences,
        longest=max(job.data.training.sizes()),
    )


def trainer_for(job: Job, schedule: Schedule, batches: MakeBatches, epoch_size: int) -> Trainer:
    trainer = backends.trainer(job.model, schedule, job.predictor.devices, batches)
    if goal := recipe.goal(job.settings, epoch_size, schedule.num_warmup_steps):
        trainer.end_on_reaching(goal)
    return trainer
