"""Trains, scores and predicts, for every task."""

import dataclasses
import functools
import logging
import math
import re
from typing import cast

from pert_lib import files
from pert_lib.checkpoints import loading
from pert_lib.checkpoints.description import Description
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.checkpoints.sources import Source
from pert_lib.jobs.finetuning import (
    baseline_check,
    cross_validation,
    evaluation,
    predictions,
)
from pert_lib.jobs.finetuning.preparation import Job, prepare
from pert_lib.jobs.finetuning.trainers import make_trainer
from pert_lib.messages import UserError, listing, log
from pert_lib.tasks.settings import TaskSettings
from pert_lib.training.loop import Loop
from pert_lib.training.run_folder.results import RESULTS_FILE, show
from pert_lib.training.update import Trainer

# The outputs that quote the user's texts.
_WITH_TEXTS = re.compile(r"eval_errors|test_(predictions|entities)|(nbest_)?predictions|correct")


def run(settings: TaskSettings, model: Source | None = None) -> dict[str, float]:
    """Returns the scores, as eval_results.txt has them. There are none if nothing was scored.

    A `model` in memory takes the place of `init_checkpoint`.
    """
    settings = settings.with_implied()
    if not (settings.do_train or settings.do_eval or settings.do_predict or settings.eval_splits):
        raise UserError("Nothing to do. Pass `do_train`, `do_eval` or `do_predict`.")
    with files.using_encoding(settings.encoding):
        job = prepare(settings.make_task(), settings, model)
    if job.data.folds:
        job = cross_validation.scored(job, job.data.folds)
    step = train(job, job.description) if job.description else job.first_step
    return conclude(job, settings, step)


def conclude(job: Job, settings: TaskSettings, step: int) -> dict[str, float]:
    """Scores and predicts with the weights of `step`. `settings` are as the user gave them."""
    scores, verdict = dict[str, float](), None
    is_offered = job.data.folds or (job.settings.offers_dev and job.data.scored)
    if settings.do_eval or settings.eval_splits or is_offered:
        scores, verdict = evaluation.evaluate(job, step)
    if job.data.to_predict:
        with files.using_encoding(settings.encoding):
            scores = predict(job, job.data.to_predict, step) | scores
    names = filter(_WITH_TEXTS.match, files.names_in(job.folder.path))
    if settings.do_train and (quoting := listing(names)):
        log.info(
            "Your texts are quoted in %s. To share the model without them, export it.", quoting
        )
    if verdict:
        log.warning("%s %s", verdict, baseline_check.likeliest_cause(settings, job.data.training))
    return scores


def train(job: Job, description: Description, trainer: Trainer | None = None) -> int:
    """Returns the step of the weights that the model is left with: the best, or the last."""
    settings, training, watched = job.settings, job.data.training, job.data.watched
    chosen = description.run["best_metric"]
    # Some metric names depend on the labels, so checking `best_metric` takes an evaluation.
    if watched and settings.best_metric and chosen:
        known = evaluation.score(job, watched)
        if chosen not in known:
            raise UserError(
                f"`best_metric={settings.best_metric}` is not a score of this task. Use one of "
                f"{listing(known, 40)}."
            )
    trainer, patience = trainer or make_trainer(job), settings.early_stopping_patience
    if patience and not settings.eval_every_steps:
        epoch = math.ceil(training.epoch_size / settings.train_batch_size)
        settings = dataclasses.replace(settings, eval_every_steps=epoch)
    completed = dataclasses.replace(settings, max_seq_length=training.setup.max_seq_length)

    metric = f"eval_{chosen or job.task.best_metric}" if settings.keep_best_checkpoint else None
    watch = (lambda: evaluation.as_eval(evaluation.score(job, watched))) if watched else None
    dropped = description.run["dropped_at_end"]
    tuned_state = functools.partial(_tuned_state, job)
    with job.folder.training(description, completed):
        Loop(
            trainer,
            job.folder,
            settings,
            watch,
            metric,
            None,
            patience,
            tuned_state,
            evaluates_start=bool(job.head_fitter),
            keeps_optimizer="optimizer" not in dropped,
        ).run()
        trainer.devices.all_gather(0)  # The chief has written its last checkpoint by now.
        if best := job.folder.open_best():
            log.debug("The best %s was at step %d: %s.", metric or "score", best.step, best.name)
            loading.assign(best, job.model)
        if trainer.step != job.first_step or not job.task.is_tuned:
            _tune(job, logging.INFO)
        job.folder.saver.amend(cast(Manifest, job.task.state.saved() | {"finished": True}))
        has_trained = trainer.step != job.first_step or not job.folder.is_resumed
        if has_trained and "earlier_checkpoints" in dropped:
            job.folder.saver.keep_only_last(trainer.step)
    return best.step if best else trainer.step


def _tune(job: Job, level: int = logging.DEBUG) -> None:
    if job.data.tuning.ids and job.task.is_tunable:
        logits = job.predictor.logits(job.data.tuning, job.settings.eval_batch_size)
        chosen, count = job.task.tune(job.data.tuning, logits.rows), len(job.data.tuning.examples)
        log.log(level, "Chose %s on %s examples.", chosen, f"{count:,}")


def _tuned_state(job: Job) -> Manifest:
    """The thresholds for the current weights, so that a run that is stopped leaves a whole model.

    The task's own stay as they were, so that all the evaluations of a run are scored alike.
    """
    before = job.task.state
    _tune(job)
    tuned, job.task.state = job.task.state, before
    return cast(Manifest, tuned.saved())


def predict(job: Job, encoded: predictions.Encoded, step: int) -> dict[str, float]:
    """Writes the predictions. Returns their scores, if the file came with its answers."""
    settings, journal = job.settings, job.folder.journal
    blocks = predictions.predict(job.task, encoded, job.predictor, settings.predict_batch_size)
    if not (scores := predictions.write(job.task, blocks, encoded.setup, journal)):
        return {}
    if encoded.seen:
        scores["overlap"] = encoded.seen / encoded.count
        log.warning("%.1f%% of these texts were trained on.", 100 * scores["overlap"])
    results = {"global_step": step, **evaluation.as_eval(scores)}

    # As in BERT, these scores go to eval_results.txt, unless a dev set's scores belong there.
    had_dev = not settings.do_train and files.is_file(
        job.folder.paths.file(evaluation.SUMMARY_FILE)
    )
    has_dev = settings.do_eval or settings.eval_splits or had_dev
    journal.report(results, "predict_results.txt" if has_dev else RESULTS_FILE)
    show(results)
    return results
