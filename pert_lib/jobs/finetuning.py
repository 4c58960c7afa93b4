"""The one fine-tuning driver, for every task."""

import dataclasses
import functools
import hashlib
import itertools
import random
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np

from pert_lib import fields, files
from pert_lib.checkpoints import sources
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.compatibility import former_attribute, formerly
from pert_lib.jobs import head_choice
from pert_lib.jobs.unlabelled import Unlabelled
from pert_lib.messages import UserError, listing, log
from pert_lib.models.task_model import TaskModel
from pert_lib.settings import FinetuningSettings
from pert_lib.tasks.task import Features, Setup, Split, Task, optional_split
from pert_lib.training import backends, batching, prediction
from pert_lib.training.loop import Loop, Metrics
from pert_lib.training.run_folder import Description, RunFolder
from pert_lib.training.update import Schedule, Trainer

__all__ = ["Finetuning", "run"]


@formerly(flags="settings")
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

    flags = former_attribute("settings")

    @formerly(flags="settings")
    def __init__(
        self, task: Task, settings: FinetuningSettings, labels: Sequence[str] = ()
    ) -> None:
        self.task, self.settings = task, settings
        self.devices = backends.connect(settings)
        self.folder = RunFolder(settings, self.devices.is_chief)
        training = (
            self._read("train", settings.train_file, settings.max_train_examples)
            if settings.do_train
            else []
        )
        scored = self._read_scored_splits()
        to_predict = Split("test", settings.predict_file, settings.data_dir, labelled=False)
        self._unlabelled = Unlabelled(task, to_predict) if settings.do_predict else None

        source = self.folder.source_to_use()
        if settings.keep_best_checkpoint and not settings.do_train:
            source = sources.open_latest(self.folder.file("best")) or source
        if not source and not settings.do_train:
            raise UserError(
                f"{settings.output_dir} has no checkpoint. Pass `do_train`, or a fine-tuned model "
                "as `init_checkpoint`."
            )
        self.config, vocabulary = sources.resolve_with_vocabulary(
            settings, source, self.folder.initial
        )
        saved = source.run if source and source.run.get("job") == task.job else Manifest()
        usual = saved.get("max_seq_length", task.default_length)
        length = sources.usable_length(settings.max_seq_length, usual, self.config)
        in_data = task.labels_in(training) if training and not labels else task.fixed_labels
        self.source, labels = head_choice.choose_weights_and_labels(
            task, source, labels, in_data, settings.do_train
        )
        self.setup = Setup(vocabulary, length, labels)
        if labels:
            log.info("The labels: %s.", listing(labels, 40))

        self.training = self._encode(training, training=True)
        self.scored = {name: self._encode(rows) for name, rows in scored.items()}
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
            self.source.load_into(self.model)

    @functools.cached_property
    def unlabelled(self) -> Data:
        """All of the file to predict, in memory. `predict` does without."""
        return self._encode(list(self._unlabelled.examples()) if self._unlabelled else [])

    def _encode(self, examples: Sequence[Any], **options: bool) -> Data:
        features = self.task.encode(examples, self.setup, **options)
        self.task.log_too_long(features.too_long, len(examples), self.setup)
        return Data(examples, features)

    def _read(self, name: str, path: str | None, limit: int | None) -> list[Any]:
        examples = self.task.read_nonempty(Split(name, path, self.settings.data_dir, labelled=True))
        log.info("Read %s %s examples.", f"{len(examples):,}", name)
        if limit and limit < len(examples):
            log.info("Using a sample of %s.", f"{limit:,}")
            return [
                examples[i] for i in sorted(random.Random(0).sample(range(len(examples)), limit))
            ]
        return examples

    def _read_scored_splits(self) -> dict[str, list[Any]]:
        """The splits to score. The first is the one that is watched during training."""
        settings = self.settings
        paths: dict[str, str | None] = {}
        for item in fields.comma_list(settings.eval_splits):
            name, _, path = item.partition("=")
            paths[name] = path or {"dev": settings.eval_file, "test": settings.predict_file}.get(
                name
            )
        watches = settings.do_train and (settings.eval_every_steps or settings.keep_best_checkpoint)
        if not paths and (settings.do_eval or watches):
            paths["dev"] = settings.eval_file
            for name in () if settings.eval_file else self.task.extra_splits:
                with optional_split():
                    paths[name] = self.task.locate(Split(name, None, settings.data_dir, True))
        path = settings.predict_file or ""
        if settings.do_predict and path in paths.values() and files.is_stream(path):
            raise UserError(
                f"{path} is a pipe, but is to be scored and predicted. Save it to a file."
            )
        return {
            name: self._read(name, path, settings.max_eval_examples) for name, path in paths.items()
        }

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

    def _schedule(self) -> Schedule:
        settings = self.settings
        # As in BERT, an epoch counts examples, however many windows they make.
        steps = int(
            len(self.training.examples) / settings.train_batch_size * settings.num_train_epochs
        )
        steps = settings.num_train_steps or max(steps, 1)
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
        return self.devices.trainer(
            self.model, schedule, functools.partial(batching.batches, features, plan)
        )

    def train(self) -> None:
        settings, setup = self.settings, self.setup
        watched = next(iter(self.scored.values()), None)
        run = Manifest(
            job=self.task.job,
            labels=list(setup.labels),
            max_seq_length=setup.max_seq_length,
            data=_digest(self.training.features),
            schedule=dataclasses.asdict(self._schedule()),
        )
        run |= cast(Manifest, dict(self.task.settings()))
        if watched and (settings.eval_every_steps or settings.keep_best_checkpoint):
            run["dev"] = _digest(self.task.with_targets(watched.examples, watched.features))
        self.folder.check_same_run(description := Description(self.config, setup.vocabulary, run))
        if self.source:
            self.source.load_into(self.model)
            self.source = self.source.left_on_disk()
        else:
            log.warning("There is no `init_checkpoint`, so training starts from random weights.")
        trainer = self.make_trainer()
        completed = dataclasses.replace(settings, max_seq_length=setup.max_seq_length)

        best_metric = f"eval_{self.task.best_metric}" if settings.keep_best_checkpoint else None
        evaluate = (lambda: _as_eval(self._score(watched))) if watched else None
        with self.folder.training(description, completed):
            Loop(trainer, self.folder, settings, evaluate, best_metric).run()
        self.step = trainer.step
        self.devices.share(0)  # The chief has written its last checkpoint by now.
        if best := self.folder.open_best():
            log.info("The best evaluation was at step %d: %s.", best.step, best.name)
            best.load_into(self.model)
            self.step = best.step

    def _score(self, data: Data) -> Metrics:
        results = self.predictor(data.features, self.settings.eval_batch_size)
        logits, loss = prediction.logits_and_loss(results)
        predictions = self.task.decode(data.examples, data.features, logits)
        scores = self.task.score(data.examples, predictions, self.setup)
        return {name: float(x) for name, x in (scores | {"loss": loss}).items() if x is not None}

    def evaluate(self) -> None:
        scores = {name: self._score(data) for name, data in self.scored.items()}
        results = {"global_step": self.step, **_as_eval(next(iter(scores.values())))}
        if self.settings.eval_splits or len(scores) > 1:
            results |= {
                f"{split}_{name}": x for split in scores for name, x in scores[split].items()
            }
        self.folder.report(results)

    def predict(self) -> None:
        if not self._unlabelled:
            raise UserError("Nothing was read to predict. Pass `do_predict`.")
        size = self.settings.predict_batch_size
        if (scores := self._unlabelled.predict(self.predictor, size, self.folder)) is not None:
            is_taken = self.settings.do_eval or self.settings.eval_splits
            name = "predict_results.txt" if is_taken else "eval_results.txt"
            self.folder.report({"global_step": self.step, **_as_eval(scores)}, name)


def _digest(features: Features) -> str:
    digest = hashlib.sha256(np.concatenate(features.ids).tobytes())
    digest.update(np.concatenate(features.targets, axis=None, dtype=np.int32).tobytes())
    return digest.hexdigest()[:16]


def _as_eval(scores: Metrics) -> dict[str, float]:
    loss = {"loss": scores["loss"]} if "loss" in scores else {}
    return {f"eval_{name}": value for name, value in scores.items()} | loss
