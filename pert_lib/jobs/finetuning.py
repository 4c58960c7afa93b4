"""The one fine-tuning driver, for every task."""

import dataclasses
import functools
import hashlib
import itertools
import math
import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np

from pert_lib import fields
from pert_lib.checkpoints import loading, resolution, sources
from pert_lib.checkpoints.description import Description
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.jobs import head_choice
from pert_lib.jobs.splits import Splits
from pert_lib.jobs.unlabelled import Unlabelled
from pert_lib.messages import UserError, listing, log
from pert_lib.models.heads import HEADS
from pert_lib.models.task_model import TaskModel
from pert_lib.settings import FinetuningSettings
from pert_lib.tasks.task import Features, Setup, Split, Task
from pert_lib.training import backends, batching, prediction
from pert_lib.training.loop import Loop, Metrics
from pert_lib.training.run_folder.folder import RunFolder
from pert_lib.training.update import Schedule, Trainer


def run(task: Task, settings: FinetuningSettings, labels: str | None = None) -> None:
    if not (settings.do_train or settings.do_eval or settings.do_predict or settings.eval_splits):
        raise UserError("Nothing to do. Pass `do_train`, `do_eval` or `do_predict`.")
    job = Finetuning(task, settings, fields.comma_list(labels))
    if settings.do_train:
        job.train()
    if settings.do_eval or settings.eval_splits:
        job.evaluate()
    if settings.do_predict:
        job.predict()


@dataclasses.dataclass(frozen=True)
class Data:
    examples: Sequence[Any]
    features: Features


