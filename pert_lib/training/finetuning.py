"""The one fine-tuning driver, for every task."""

import dataclasses
import functools
import hashlib
import itertools
import random
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pert_lib import cli, files
from pert_lib.checkpoints import sources
from pert_lib.messages import UserError, listing, log
from pert_lib.tasks.task import Features, Setup, Split, Task, optional_split
from pert_lib.training import backends, batching, heads, prediction
from pert_lib.training.flags import FinetuningFlags
from pert_lib.training.loop import Loop, Metrics
from pert_lib.training.run_folder import Description, RunFolder
from pert_lib.training.task_model import TaskModel
from pert_lib.training.unlabelled import Unlabelled
from pert_lib.training.update import Schedule, Trainer


def run(task: Task, flags: FinetuningFlags, labels: str | None = None) -> None:
    if not (flags.do_train or flags.do_eval or flags.do_predict or flags.eval_splits):
        raise UserError("Nothing to do. Pass --do_train, --do_eval or --do_predict.")
    job = Finetuning(task, flags, cli.comma_list(labels))
    if flags.do_train:
        job.train()
    if flags.do_eval or flags.eval_splits:
        job.evaluate()
    if flags.do_predict:
        job.predict()


@dataclasses.dataclass(frozen=True)
class Data:
    examples: Sequence[Any]
    features: Features


