"""Scores a run on all its training rows, each by a model that was trained without it.

These models are thrown away. Their logits are saved, and stand in for those of the final model
wherever the job scores its dev set or chooses thresholds.
"""

import dataclasses
import gc
import hashlib
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pert_lib import files
from pert_lib.jobs.finetuning import recipe, trainers
from pert_lib.jobs.finetuning.preparation import Job, schedule_for
from pert_lib.jobs.finetuning.splits.folding import Folds
from pert_lib.messages import UserError, log
from pert_lib.prediction.on_devices import OnDevices
from pert_lib.prediction.predictor import Logits
from pert_lib.tasks.features import Features
from pert_lib.terminal import Progress
from pert_lib.training import batching, best

FOLDER = "folds"
_OF_ALL_ROWS = "all.npz"
_STEPS_PER_CALL = 10  # Python sees no Ctrl-C during a call.


@dataclasses.dataclass
class _OutOfFold(OnDevices):
    """Gives the saved logits for the training rows, and runs the final model on any others."""

    _: dataclasses.KW_ONLY
    examples: Sequence[Any]
    saved: Logits

    def logits(self, features: Features, batch_size: int) -> Logits:
        if features.examples is self.examples:
            return self.saved
        return super().logits(features, batch_size)


def scored(job: Job, folds: Folds) -> Job:
    """Trains the folds, or reads their results. The model is left with the weights that it had."""
    if folds.trained_in is None:
        with job.folder.saver.locked():
            job, logits = _cross_validate(job, folds)
    else:
        logits = _of_earlier_job(job, folds.trained_in)
    own, examples = job.predictor, job.data.scored["dev"].examples
    predictor = _OutOfFold(
        own.function, own.devices, own.pack, own.weights, examples=examples, saved=logits
    )
    return dataclasses.replace(job, predictor=predictor)


def _of_earlier_job(job: Job, folder: str) -> Logits:
    logits = _read(path := files.join(folder, FOLDER, _OF_ALL_ROWS))
    if not logits:
        raise UserError(
            f"This model was trained on all the rows, and its cross-validation, {path}, is not "
            "there. To score it, give an `eval_file`."
        )
    if len(logits.rows) != len(job.data.scored["dev"].ids):
        raise UserError(
            "The cross-validation read the texts in another way. Leave out the flags that change "
            "that, such as `max_seq_length`, or give an `eval_file`."
        )
    latest, new = job.folder.latest, job.description
    if new and latest and latest.run.get("schedule") != new.run["schedule"]:
        log.warning("The cross-validated scores are those of the settings that the run began with.")
    return logits


def _cross_validate(job: Job, folds: Folds) -> tuple[Job, Logits]:
    dev, count = job.data.scored["dev"], folds.saved["count"]
    log.info("Cross-validating in %d folds. The final model then trains on all the rows.", count)
    learner, identity = _Learner(job, folds), _identity(job)
    stages = ("frozen", "trained") if job.head_fitter else ("trained",)
    found: dict[str, list[Logits]] = {stage: [] for stage in stages}
    for fold in range(count):
        paths = [job.folder.paths.file(f"{FOLDER}/{x}-{fold + 1}.npz") for x in stages]
        results = [x for path in paths if (x := _read(path, identity))]
        # All the workers must agree, since they train together.
        if not job.predictor.devices.all_gather(len(results) == len(paths)).all():
            results = learner.learn(fold)
            for path, logits in zip(paths, results, strict=True):
                _write(job, path, logits, identity)
        for stage, logits in zip(stages, results, strict=True):
            found[stage].append(logits)
    learner.reset_weights()
    del learner
    gc.collect()  # A traced step has many reference cycles, so only this frees Adam's moments.

    of_dev = _fold_of_each(job, dev, folds)
    merged = {stage: _in_order(parts, of_dev) for stage, parts in found.items()}
    logits = merged["trained"]
    if "frozen" in merged and _is_frozen_better(job, merged["frozen"], logits):
        job, logits = _without_training(job), merged["frozen"]
    _write(job, job.folder.paths.file(f"{FOLDER}/{_OF_ALL_ROWS}"), logits, identity)
    return job, logits


def _fold_of_each(job: Job, features: Features, folds: Folds) -> np.ndarray:
    of_examples = [folds.by_key[job.task.key_of(example)] for example in features.examples]
    return np.array(of_examples)[features.owners()]


