"""The pre-training driver."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping

import modeling
from pert_lib import cli
from pert_lib.checkpoints import sources
from pert_lib.data import records, stream
from pert_lib.data.vocabulary import Vocabulary
from pert_lib.messages import UserError, listing, log
from pert_lib.training import backends, objectives
from pert_lib.training.flags import PretrainingFlags
from pert_lib.training.loop import Loop, Metrics
from pert_lib.training.run_folder import Description, RunFolder
from pert_lib.training.update import Schedule


class Pretraining:
    """Checks the flags, the records and the model against each other, then trains or evaluates."""

    def __init__(self, flags: PretrainingFlags) -> None:
        self.devices = backends.connect(flags)
        self.folder = RunFolder(flags, self.devices.is_chief)
        self.records = self._inspect(flags.input_file, "input_file")
        self.flags = flags = _settled(flags, self.records)
        self.held_out = self._inspect(flags.eval_file, "eval_file") if flags.eval_file else None
        self.source = self.folder.source_to_use()
        if not self.source and not flags.do_train:
            raise UserError(f"Nothing to evaluate: {flags.output_dir} has no checkpoint.")
        self.config, vocabulary = sources.resolve(flags, self.source, self.folder.initial)
        self.vocabulary = self.records.settle_vocabulary(vocabulary, flags.do_lower_case)
        for data in filter(None, (self.records, self.held_out)):
            _check_records(data, self.records, self.config, self.vocabulary)
        with self.devices.scope():
            self.objective = build_objective(flags, self.config, self.devices.dtype_policy)
        backends.start_alike(self.objective, self.config, flags.random_seed)
        self.objective.encoder.kernels = self.devices.kernels(recompute=False)
        self._step = self.source.step if self.source else 0

    def _inspect(self, patterns: str, flag: str) -> records.RecordSet:
        found = self.folder.open_records(patterns, flag)
        log.info("--%s: %s records (%s).", flag, f"{sum(found.counts):,}", found.layout)
        return found

    def train(self) -> None:
        flags = self.flags
        schedule = cli.narrow(flags, Schedule)
        variant = {name: getattr(flags, name) for name in _PERLM_DEFAULTS}
        run = {
            "job": flags.objective,
            **self.records.identity,
            "schedule": dataclasses.asdict(schedule) | variant,
        }
        self.folder.check_same_run(description := Description(self.config, self.vocabulary, run))
        if self.source:
            self.source.load_into(self.objective)
        else:
            if flags.sinusoidal_init:
                modeling.start_with_sinusoids(self.objective.encoder)
            if gain := flags.query_key_init_gain:
                modeling.start_with_equal_queries_and_keys(self.objective.encoder, gain)
        repermutation = None
        if flags.dynamic_permutation:
            rate = self.records.noted("masked_lm_prob", 0.15)
            repermutation = stream.Repermutation(rate, flags.permutation_granularity or "none")
        batches_from = functools.partial(
            stream.training_batches,
            self.records,
            flags.train_batch_size,
            flags.random_seed,
            repermutation=repermutation,
        )
        trainer = self.devices.trainer(self.objective, schedule, batches_from)
        watch = StallWatch(flags)
        with self.folder.training(description, flags), self.records.naming_damage():
            Loop(trainer, self.folder, flags, self._measure, on_report=watch).run()
        self._step = trainer.step

    def evaluate(self) -> None:
        if self.source and not self.flags.do_train:
            log.info("Evaluating %s.", self.source.name)
            if untrained := self.source.load_into(self.objective):
                raise UserError(
                    f"{self.source.name} has no trained head for {self.flags.objective}, so its "
                    f"scores would be random: it lacks {listing(untrained, 3)}. Pass --do_train, "
                    "or evaluate a checkpoint that was pre-trained with this objective."
                )
        if not self.held_out:
            log.info("Evaluating on --input_file. --eval_file names held-out records.")
        self.folder.report({"global_step": self._step, **self._measure()})

    def _measure(self) -> Metrics:
        data, size = (
            self.held_out or self.records,
            self.devices.round_up(self.flags.eval_batch_size),
        )
        count = math.ceil(sum(data.counts) / size)
        batches = self._measure_batches(
            functools.partial(stream.evaluation_batches, data, size),
            min(count, self.flags.max_eval_steps or count),
        )
        with data.naming_damage():
            sums = sum(by_replica.sum(0, dtype="float64") for by_replica in batches)
        return self.objective.means(sums, self.objective.losses_at(self.objective.switch_step))

    @functools.cached_property
    def _measure_batches(self) -> Callable:
        losses = self.objective.losses_at(self.objective.switch_step)
        return self.devices.mapper(
            lambda batch: self.objective.measure(batch, None, losses)[None], self.objective.weights
        )


_PERLM_DEFAULTS: Mapping[str, object] = {
    "prediction_space": "local",
    "full_prediction": False,
    "vocab_warmup_steps": 0,
    "dynamic_permutation": False,
    "permutation_granularity": None,
}


build_objective = objectives.for_pretraining


def _settled(flags: PretrainingFlags, data: records.RecordSet) -> PretrainingFlags:
    """The flags, with what the records decide filled in."""
    found = {
        name: getattr(data.layout, name)
        for name in ("objective", "max_seq_length", "max_predictions_per_seq")
    }
    granularity = data.noted("permutation_granularity")
    if data.layout.objective != "perlm":
        for name, default in _PERLM_DEFAULTS.items():
            if getattr(flags, name) != default:
                raise UserError(f"--{name} is for PerLM, but the records are {found['objective']}.")
    elif flags.dynamic_permutation:
        if "word_starts" not in data.layout.lengths:
            raise UserError("--dynamic_permutation needs records with word_starts.")
        flags = dataclasses.replace(
            flags, permutation_granularity=flags.permutation_granularity or granularity
        )
    elif granularity:
        found["permutation_granularity"] = granularity
    for name, value in found.items():
        if getattr(flags, name) not in (None, value):
            raise UserError(
                f"--{name} is {getattr(flags, name)}, but the records were made with {value}. "
                "Leave the flag out, or make the records again."
            )
    is_perlm = data.layout.objective == "perlm"
    if flags.weight_decay_rate is None:
        found["weight_decay_rate"] = 0.1 if is_perlm else 0.01
    if flags.adam_bias_correction is None:
        found["adam_bias_correction"] = is_perlm
    return dataclasses.replace(flags, **found)


def _check_records(
    data: records.RecordSet,
    training: records.RecordSet,
    config: modeling.BertConfig,
    vocabulary: Vocabulary | None,
) -> None:
    if data.layout.objective != training.layout.objective:
        raise UserError(
            f"--eval_file ({data.layout}) does not go with --input_file ({training.layout})."
        )
    if data.settings and training.settings and data.settings != training.settings:
        raise UserError("--eval_file and --input_file differ in --do_lower_case or --keep_tokens.")
    sources.settle_length(data.layout.max_seq_length, 0, config)
    sources.check_vocab_size(data.vocab_size, config, "The records use a vocabulary of")
    if config.type_vocab_size < 2:
        raise UserError("The records have two segments, so type_vocab_size must be at least 2.")
    if vocabulary and data.noted("vocab_digest", vocabulary.digest) != vocabulary.digest:
        raise UserError(
            f"{next(iter(data.notes))} was made with another vocabulary than the model's. Make the "
            "records with the model's, or name theirs with --vocab_file if they are compatible."
        )


class StallWatch:
    """Warns, at each doubling of the steps, of a model that has settled on pointing at itself."""

    def __init__(self, flags: PretrainingFlags) -> None:
        warm_up = max(flags.num_warmup_steps, flags.vocab_warmup_steps)
        self._next_step = warm_up + max(warm_up // 2, 1000)
        self._chance = 1 / (flags.max_seq_length or 1)
        self._remedy = "Raise" if flags.vocab_warmup_steps else "Start again with"

    def __call__(self, step: int, metrics: Metrics) -> None:
        accuracy = metrics.get("perlm_moved_accuracy", 1.0)
        if step >= self._next_step and accuracy < max(2 * self._chance, 0.02):
            self._next_step = 2 * step
            log.warning(
                "perlm_moved_accuracy is %.1f%% at step %d, and chance is %.1f%%. The model points "
                "each token at itself, which lowers the loss but learns no word order. %s "
                "--vocab_warmup_steps (see --preset=small_budget), or use an --init_checkpoint.",
                100 * accuracy, step, 100 * self._chance, self._remedy,
            )  # fmt: skip