class Finetuning:
    """Reads and checks all the data first, so that a bad test file cannot waste a training run."""

    def __init__(self, task: Task, flags: FinetuningFlags, labels: Sequence[str] = ()) -> None:
        self.task, self.flags = task, flags
        self.devices = backends.connect(flags)
        self.folder = RunFolder(flags, self.devices.is_chief)
        training = (
            self._read("train", flags.train_file, flags.max_train_examples)
            if flags.do_train
            else []
        )
        scored = self._read_scored_splits()
        to_predict = Split("test", flags.predict_file, flags.data_dir, labelled=False)
        self._unlabelled = Unlabelled(task, to_predict) if flags.do_predict else None

        source = self.folder.source_to_use()
        if flags.keep_best_checkpoint and not flags.do_train:
            source = sources.open_latest(self.folder.file("best")) or source
        if not source and not flags.do_train:
            raise UserError(
                f"{flags.output_dir} has no checkpoint. Pass --do_train, or a fine-tuned model as "
                "--init_checkpoint."
            )
        self.config, vocabulary = sources.resolve_with_vocabulary(
            flags, source, self.folder.initial
        )
        saved = source.run if source and source.run.get("job") == task.job else {}
        usual = saved.get("max_seq_length", task.default_length)
        length = sources.settle_length(flags.max_seq_length, usual, self.config)
        in_data = task.labels_in(training) if training and not labels else task.fixed_labels
        self.source, labels = heads.settle(task, source, labels, in_data, flags.do_train)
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
                self.config, task.head, len(labels), flags.random_seed, self.devices.dtype_policy
            )
        backends.start_alike(self.model, self.config, flags.random_seed)
        self.predictor = prediction.for_task(self.model, self.devices, flags.pack_sequences)
        self.step = self.source.step if self.source else 0
        if self.source and not flags.do_train:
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
        examples = self.task.read_nonempty(Split(name, path, self.flags.data_dir, labelled=True))
        log.info("Read %s %s examples.", f"{len(examples):,}", name)
        if limit and limit < len(examples):
            log.info("Using a sample of %s.", f"{limit:,}")
            return [
                examples[i] for i in sorted(random.Random(0).sample(range(len(examples)), limit))
            ]
        return examples

    def _read_scored_splits(self) -> dict[str, list[Any]]:
        """The splits to score. The first is the one that is watched during training."""
        flags = self.flags
        paths: dict[str, str | None] = {}
        for item in cli.comma_list(flags.eval_splits):
            name, _, path = item.partition("=")
            paths[name] = path or {"dev": flags.eval_file, "test": flags.predict_file}.get(name)
        watches = flags.do_train and (flags.eval_every_steps or flags.keep_best_checkpoint)
        if not paths and (flags.do_eval or watches):
            paths["dev"] = flags.eval_file
            for name in () if flags.eval_file else self.task.extra_splits:
                with optional_split():
                    paths[name] = self.task.locate(Split(name, None, flags.data_dir, True))
        path = flags.predict_file or ""
        if flags.do_predict and path in paths.values() and files.is_stream(path):
            raise UserError(
                f"{path} is a pipe, but is to be scored and predicted. Save it to a file."
            )
        return {
            name: self._read(name, path, flags.max_eval_examples) for name, path in paths.items()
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
        flags = self.flags
        # As in BERT, an epoch counts examples, however many windows they make.
        steps = int(len(self.training.examples) / flags.train_batch_size * flags.num_train_epochs)
        steps = flags.num_train_steps or max(steps, 1)
        return cli.narrow(
            flags,
            Schedule,
            num_train_steps=steps,
            num_warmup_steps=int(steps * flags.warmup_proportion),
            weight_decay_rate=0.01 if flags.weight_decay_rate is None else flags.weight_decay_rate,
            adam_bias_correction=bool(flags.adam_bias_correction),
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
            self.flags.pack_sequences,
        )
        log.info("Each %d examples take %d rows of %d tokens.", size, plan.rows, plan.length)
        return self.devices.trainer(
            self.model, schedule, functools.partial(batching.batches, features, plan)
        )

    def train(self) -> None:
        flags, setup = self.flags, self.setup
        watched = next(iter(self.scored.values()), None)
        run = {
            "job": self.task.job,
            "labels": list(setup.labels),
            "max_seq_length": setup.max_seq_length,
            "data": _digest(self.training.features),
            "schedule": dataclasses.asdict(self._schedule()),
            **self.task.settings(),
        }
        if watched and (flags.eval_every_steps or flags.keep_best_checkpoint):
            # Only for training do a span's features hold the answers.
            is_span = self.task.head == "span"
            run["dev"] = _digest(
                self.task.encode(watched.examples, setup, True) if is_span else watched.features
            )
        self.folder.check_same_run(description := Description(self.config, setup.vocabulary, run))
        if self.source:
            self.source.load_into(self.model)
        else:
            log.warning("There is no --init_checkpoint, so training starts from random weights.")
        trainer = self.make_trainer()
        settled = dataclasses.replace(flags, max_seq_length=setup.max_seq_length)

        best_metric = f"eval_{self.task.best_metric}" if flags.keep_best_checkpoint else None
        evaluate = (lambda: _as_eval(self._score(watched))) if watched else None
        with self.folder.training(description, settled):
            Loop(trainer, self.folder, flags, evaluate, best_metric).run()
        self.step = trainer.step
        self.devices.share(0)  # The chief has written its last checkpoint by now.
        if best := self.folder.open_best():
            log.info("The best evaluation was at step %d: %s.", best.step, best.name)
            best.load_into(self.model)
            self.step = best.step

    def _score(self, data: Data) -> Metrics:
        results = self.predictor(data.features, self.flags.eval_batch_size)
        logits, loss = prediction.logits_and_loss(results)
        predictions = self.task.decode(data.examples, data.features, logits)
        scores = self.task.score(data.examples, predictions, self.setup)
        return {name: float(x) for name, x in (scores | {"loss": loss}).items() if x is not None}

    def evaluate(self) -> None:
        scores = {name: self._score(data) for name, data in self.scored.items()}
        results = {"global_step": self.step, **_as_eval(next(iter(scores.values())))}
        if self.flags.eval_splits or len(scores) > 1:
            results |= {
                f"{split}_{name}": x for split in scores for name, x in scores[split].items()
            }
        self.folder.report(results)

    def predict(self) -> None:
        if not self._unlabelled:
            raise UserError("Nothing was read to predict. Pass --do_predict.")
        size = self.flags.predict_batch_size
        if (scores := self._unlabelled.predict(self.predictor, size, self.folder)) is not None:
            is_taken = self.flags.do_eval or self.flags.eval_splits
            name = "predict_results.txt" if is_taken else "eval_results.txt"
            self.folder.report({"global_step": self.step, **_as_eval(scores)}, name)


def _digest(features: Features) -> str:
    digest = hashlib.sha256(np.concatenate(features.ids).tobytes())
    digest.update(np.concatenate(features.targets, axis=None, dtype=np.int32).tobytes())
    return digest.hexdigest()[:16]


def _as_eval(scores: Metrics) -> dict[str, float]:
    loss = {"loss": scores["loss"]} if "loss" in scores else {}
    return {f"eval_{name}": value for name, value in scores.items()} | loss
