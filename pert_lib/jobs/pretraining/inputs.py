"""Finds or makes a run's records, and checks them against its settings and its model."""

import dataclasses
from typing import Any

import modeling
from pert_lib.checkpoints import resolution, sources
from pert_lib.checkpoints.loading import START_OVER
from pert_lib.data.records import inspection, shards
from pert_lib.jobs.pretraining import own_text, recipe
from pert_lib.messages import UserError, log
from pert_lib.models import objectives
from pert_lib.settings import PretrainingSettings
from pert_lib.text.vocabulary import Vocabulary
from pert_lib.training.interface import Devices
from pert_lib.training.run_folder.folder import RunFolder

_SHORTEST_RECORD = 8


@dataclasses.dataclass(frozen=True)
class Inputs:
    settings: PretrainingSettings  # With the objective and the lengths of the records.
    config: modeling.BertConfig
    vocabulary: Vocabulary | None
    training: inspection.RecordSet
    held_out: inspection.RecordSet | None
    is_text: bool

    @property
    def summary(self) -> recipe.DataSummary:
        copies = self.training.recorded("dupe_factor", 1)
        return recipe.DataSummary(
            rows=max(sum(self.training.counts) // copies, 1),
            copies=copies,
            is_text=self.is_text,
            can_permute="word_starts" in self.training.layout.lengths,
            can_mask=bool(self.vocabulary and "[MASK]" in self.vocabulary.tokenizer.vocab),
        )


def open_inputs(
    settings: PretrainingSettings,
    source: sources.Source | None,
    folder: RunFolder,
    devices: Devices,
) -> Inputs:
    def make(text: own_text.TextRecords) -> str:
        if devices.is_chief:
            text.make()
        devices.share(0)  # The other workers wait for the records.
        return text.records

    def inspect(patterns: str, setting: str) -> inspection.RecordSet:
        found = folder.open_records(patterns, setting)
        log.info("`%s`: %s records (%s).", setting, f"{sum(found.counts):,}", found.layout)
        return found

    held_out_file, vocabulary = settings.eval_file, None
    evaluates_text = own_text.is_text(held_out_file, "eval_file")
    if held_out_file and settings.eval_fraction:
        raise UserError("`eval_file` and `eval_fraction` both name held-out text. Give only one.")
    if is_text := own_text.is_text(settings.input_file, "input_file"):
        config, vocabulary = resolution.resolve_with_vocabulary(settings, source, folder.initial)
        settings = _for_text(settings, config, source)
        text = own_text.TextRecords.of(settings, "input_file", vocabulary)
        _check_same_text(text, source, folder)
        training = inspect(make(text), "input_file")
        held_out_file = held_out_file or text.held_out
    else:
        if settings.eval_fraction:
            raise UserError("`eval_fraction` is for text. Name held-out records with `eval_file`.")
        training = inspect(settings.input_file, "input_file")
        config, vocabulary = resolution.resolve(
            settings, source, folder.initial, of_records=training.vocabulary()
        )
        vocabulary = training.vocabulary_to_use(vocabulary, settings.do_lower_case)
    settings = _as_the_records(settings, training)
    if evaluates_text:
        if not vocabulary:
            raise UserError(
                "`eval_file` is text, and the model has no vocabulary. Give `vocab_file`."
            )
        scored = own_text.TextRecords.of(settings, "eval_file", vocabulary)
        if is_text and devices.is_chief and not scored.is_made:
            own_text.log_overlap(scored, text)
        held_out_file = make(scored)
    held_out = inspect(held_out_file, "eval_file") if held_out_file else None
    if held_out:
        shards.check_apart(training.sidecars, held_out.sidecars)
    for data in filter(None, (training, held_out)):
        _check_records(data, training, config, vocabulary)
    return Inputs(settings, config, vocabulary, training, held_out, is_text)


def _for_text(
    settings: PretrainingSettings, config: modeling.BertConfig, source: sources.Source | None
) -> PretrainingSettings:
    if source and (source.is_resumed or not settings.do_train):
        settings = recipe.as_trained(settings, source.run.get("schedule", {}), recipe.OF_TEXT)
    size = own_text.size_of(settings.input_file, "input_file")
    settings = recipe.for_text(
        settings, config, recipe.Start.of(source.arrays if source else None), size
    )
    if resolution.usable_length(settings.max_seq_length, 0, config) < _SHORTEST_RECORD:
        raise UserError(f"`max_seq_length` must be at least {_SHORTEST_RECORD}.")
    return settings


def _check_same_text(
    text: own_text.TextRecords, source: sources.Source | None, folder: RunFolder
) -> None:
    """Refuses before any records are made. Those that were only deleted are made again."""
    if source and source.is_resumed and text.has_others and not text.is_made:
        raise UserError(
            f"{folder.path} holds a run on another text, or on one that was read with other "
            f"settings. {START_OVER}"
        )


def _as_the_records(
    settings: PretrainingSettings, data: inspection.RecordSet
) -> PretrainingSettings:
    found = {
        name: getattr(data.layout, name)
        for name in ("objective", "max_seq_length", "max_predictions_per_seq")
    }
    for name, value in found.items():
        _check_as_made(settings, name, value)
    return dataclasses.replace(settings, **found)


def _check_as_made(settings: PretrainingSettings, name: str, value: object) -> None:
    if getattr(settings, name) not in (None, value):
        raise UserError(
            f"`{name}` is {getattr(settings, name)}, but the records were made with {value}. "
            "Leave it out, or make the records again."
        )


def fitted(settings: PretrainingSettings, inputs: Inputs) -> PretrainingSettings:
    """Refuses a recipe that the records cannot serve, and fills in what they decide."""
    objective = inputs.training.layout.kind
    for name, off in objectives.VARIANTS.items():
        is_its_own = name in objective.model_variants or name in objective.data_variants
        if not is_its_own and getattr(settings, name) != off:
            raise UserError(f"`{name}` is for PerLM, but the records are {objective.name}.")
    if settings.mask_rate and not inputs.summary.can_mask:
        raise UserError("`mask_rate` needs a `vocab_file` that has [MASK].")
    if settings.dynamic_permutation and not inputs.summary.can_permute:
        raise UserError("`dynamic_permutation` needs records with word_starts.")
    defaults: dict[str, Any] = {
        "weight_decay_rate": objective.weight_decay_rate,
        "adam_bias_correction": objective.adam_bias_correction,
    }
    if objective.permutes and (granularity := inputs.training.recorded("permutation_granularity")):
        defaults["permutation_granularity"] = granularity
        if not settings.dynamic_permutation:
            _check_as_made(settings, "permutation_granularity", granularity)
    return dataclasses.replace(
        settings, **{name: x for name, x in defaults.items() if getattr(settings, name) is None}
    )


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