class _Learner:
    """Trains the job's model on one part of the rows after another, with one compiled step."""

    def __init__(self, job: Job, folds: Folds) -> None:
        self._job, training, dev = job, job.data.training, job.data.scored["dev"]
        numbers, of_training = range(folds.saved["count"]), _fold_of_each(job, training, folds)
        # For each fold, which features its model trains on, and the features that it is scored on.
        self._parts = parts = [of_training != fold for fold in numbers]
        held: list[list[Any]] = [[] for _ in numbers]
        for example in dev.examples:
            held[folds.by_key[job.task.key_of(example)]].append(example)
        self._held = [job.task.encode(examples, dev.setup) for examples in held]
        self._predictor = job.predictor.for_each_of(self._held, job.settings.eval_batch_size)
        self._weights = [np.array(x.numpy()) for x in job.model.weights]
        settings, share = job.settings, 1 - 1 / len(parts)
        if not settings.is_given("num_train_steps"):  # As many epochs as the final model has.
            steps = math.ceil(settings.steps_for(training.epoch_size) * share)
            settings = dataclasses.replace(settings, num_train_steps=steps)
        schedule = schedule_for(settings, training)

        plans = []
        for indices in map(np.flatnonzero, parts):
            plan = trainers.plan_batches(job, training.inputs_at(indices), schedule)
            plans.append(dataclasses.replace(plan, members=indices[plan.members]))
        rows = max(plan.rows for plan in plans)
        self._plans, self._fold = [dataclasses.replace(x, rows=rows) for x in plans], 0
        epoch_size = math.ceil(training.epoch_size * share)
        self._trainer = trainers.trainer_for(job, schedule, self._batches, epoch_size)

    def _batches(self, *place: Any) -> Any:
        return batching.batches(self._job.data.training, self._plans[self._fold], *place)

    def reset_weights(self) -> None:
        for variable, values in zip(self._job.model.weights, self._weights, strict=True):
            variable.assign(values)

    def learn(self, fold: int) -> list[Logits]:
        """The fold's logits: before training, if the head is fitted first, and after it."""
        job, trainer, self._fold, results = self._job, self._trainer, fold, []
        held = self._held[fold]
        self.reset_weights()
        trainer.start_over()
        if job.head_fitter:
            job.head_fitter.fit(self._parts[fold])
            results.append(self._predictor.logits(held, job.settings.eval_batch_size))
        if results and not job.settings.learning_rate:
            return results * 2
        title = f"Fold {fold + 1} of {len(self._parts)}"
        log.debug("%s.", title, extra={"is_progress": True})
        with Progress(title, trainer.last_step, "steps") as bar:
            while steps := min(trainer.steps_ahead, _STEPS_PER_CALL):
                if trainer.train(steps).failures:
                    raise UserError(
                        f"The loss or its gradient is not finite in fold {fold + 1}. Try a lower "
                        "`learning_rate` or a longer warm-up."
                    )
                bar.total = trainer.last_step
                bar.update(steps)
        return [*results, self._predictor.logits(held, job.settings.eval_batch_size)]


def _in_order(parts: Sequence[Logits], folds: np.ndarray) -> Logits:
    """Merges the logits of the folds. `folds` has the fold of each feature."""
    rows, losses = [iter(x.rows) for x in parts], [iter(x.losses) for x in parts]
    has_losses = all(x.losses for x in parts)
    return Logits([next(rows[x]) for x in folds], [next(losses[x]) for x in folds if has_losses])


def _is_frozen_better(job: Job, frozen: Logits, trained: Logits) -> bool:
    """Whether to leave the encoder as it is. A run whose training the user set is only warned."""
    if not job.settings.learning_rate:
        return False
    task, dev, metric = job.task, job.data.scored["dev"], job.task.headline_metric
    before, after = (
        task.score(dev.examples, task.decode(dev, x.rows), dev.setup)[metric]
        for x in (frozen, trained)
    )
    log.info(
        "The %s is %.4f if only the last layer is trained, and %.4f if the whole model is.",
        metric,
        before,
        after,
    )
    is_better = before < after if best.is_lower_better(metric) else before > after
    given = list(filter(job.settings.is_given, ("learning_rate", "target_loss", *recipe.LENGTHS)))
    if is_better and given:
        log.warning("Training does harm here. Leave out `%s`.", given[0])
    return is_better and not given


def _without_training(job: Job) -> Job:
    assert job.description
    log.info("So only the last layer is trained.")
    settings = dataclasses.replace(job.settings, **recipe.IDLE)
    run = job.description.run.copy()
    run["schedule"] = dataclasses.asdict(schedule_for(settings, job.data.training))
    run["chosen"] = recipe.to_save(settings)
    description = dataclasses.replace(job.description, run=run)
    return dataclasses.replace(job, settings=settings, description=description)


def _identity(job: Job) -> str:
    """A digest of all that a fold's result depends on. A killed job leaves no other record."""
    assert job.description
    start, weights = job.folder.initial, [(x.name, x.trainable) for x in job.model.weights]
    parts = job.description.run, job.description.config, start and start.fingerprint, weights
    return hashlib.sha256(repr((parts, job.settings.target_loss)).encode()).hexdigest()


def _write(job: Job, path: str, logits: Logits, identity: str) -> None:
    if job.predictor.devices.is_chief:
        content = io.BytesIO()
        np.savez_compressed(content, *logits.rows, losses=logits.losses, identity=identity)
        files.write(path, content.getvalue())


def _read(path: str, identity: str | None = None) -> Logits | None:
    """None if there is no such file, or if it has another `identity`."""
    if not files.is_file(path):
        return None
    with files.reading(path), files.open_binary(path) as file:
        arrays = dict(np.load(io.BytesIO(file.read())))
    losses, own = arrays.pop("losses"), str(arrays.pop("identity"))
    rows = [arrays[f"arr_{index}"] for index in range(len(arrays))]
    return Logits(rows, list(map(tuple, losses.tolist()))) if identity in (None, own) else None
