"""The pre-training driver."""

import dataclasses
import functools
import math
from collections.abc import Callable

import modeling
from pert_lib import fields
from pert_lib.checkpoints import loading, resolution
from pert_lib.checkpoints.description import Description
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.data.records import inspection, stream
from pert_lib.messages import UserError, listing, log
from pert_lib.models import objectives
from pert_lib.models.objective import Objective
from pert_lib.settings import PretrainingSettings
from pert_lib.text.vocabulary import Vocabulary
from pert_lib.training import backends
from pert_lib.training.loop import Loop, Metrics
from pert_lib.training.run_folder.folder import RunFolder
from pert_lib.training.update import Schedule


class Pretraining:
    """Checks settings, records and model against each other, then trains or evaluates."""

    def __init__(self, settings: PretrainingSettings) -> None:
        self.devices = backends.connect(settings)
        self.folder = RunFolder(settings, self.devices.is_chief)
        self.records = self._inspect(settings.input_file, "input_file")
        self.settings = settings = _completed(settings, self.records)
        self.held_out = (
            self._inspect(settings.eval_file, "eval_file") if settings.eval_file else None
        )
        self.source = self.folder.source_to_use()
        if not self.source and not settings.do_train:
            raise UserError(f"Nothing to evaluate: {settings.output_dir} has no checkpoint.")
        self.config, vocabulary = resolution.resolve(
            settings, self.source, self.folder.initial, of_records=self.records.vocabulary()
        )
        self.vocabulary = self.records.vocabulary_to_use(vocabulary, settings.do_lower_case)
        for data in filter(None, (self.records, self.held_out)):
            _check_records(data, self.records, self.config, self.vocabulary)
        with self.devices.scope():
            self.objective = build_objective(settings, self.config, self.devices.dtype_policy)
        backends.start_alike(self.objective, self.config, settings.random_seed)
        log.info("Parameters: %s.", f"{self.objective.count_params():,}")
        self.objective.encoder.kernels = self.devices.kernels(recompute=False)
        self._step = self.source.step if self.source else 0

    def _inspect(self, patterns: str, setting: str) -> inspection.RecordSet:
        found = self.folder.open_records(patterns, setting)
        log.info("`%s`: %s records (%s).", setting, f"{sum(found.counts):,}", found.layout)
        return found

    def train(self) -> None:
        settings = self.settings
        schedule = fields.subset(settings, Schedule)
        variant = {name: getattr(settings, name) for name in objectives.VARIANTS}
        run = Manifest(
            job=self.records.layout.objective,
            data=self.records.identity["data"],
            shards=self.records.identity["shards"],
            schedule=dataclasses.asdict(schedule) | variant,
        )
        self.folder.check_same_run(description := Description(self.config, self.vocabulary, run))
        if self.source:
            loading.assign(self.source, self.objective)
            self.source = self.source.left_on_disk()
        else:
            if settings.sinusoidal_init:
                modeling.start_with_sinusoids(self.objective.encoder)
            if gain := settings.query_key_init_gain:
                modeling.start_with_equal_queries_and_keys(self.objective.encoder, gain)
        repermutation = None
        if settings.dynamic_permutation:
            rate = self.records.recorded("masked_lm_prob", objectives.SELECTION_RATE)
            repermutation = stream.Repermutation(rate, settings.permutation_granularity or "none")
        batches_from = functools.partial(
            stream.training_batches,
            self.records,
            settings.train_batch_size,
            settings.random_seed,
            repermutation=repermutation,
        )
        trainer = backends.trainer(self.objective, schedule, self.devices, batches_from)
        if settings.vocab_warmup_steps >= schedule.num_train_steps > 0:
            log.warning(
                "The run ends within `vocab_warmup_steps`, so its loss includes the tokens' "
                "throughout, and it may learn no word order. Train longer, or warm up for less."
            )
        watch = StallWatch(settings)
        with self.folder.training(description, settings), self.records.naming_damage():
            Loop(trainer, self.folder, settings, self._measure, on_report=watch).run()
        self._step = trainer.step

    def evaluate(self) -> None:
        if self.source and not self.settings.do_train:
            log.info("Evaluating %s.", self.source.name)
            if untrained := loading.assign(self.source, self.objective):
                raise UserError(
                    f"{self.source.name} has no trained head for {self.settings.objective}, so its "
                    f"scores would be random: it lacks {listing(untrained, 3)}. Pass `do_train`, "
                    "or evaluate a checkpoint that was pre-trained with this objective."
                )
        if not self.held_out:
            log.info("Evaluating on `input_file`. `eval_file` names held-out records.")
        self.folder.journal.report({"global_step": self._step, **self._measure()})

    def _measure(self) -> Metrics:
        data, size = (
            self.held_out or self.records,
            self.devices.round_up(self.settings.eval_batch_size),
        )
        count = math.ceil(sum(data.counts) / size)
        batches = self._measure_batches(
            functools.partial(stream.evaluation_batches, data, size),
            min(count, self.settings.max_eval_steps or count),
        )
        with data.naming_damage():
            sums = sum(by_replica.sum(0, dtype="float64") for by_replica in batches)
        means = self.objective.means(sums, self.objective.losses_at(self.objective.switch_step))
        return {name: x for name, x in means.items() if name not in self.objective.progress_only}

    @functools.cached_property
    def _measure_batches(self) -> Callable:
        losses = self.objective.losses_at(self.objective.switch_step)
        return self.devices.mapper(
            lambda batch: self.objective.measure(batch, None, losses)[None], self.objective.weights
        )


