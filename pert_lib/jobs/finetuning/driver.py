"""Trains, scores and predicts, for every task."""

import dataclasses
import functools
import math
import posixpath
import re
from typing import cast

from pert_lib import fields, files
from pert_lib.checkpoints import loading
from pert_lib.checkpoints.description import Description
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.jobs.finetuning import baseline_check, predictions
from pert_lib.jobs.finetuning.preparation import Job, prepare, schedule_for
from pert_lib.messages import UserError, listing, log
from pert_lib.settings import FinetuningSettings
from pert_lib.tasks.features import Features
from pert_lib.tasks.task import Task
from pert_lib.training import backends, batching
from pert_lib.training.loop import Loop, Metrics
from pert_lib.training.update import Trainer

_SUMMARY = "eval_summary.txt"


def run(task: Task, settings: FinetuningSettings, labels: str | None = None) -> None:
    is_scored = settings.eval_splits or settings.predict_file == settings.eval_file
    if settings.predict_file and not (is_scored or settings.is_berts_command):
        settings = settings.choosing({"do_predict": True})
    if not (settings.do_train or settings.do_eval or settings.do_predict or settings.eval_splits):
        raise UserError("Nothing to do. Pass `do_train`, `do_eval` or `do_predict`.")
    job = prepare(task, settings, fields.comma_list(labels))
    step = train(job, job.description) if job.description else job.first_step
    is_offered = job.settings.offers_dev and job.data.scored
    is_evaluated = settings.do_eval or settings.eval_splits or is_offered
    verdict = evaluate(job, step) if is_evaluated else None
    if encoded := job.data.to_predict:
        blocks = predictions.predict(task, encoded, job.predictor, settings.predict_batch_size)
        if scores := predictions.write(task, blocks, encoded.setup, job.folder.journal):
            if encoded.seen:
                scores["overlap"] = encoded.seen / encoded.count
                log.warning("%.1f%% of these texts were trained on.", 100 * scores["overlap"])
            # A command that asks for no dev set has this file for one, as in BERT.
            has_dev = not settings.do_train and files.is_file(job.folder.paths.file(_SUMMARY))
            name = "predict" if settings.do_eval or settings.eval_splits or has_dev else "eval"
            job.folder.journal.report(
                {"global_step": step, **_as_eval(scores)}, f"{name}_results.txt"
            )
    if verdict:
        log.warning("%s %s", verdict, baseline_check.likeliest_cause(settings, job.data.training))


def make_trainer(job: Job) -> Trainer:
    features, devices = job.data.training, job.predictor.devices
    schedule = schedule_for(job.settings, features)
    size = schedule.part_size(devices)
    plan = batching.plan_training(
        features,
        schedule.num_train_steps,
        schedule.train_batch_size // size,
        size,
        schedule.random_seed,
        job.settings.pack_sequences,
    )
    if plan.packed:
        log.info("Each %d examples are packed into %d rows of %d.", size, plan.rows, plan.length)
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
        if best := job.folder.open_best():
            log.info("The best %s was at step %d: %s.", metric or "score", best.step, best.name)
            loading.assign(best, job.model)
        if job.data.tuning.ids and job.task.is_tunable:
            job.task.tune(
                job.data.tuning, job.predictor(job.data.tuning, settings.eval_batch_size)[0]
            )
        job.folder.saver.amend(cast(Manifest, job.task.state.saved()))
    return best.step if best else trainer.step


def score(job: Job, features: Features, split: str | None = None) -> Metrics:
    """Naming the `split` asks for its reports too."""
    logits, loss = job.predictor(features, job.settings.eval_batch_size)
    task, examples, setup = job.task, features.examples, features.setup
    scores = task.score(examples, found := task.decode(features, logits), setup)
    if split:
        for name, content in task.reports(examples, found, setup).items():
            job.folder.journal.deliver(_named_for(split, name), content)
    if split and any(repeats := job.data.repeats[split]):
        scores["overlap"] = sum(repeats) / len(repeats)
        if rest := [index for index, is_seen in enumerate(repeats) if not is_seen]:
            unseen = task.score([examples[i] for i in rest], [found[i] for i in rest], setup)
            scores |= {f"unseen_{x}": unseen[x] for x in unseen.keys() & {task.headline_metric}}
    return {name: float(x) for name, x in (scores | {"loss": loss}).items() if x is not None}


def _named_for(split: str, name: str) -> str:
    mark = "" if split == "dev" else "." + re.sub(r"\W", "_", split)
    return mark.join(posixpath.splitext(name))


def evaluate(job: Job, step: int) -> str | None:
    """Reports the scores. Returns a verdict, if a rule that reads no text does as well."""
    task, settings, (first, features) = job.task, job.settings, next(iter(job.data.scored.items()))
    scores = {name: score(job, split, name) for name, split in job.data.scored.items()}
    results = {"global_step": step, **_as_eval(scores[first])}
    if settings.eval_splits or len(scores) > 1:
        results |= {f"{split}_{name}": x for split in scores for name, x in scores[split].items()}
    if "dev" not in scores:
        job.folder.journal.report_apart(results, _named_for(first, "eval_results.txt"))
    else:
        job.folder.journal.report(results)
    baseline = task.score(features.examples, task.baseline(features), features.setup)
    summary = baseline_check.table(scores[first], baseline, task.baseline_rule)
    if settings.do_train and settings.keep_best_checkpoint:
        summary += f"\nStep {step} was chosen on this {first} set, which flatters it a little."
    if overlap := scores[first].get("overlap"):
        summary += f"\n{overlap:.1%} of this {first} set was trained on, which flatters it."
    job.folder.journal.write(_named_for(first, _SUMMARY), summary + "\n")
    log.info("%s", summary)
    metric = task.headline_metric
    if not baseline_check.is_useless(scores[first], baseline, metric, len(features.examples)):
        return None
    return (
        f"This model is hardly better than a rule that {task.baseline_rule}: its {metric} is "
        f"{scores[first][metric]:.4g}, and the rule's {baseline[metric]:.4g}."
    )


def _as_eval(scores: Metrics) -> dict[str, float]:
    loss = {"loss": scores["loss"]} if "loss" in scores else {}
    return {f"eval_{name}": value for name, value in scores.items()} | loss
