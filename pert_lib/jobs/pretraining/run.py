"""The pre-training driver."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import modeling
from pert_lib import fields
from pert_lib.checkpoints import loading, sentence_embedding
from pert_lib.checkpoints.description import Description
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.data.examples.masking import AddedMasks
from pert_lib.data.records import stream
from pert_lib.jobs.pretraining import inputs, recipe
from pert_lib.jobs.pretraining.stall_watch import StallWatch
from pert_lib.messages import UserError, listing, log
from pert_lib.models import objectives
from pert_lib.settings import PretrainingSettings
from pert_lib.training import backends
from pert_lib.training.loop import Loop, Metrics
from pert_lib.training.run_folder.folder import RunFolder
from pert_lib.training.update import Schedule

_MASKED_LOSS = "masked_lm_loss"


class Pretraining:
    """Checks settings, records and model against each other, then trains or evaluates."""

    def __init__(self, settings: PretrainingSettings) -> None:
        self.devices = backends.connect(settings)
        self.folder = RunFolder(settings, self.devices.is_chief)
        self.source = source = self.folder.source_to_use()
        if not source and not settings.do_train:
            raise UserError(f"Nothing to evaluate: {settings.output_dir} has no checkpoint.")
        if source and source.is_resumed:
            settings = recipe.resumed(settings, source.run.get("schedule", {}))
        self.inputs = inputs.open_inputs(settings, source, self.folder, self.devices)
        self.settings = settings = inputs.fitted(self._with_recipe(settings.given), self.inputs)
        described, config = self.inputs.training.layout.kind, self.inputs.config
        with self.devices.scope():
            self.objective = described.build(settings, config, self.devices.dtype_policy)
        backends.start_alike(self.objective, config, settings.random_seed)
        log.info("Parameters: %s.", f"{self.objective.count_params():,}")
        self.objective.encoder.kernels = self.devices.kernels(recompute=False)
        self._step = source.step if source else 0
        self._mappers: dict[Sequence[str], Callable] = {}

    def _with_recipe(self, given: frozenset[str]) -> PretrainingSettings:
        settings, source, data = self.inputs.settings, self.source, self.inputs.summary
        if source and not settings.do_train:
            is_alike = source.run.get("job") == settings.objective
            saved = source.run.get("schedule", {}) if is_alike else {}
            return recipe.as_trained(settings, saved, tuple(objectives.DEFAULT.model_variants))
        start = recipe.Start.of(source.arrays if source else None)
        chosen = recipe.for_training(
            settings, self.inputs.config, start, data, self.devices.replicas
        )
        if source and source.is_resumed:
            log.info(
                "The run keeps the recipe that it began with, but for the flags that are given."
            )
        elif names := sorted(chosen.given - given):
            log.info(
                "Chosen for %s and %.1f passes over %s records: %s.",
                start.value,
                chosen.num_train_steps * chosen.train_batch_size / data.rows,
                f"{data.rows:,}",
                " ".join(f"`{name}={getattr(chosen, name)}`" for name in names),
            )
        return recipe.for_watching(chosen, data.is_text, bool(self.inputs.held_out))

    @property
    def _masks(self) -> AddedMasks | None:
        rate, vocabulary = self.settings.mask_rate, self.inputs.vocabulary
        if not (rate and vocabulary):
            return None
        slots = objectives.DEFAULT.predictions_for(self.settings.max_seq_length or 0, rate)
        return AddedMasks(rate, slots, vocabulary.id_of("[MASK]"), len(vocabulary.tokens))

    def _describe(self, schedule: Schedule, best_metric: str | None) -> Description:
        training, held_out = self.inputs.training, self.inputs.held_out
        run = Manifest(
            job=training.layout.objective,
            data=training.identity["data"],
            shards=training.identity["shards"],
            schedule=dataclasses.asdict(schedule)
            | recipe.to_save(self.settings, self.inputs.is_text),
            keeps_best=bool(best_metric),
        )
        try:
            if self.source and (pooling := sentence_embedding.recipe_of(self.source)):
                run |= pooling.entry
        except sentence_embedding.Unsupported as error:
            log.warning("%s This run holds the encoder alone.", error)
        if best_metric and held_out:
            run |= Manifest(dev=held_out.fingerprint, best_metric=best_metric)
        return Description(self.inputs.config, self.inputs.vocabulary, run)

    def _best_metric(self) -> str | None:
        settings = self.settings
        if not settings.keep_best_checkpoint:
            if settings.early_stopping_patience or settings.best_metric:
                raise UserError("Early stopping and `best_metric` need `keep_best_checkpoint`.")
            return None
        if not self.inputs.held_out:
            raise UserError(
                "Finding the best checkpoint needs held-out data. Name some with `eval_file`, or "
                "set a share of a text aside with `eval_fraction`."
            )
        earlier = self.folder.latest.run.get("best_metric") if self.folder.latest else None
        metric = settings.best_metric or earlier or "loss"
        if metric != "loss" and metric not in (known := self._measure()):
            raise UserError(f"`best_metric={metric}` is not one of {listing(known, 20)}.")
        return metric

    def train(self) -> None:
        settings, records = self.settings, self.inputs.training
        schedule, best_metric = fields.subset(settings, Schedule), self._best_metric()
        self.folder.check_same_run(description := self._describe(schedule, best_metric))
        if self.source:
            loading.assign(self.source, self.objective)
            self.source = self.source.left_on_disk()
            if self.inputs.is_text and self.inputs.held_out and not self.source.is_resumed:
                before = self._measure()
                scores = ", ".join(self.objective.headline(before))
                log.info("Before training: loss %.4f, %s.", before["loss"], scores)
        else:
            if settings.sinusoidal_init:
                modeling.start_with_sinusoids(self.objective.encoder)
            if gain := settings.query_key_init_gain:
                modeling.start_with_equal_queries_and_keys(self.objective.encoder, gain)
        repermutation = None
        if settings.dynamic_permutation:
            rate = records.recorded("masked_lm_prob", objectives.SELECTION_RATE)
            repermutation = stream.Repermutation(rate, settings.permutation_granularity or "none")
        batches_from = functools.partial(
            stream.training_batches,
            records,
            settings.train_batch_size,
            settings.random_seed,
            repermutation=repermutation,
            masks=self._masks,
        )
        trainer = backends.trainer(self.objective, schedule, self.devices, batches_from)
        if settings.vocab_warmup_steps >= schedule.num_train_steps > 0:
            log.warning(
                "The run ends within `vocab_warmup_steps`, so its loss includes the tokens' "
                "throughout, and it may learn no word order. Train longer, or warm up for less."
            )
        watch, patience = StallWatch(settings), settings.early_stopping_patience
        with self.folder.training(description, settings), records.naming_damage():
            Loop(trainer, self.folder, settings, self._measure, best_metric, watch, patience).run()
        if self.inputs.is_text:
            watch.conclude()
        self._step = trainer.step
        self.devices.share(0)  # The chief has written its last checkpoint by now.
        if best_metric and (best := self.folder.open_best()):
            log.info("The best evaluation was at step %d: %s.", best.step, best.name)
            loading.assign(best, self.objective)
            self._step = best.step

    def evaluate(self) -> None:
        if self.source and not self.settings.do_train:
            log.info("Evaluating %s.", self.source.name)
            if untrained := loading.assign(self.source, self.objective):
                raise UserError(
                    f"{self.source.name} has no trained head for {self.settings.objective}, so its "
                    f"scores would be random: it lacks {listing(untrained, 3)}. Pass `do_train`, "
                    "or evaluate a checkpoint that was pre-trained with this objective."
                )
        if not self.inputs.held_out:
            log.info("Evaluating on `input_file`. `eval_file` names held-out records.")
        self.folder.journal.report({"global_step": self._step, **self._measure()})

    def _measure(self) -> Metrics:
        losses = self.objective.losses_at(self.objective.switch_step)
        if masks := self._masks:
            # Positions are scored with no masks in the way, as they are for any other recipe.
            plain = tuple(name for name in losses if name != _MASKED_LOSS)
            sums = self._sums(plain, None) + self._sums((_MASKED_LOSS,), masks)
        else:
            sums = self._sums(losses, None)
        means = self.objective.means(sums, losses)
        return {name: x for name, x in means.items() if name not in self.objective.progress_only}

    def _sums(self, losses: Sequence[str], masks: AddedMasks | None) -> modeling.Tensor:
        data = self.inputs.held_out or self.inputs.training
        size = self.devices.round_up(self.settings.eval_batch_size)
        count = math.ceil(sum(data.counts) / size)
        if losses not in self._mappers:
            self._mappers[losses] = self.devices.mapper(
                lambda batch: self.objective.measure(batch, None, losses)[None],
                self.objective.weights,
            )
        batches = self._mappers[losses](
            functools.partial(stream.evaluation_batches, data, size, masks=masks),
            min(count, self.settings.max_eval_steps or count),
        )
        with data.naming_damage():
            return sum(by_replica.sum(0, dtype="float64") for by_replica in batches)