class Finetuning:
    """Reads and checks all the data first, so that a bad test file cannot waste a training run."""

    def __init__(
        self, task: Task, settings: FinetuningSettings, labels: Sequence[str] = ()
    ) -> None:
        if settings.best_metric or settings.early_stopping_patience:
            settings = dataclasses.replace(settings, keep_best_checkpoint=True)
        self.task, self.settings = task, settings
        self.devices = backends.connect(settings)
        self.folder = RunFolder(settings, self.devices.is_chief)
        source = self.folder.source_to_use()
        if settings.keep_best_checkpoint and not settings.do_train:
            source = sources.open_latest(self.folder.layout.file("best")) or source
        self._continued = Manifest()  # That of a model that is used or resumed, not trained anew.
        if source and source.head and (source.is_resumed or not settings.do_train):
            self._continued = source.run
            task.continue_from(source.head, source.run)
        splits = Splits(task, settings, self._continued)
        self._held_out = splits.held_out
        to_predict = Split("test", settings.predict_file, settings.data_dir, labelled=False)
        self._unlabelled = Unlabelled(task, to_predict) if settings.do_predict else None

        if not source and not settings.do_train:
            raise UserError(
                f"{settings.output_dir} has no checkpoint. Pass `do_train`, or a fine-tuned model "
                "as `init_checkpoint`."
            )
        self.config, vocabulary = resolution.resolve_with_vocabulary(
            settings, source, self.folder.initial
        )
        saved = source.run if source and source.run.get("job") == task.job else Manifest()
        usual = saved.get("max_seq_length", task.default_length)
        length = resolution.usable_length(settings.max_seq_length, usual, self.config)
        examples = splits.with_labels
        in_data = task.labels_in(examples) if examples and not labels else task.fixed_labels
        self.source, labels = head_choice.choose_weights_and_labels(
            task, source, labels, in_data, settings.do_train
        )
        self.setup = Setup(vocabulary, length, labels)
        if labels:
            log.info("The labels: %s.", listing((label[:40] for label in labels), 40))

        self.training = self._encode(splits.training, training=True)
        self.scored = {name: self._encode(rows) for name, rows in splits.scored.items()}
        encoded: Iterable[Features] = [x.features for x in (self.training, *self.scored.values())]
        if self._unlabelled:
            self._unlabelled.encode(self.setup)
            encoded = itertools.chain(encoded, self._unlabelled.features())
        self._check_tokens(encoded)

        with self.devices.scope():
            self.model = TaskModel(
                self.config, task.head, len(labels), settings.random_seed, self.devices.dtype_policy
            )
        backends.start_alike(self.model, self.config, settings.random_seed)
        log.info("Parameters: %s.", f"{self.model.count_params():,}")
        self.predictor = prediction.for_task(self.model, self.devices, settings.pack_sequences)
        self.step = self.source.step if self.source else 0
        if self.source and not settings.do_train:
            log.info("Using %s.", self.source.name)
            loading.assign(self.source, self.model)

    def _encode(self, examples: Sequence[Any], **options: bool) -> Data:
        features = self.task.encode(examples, self.setup, **options)
        self.task.log_too_long(features.too_long, len(examples), self.setup)
        return Data(examples, features)

    def _check_tokens(self, blocks: Iterable[Features]) -> None:
        vocabulary, unknown, total, in_first_texts = self.setup.vocabulary, 0, 0, 0
        for features in (block for block in blocks if block.ids):
            ids = np.concatenate(features.ids)
            unknown += int((ids == vocabulary.id_of("[UNK]")).sum())
            total += len(ids)
            in_first_texts += sum(features.first_lengths)
        vocabulary.warn_if_unsuited(unknown, total)
        if self.config.type_vocab_size < 2 and in_first_texts < total:
            raise UserError("Pairs of texts need a model with a type_vocab_size of at least 2.")

    @property
    def _epoch_size(self) -> int:
        return self.task.epoch_size(self.training.examples, self.training.features)

    def _schedule(self) -> Schedule:
        settings = self.settings
        steps = settings.steps_for(self._epoch_size)
        return fields.subset(
            settings,
            Schedule,
            num_train_steps=steps,
            num_warmup_steps=int(steps * settings.warmup_proportion),
            weight_decay_rate=0.01
            if settings.weight_decay_rate is None
            else settings.weight_decay_rate,
            adam_bias_correction=bool(settings.adam_bias_correction),
        )

    def make_trainer(self) -> Trainer:
        schedule, features = self._schedule(), self.training.features
        size = schedule.part_size(self.devices)
        plan = batching.plan_training(
            features,
            schedule.num_train_steps,
            schedule.train_batch_size // size,
            size,
            schedule.random_seed,
            self.settings.pack_sequences,
        )
        log.info("Each %d examples take %d rows of %d tokens.", size, plan.rows, plan.length)
        return backends.trainer(
            self.model, schedule, self.devices, functools.partial(batching.batches, features, plan)
        )

    def _describe(self, watched: Data | None, metric: str) -> Description:
        settings, setup = self.settings, self.setup
        run = Manifest(
            job=self.task.job,
            labels=list(setup.labels),
            max_seq_length=setup.max_seq_length,
            data=_digest(self.training.features),
            schedule=dataclasses.asdict(self._schedule()),
            best_metric=None if metric == self.task.best_metric else metric,
        )
        if problem_type := HEADS[self.task.head].problem_type:
            run["problem_type"] = problem_type
        if self._held_out:
            run["held_out"] = self._held_out
        run |= cast(Manifest, dict(self.task.settings()))
        if watched and (settings.eval_every_steps or settings.keep_best_checkpoint):
            run["dev"] = _digest(self.task.with_targets(watched.examples, watched.features))
        return Description(self.config, setup.vocabulary, run)

    def _check_metric(self, metric: str, watched: Data) -> None:
        """Only an evaluation tells all the names, since some come from the labels."""
        if metric != self.task.best_metric and metric not in (known := self._score(watched)):
            raise UserError(
                f"`best_metric={self.settings.best_metric}` is not a score of this task. Use one "
                f"of {listing(known, 40)}."
            )

    def train(self) -> None:
        settings, watched = self.settings, next(iter(self.scored.values()), None)
        metric = settings.best_metric or self._continued.get("best_metric") or self.task.best_metric
        metric = metric.removeprefix("eval_")
        self.folder.check_same_run(description := self._describe(watched, metric))
        if self.source:
            loading.assign(self.source, self.model)
            self.source = self.source.left_on_disk()
        else:
            log.warning("There is no `init_checkpoint`, so training starts from random weights.")
        if watched and settings.best_metric:
            self._check_metric(metric, watched)
        trainer, patience = self.make_trainer(), settings.early_stopping_patience
        if patience and not settings.eval_every_steps:
            epoch = math.ceil(self._epoch_size / settings.train_batch_size)
            settings = dataclasses.replace(settings, eval_every_steps=epoch)
        completed = dataclasses.replace(settings, max_seq_length=self.setup.max_seq_length)

        best_metric = f"eval_{metric}" if settings.keep_best_checkpoint else None
        evaluate = (lambda: _as_eval(self._score(watched))) if watched else None
        with self.folder.training(description, completed):
            Loop(trainer, self.folder, settings, evaluate, best_metric, patience=patience).run()
        self.step = trainer.step
        self.devices.share(0)  # The chief has written its last checkpoint by now.
        if best := self.folder.open_best():
            log.info("The best evaluation was at step %d: %s.", best.step, best.name)
            loading.assign(best, self.model)
            self.step = best.step

    def _score(self, data: Data, reported_as: str | None = None) -> Metrics:
        """`reported_as` asks for the task's reports, and is added to the stems of their names."""
        results = self.predictor(data.features, self.settings.eval_batch_size)
        logits, loss = prediction.logits_and_loss(results)
        predictions = self.task.decode(data.examples, data.features, logits)
        scores = self.task.score(data.examples, predictions, self.setup)
        if reported_as is not None:
            for name, content in self.task.reports(data.examples, predictions, self.setup).items():
                self.folder.journal.deliver(reported_as.join(posixpath.splitext(name)), content)
        return {name: float(x) for name, x in (scores | {"loss": loss}).items() if x is not None}

    def evaluate(self) -> None:
        scores = {
            name: self._score(data, "." + re.sub(r"\W", "_", name) if index else "")
            for index, (name, data) in enumerate(self.scored.items())
        }
        results = {"global_step": self.step, **_as_eval(next(iter(scores.values())))}
        if self.settings.eval_splits or len(scores) > 1:
            results |= {
                f"{split}_{name}": x for split in scores for name, x in scores[split].items()
            }
        self.folder.journal.report(results)

    def predict(self) -> None:
        if not self._unlabelled:
            raise UserError("Nothing was read to predict. Pass `do_predict`.")
        size = self.settings.predict_batch_size
        if (scores := self._unlabelled.predict(self.predictor, size, self.folder)) is not None:
            is_taken = self.settings.do_eval or self.settings.eval_splits
            name = "predict_results.txt" if is_taken else "eval_results.txt"
            self.folder.journal.report({"global_step": self.step, **_as_eval(scores)}, name)


def _digest(features: Features) -> str:
    digest = hashlib.sha256(np.concatenate(features.ids).tobytes())
    digest.update(features.joined(features.targets).tobytes())
    if features.weights:
        digest.update(features.joined(features.weights).tobytes())
    return digest.hexdigest()[:16]


def _as_eval(scores: Metrics) -> dict[str, float]:
    loss = {"loss": scores["loss"]} if "loss" in scores else {}
    return {f"eval_{name}": value for name, value in scores.items()} | loss
