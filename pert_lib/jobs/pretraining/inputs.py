"""Finds or makes a run's records, and checks them against its settings and its model."""

import dataclasses
import logging

import modeling
from permutation import SELECTION_RATE
from pert_lib import objective_kinds
from pert_lib.checkpoints import resolution, sources
from pert_lib.checkpoints.loading import START_OVER
from pert_lib.data.records import inspection, shards
from pert_lib.jobs.pretraining import own_text, recipe, repermuting
from pert_lib.messages import UserError, log
from pert_lib.settings.pretraining import PretrainingSettings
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
            can_permute=repermuting.is_possible(self.settings, self.training),
            must_permute=bool(
                repermuting.differences(self.settings, self.training)
                or self.settings.initial_selection_rate
            ),
            is_foreign=not self.training.are_ours,
            selection_rate=self.training.recorded("masked_lm_prob", SELECTION_RATE),
            can_mask=bool(self.vocabulary and self.vocabulary.special.mask is not None),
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
        devices.all_gather(0)  # The other workers wait for the records.
        return text.records

    def inspect(patterns: str, setting: str) -> inspection.RecordSet:
        found = folder.open_records(patterns, setting)
        level = logging.DEBUG if is_text else logging.INFO
        log.log(level, "`%s`: %s records (%s).", setting, f"{sum(found.counts):,}", found.layout)
        if rule := found.recorded("permutation_rule"):
            log.info("They were permuted by a user's own rule, named %s.", rule.split()[0])
        return found

    held_out_file, vocabulary = settings.eval_file, None
    evaluates_text = own_text.is_text(held_out_file, "eval_file")
    if held_out_file and settings.eval_fraction:
        raise UserError("`eval_file` and `eval_fraction` both name held-out text. Give only one.")
    if is_text := own_text.is_text(settings.input_file, "input_file"):
        config, vocabulary = resolution.resolve_with_vocabulary(
            settings, source, folder.initial, is_resumed=folder.is_resumed
        )
        settings = _for_text(settings, config, source, folder.is_resumed)
        text = own_text.TextRecords.of(settings, "input_file", vocabulary)
        _check_same_text(text, folder)
        training = inspect(make(text), "input_file")
        held_out_file = held_out_file or text.held_out
    else:
        if settings.eval_fraction:
            raise UserError("`eval_fraction` is for text. Name held-out records with `eval_file`.")
        training = inspect(settings.input_file, "input_file")
        config, vocabulary = resolution.resolve(
            settings,
            source,
            folder.initial,
            of_records=training.vocabulary(),
            is_resumed=folder.is_resumed,
        )
        vocabulary = training.vocabulary_to_use(vocabulary, settings.do_lower_case)
    settings = _as_the_records(settings, training)
    if evaluates_text:
        if not vocabulary:
            raise UserError(
                "`eval_file` is text, and the model has no vocabulary. Give `vocab_file`."
            )
        repermuting.require_rule(settings, training, "permute the text of `eval_file` alike")
        scored = own_text.TextRecords.of(
            repermuting.filled_from(settings, training), "eval_file", vocabulary
        )
        if is_text and devices.is_chief and not scored.is_made:
            own_text.log_overlap(scored, text)
        held_out_file = make(scored)
    held_out = inspect(held_out_file, "eval_file") if held_out_file else None
    if held_out:
        shards.check_same_split(training.sidecars, held_out.sidecars)
    for data in filter(None, (training, held_out)):
        _check_records(data, training, config, vocabulary)
    return Inputs(settings, config, vocabulary, training, held_out, is_text)


def _for_text(
    settings: PretrainingSettings,
    config: modeling.BertConfig,
    source: sources.Source | None,
    is_resumed: bool,
) -> PretrainingSettings:
    if source and (is_resumed or not settings.do_train):
        settings = recipe.as_trained(settings, source.run.get("schedule", {}), recipe.OF_TEXT)
    size = own_text.size_of(settings.input_file, "input_file")
    settings = recipe.for_text(
        settings, config, recipe.Start.of(source.arrays if source else None), size
    )
    settings.check_permutation_suits(objective_kinds.OBJECTIVES[settings.objective or ""])
    if resolution.usable_length(settings.max_seq_length, 0, config) < _SHORTEST_RECORD:
        raise UserError(f"`max_seq_length` must be at least {_SHORTEST_RECORD}.")
    return settings


def _check_same_text(text: own_text.TextRecords, folder: RunFolder) -> None:
    """Refuses to resume on a different text, before any records are made from it.

    If the run's records were merely deleted, they are made again.
    """
    if folder.is_resumed and text.has_others and not text.is_made:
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
        if getattr(settings, name) not in (None, value):
            raise _not_as_made(settings, name, value)
    return dataclasses.replace(settings, **found)


def _not_as_made(settings: PretrainingSettings, name: str, made_with: object) -> UserError:
    return UserError(
        f"`{name}` is {getattr(settings, name)}, but the records were made with {made_with}. "
        "Leave it out, or make the records again."
    )


def fitted(settings: PretrainingSettings, inputs: Inputs) -> PretrainingSettings:
    """Refuses settings that do not suit the records, and fills in those that the records decide."""
    objective = inputs.training.layout.kind
    for name, off in objective_kinds.VARIANTS.items():
        is_its_own = name in objective.model_variants or name in objective.data_variants
        if not is_its_own and getattr(settings, name) != off:
            raise UserError(f"`{name}` is for PerLM, but the records are {objective.name}.")
    if settings.mask_rate and not inputs.summary.can_mask:
        raise UserError("`mask_rate` needs a `vocab_file` that has [MASK].")
    if settings.initial_selection_rate and settings.do_train and not settings.dynamic_permutation:
        raise UserError("`initial_selection_rate` needs `dynamic_permutation`.")
    if settings.local_attention_init and (settings.sinusoidal_init or settings.query_key_init_gain):
        raise UserError(
            "`sinusoidal_init` and `query_key_init_gain` would overwrite the weights that "
            "`local_attention_init` sets. Choose one start or the other."
        )
    if settings.local_attention_init and not recipe.can_start_local(inputs.config):
        raise UserError(
            "`local_attention_init` needs embeddings as wide as the layers, a width of at least "
            "32, and heads of at least 8 units. Leave it out."
        )
    settings.check_permutation_suits(objective)
    records = inputs.training
    if settings.dynamic_permutation:
        repermuting.require_possible(settings, records)
    elif settings.do_train or not repermuting.is_possible(settings, records):
        for name, made_with in repermuting.differences(settings, records).items():
            raise _not_as_made(settings, name, made_with)
    defaults = {
        "weight_decay_rate": objective.weight_decay_rate,
        "adam_bias_correction": objective.adam_bias_correction,
    }
    return repermuting.filled_from(settings, records).filling(defaults)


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
    if vocabulary and data.recorded("vocab_digest", vocabulary.digest) != vocabulary.digest:
        raise UserError(
            f"{next(iter(data.sidecars))} was made with another vocabulary than the model's. "
            "Make the records with the model's, or name theirs with `vocab_file` if they are "
            "compatible."
        )
    is_one_segment = (
        vocabulary and data.recorded("vocab_digest") and not vocabulary.special.marks_segments
    )
    if config.type_vocab_size < 2 and not is_one_segment:
        raise UserError("The records have two segments, so type_vocab_size must be at least 2.")