def build_objective(
    settings: PretrainingSettings, config: modeling.BertConfig, dtype: str
) -> Objective:
    return objectives.OBJECTIVES[settings.objective or ""].build(settings, config, dtype)


def _completed(settings: PretrainingSettings, data: inspection.RecordSet) -> PretrainingSettings:
    """The settings, with what the records decide filled in."""
    found = {
        name: getattr(data.layout, name)
        for name in ("objective", "max_seq_length", "max_predictions_per_seq")
    }
    granularity = data.recorded("permutation_granularity")
    objective = data.layout.described
    for name, off in objectives.VARIANTS.items():
        is_its_own = name in objective.model_variants or name in objective.data_variants
        if not is_its_own and getattr(settings, name) != off:
            raise UserError(f"`{name}` is for PerLM, but the records are {objective.name}.")
    if settings.dynamic_permutation:
        if "word_starts" not in data.layout.lengths:
            raise UserError("`dynamic_permutation` needs records with word_starts.")
        settings = dataclasses.replace(
            settings, permutation_granularity=settings.permutation_granularity or granularity
        )
    elif granularity and objective.permutes:
        found["permutation_granularity"] = granularity
    for name, value in found.items():
        if getattr(settings, name) not in (None, value):
            raise UserError(
                f"`{name}` is {getattr(settings, name)}, but the records were made with {value}. "
                "Leave it out, or make the records again."
            )
    for name in ("weight_decay_rate", "adam_bias_correction"):
        if getattr(settings, name) is None:
            found[name] = getattr(objective, name)
    return dataclasses.replace(settings, **found)


def _check_records(
    data: inspection.RecordSet,
    training: inspection.RecordSet,
    config: modeling.BertConfig,
    vocabulary: Vocabulary | None,
) -> None:
    if data.layout.objective != training.layout.objective:
        raise UserError(
            f"`eval_file` ({data.layout}) does not go with `input_file` ({training.layout})."
        )
    if data.settings and training.settings and data.settings != training.settings:
        raise UserError("`eval_file` and `input_file` differ in `do_lower_case` or `keep_tokens`.")
    resolution.usable_length(data.layout.max_seq_length, 0, config)
    resolution.check_vocab_size(data.vocab_size, config, "The records use a vocabulary of")
    if config.type_vocab_size < 2:
        raise UserError("The records have two segments, so type_vocab_size must be at least 2.")
    if vocabulary and data.recorded("vocab_digest", vocabulary.digest) != vocabulary.digest:
        raise UserError(
            f"{next(iter(data.sidecars))} was made with another vocabulary than the model's. "
            "Make the records with the model's, or name theirs with `vocab_file` if they are "
            "compatible."
        )


class StallWatch:
    """Warns, at each doubling of the steps, of a model that has settled on pointing at itself."""

    def __init__(self, settings: PretrainingSettings) -> None:
        warm_up = max(settings.num_warmup_steps, settings.vocab_warmup_steps)
        self._next_step = warm_up + max(warm_up // 2, 1000)
        self._chance = 1 / (settings.max_seq_length or 1)
        self._remedy = "Raise" if settings.vocab_warmup_steps else "Start again with"

    def __call__(self, step: int, metrics: Metrics) -> None:
        accuracy = metrics.get("perlm_moved_accuracy", 1.0)
        if step >= self._next_step and accuracy < max(2 * self._chance, 0.02):
            self._next_step = 2 * step
            log.warning(
                "perlm_moved_accuracy is %.1f%% at step %d, and chance is %.1f%%. The model points "
                "each token at itself, which lowers the loss but learns no word order. %s "
                "`vocab_warmup_steps` (see `preset=small_budget`), or use an `init_checkpoint`.",
                100 * accuracy, step, 100 * self._chance, self._remedy,
            )  # fmt: skip
