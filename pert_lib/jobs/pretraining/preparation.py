"""All that comes before the model is built: the records and the recipe, each checked."""

import dataclasses

from pert_lib import fields, files, objective_kinds
from pert_lib.checkpoints import sentence_embedding
from pert_lib.checkpoints.description import Description
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.checkpoints.sources import Source
from pert_lib.data.examples.masking import AddedMasks
from pert_lib.jobs.pretraining import inputs, own_code, recipe
from pert_lib.messages import UserError, log
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.training import backends, precision
from pert_lib.training.interface import Devices
from pert_lib.training.run_folder.folder import RunFolder
from pert_lib.training.update import Schedule


@dataclasses.dataclass
class Job:
    settings: PretrainingSettings  # With the recipe's choices and the records' values filled in.
    devices: Devices
    folder: RunFolder
    inputs: inputs.Inputs
    source: Source | None  # The weights to start from.
    first_step: int
    description: Description  # What a run saves beside its checkpoints.

    @property
    def kind(self) -> objective_kinds.ObjectiveKind:
        return self.inputs.training.layout.kind

    @property
    def is_evaluated(self) -> bool:
        """Whether to evaluate at the end. By default, only a run on text with a dev set does."""
        if self.settings.is_given("do_eval"):
            return self.settings.do_eval
        return bool(self.inputs.is_text and self.inputs.held_out)

    @property
    def masks(self) -> AddedMasks | None:
        """The masking that `mask_rate` adds to PerLM's batches, if any."""
        rate, vocabulary = self.settings.mask_rate, self.inputs.vocabulary
        if not (rate and vocabulary) or vocabulary.special.mask is None:
            return None
        slots = self.kind.predictions_for(self.settings.max_seq_length or 0, rate)
        return AddedMasks(rate, slots, vocabulary.special.mask, len(vocabulary.tokens))


def prepare(settings: PretrainingSettings, model: Source | None = None) -> Job:
    """Finds or makes the records, and chooses and checks the recipe.

    A `model` in memory takes the place of `init_checkpoint`.
    """
    if not (settings.do_train or settings.do_eval):
        raise UserError("Nothing to do. Pass `do_train`, `do_eval` or both.")
    devices = backends.connect(settings)
    folder = RunFolder(settings, devices.is_chief, model)
    source = folder.source_to_use()
    if not source and not settings.do_train:
        raise UserError(f"Nothing to evaluate: {settings.output_dir} has no checkpoint.")

    if source and settings.do_train and not folder.is_resumed:
        _check_not_for_embeddings(source, settings)
        if settings.local_attention_init or settings.cooccurrence_init:
            raise UserError(
                "`local_attention_init` and `cooccurrence_init` are for random weights. Leave "
                "them out, or leave out `init_checkpoint`."
            )

    # The settings of the run that is resumed or evaluated, if there is one.
    is_continued = folder.is_resumed or not settings.do_train
    saved = source.run.get("schedule", {}) if source and is_continued else {}
    own_code.check(settings, saved, folder.is_resumed)
    if folder.is_resumed:
        settings = recipe.resumed(settings, saved)

    with files.using_encoding(settings.encoding):
        found = inputs.open_inputs(settings, source, folder, devices)
    if settings.do_train:
        settings = _with_recipe(found, source, folder.is_resumed, devices)
    else:
        is_alike = source and source.run.get("job") == found.settings.objective
        variants = tuple(objective_kinds.DEFAULT.model_variants)
        settings = recipe.as_trained(found.settings, saved if is_alike else {}, variants)
    settings = inputs.fitted(settings, found)

    description = Description(found.config, found.vocabulary, Manifest())
    if settings.do_train:
        description = dataclasses.replace(description, run=_manifest(settings, found, folder))
        folder.check_same_run(description)
    return Job(settings, devices, folder, found, source, source.step if source else 0, description)


def _check_not_for_embeddings(source: Source, settings: PretrainingSettings) -> None:
    if not settings.discard_sentence_embedding and sentence_embedding.is_trained_for_it(source):
        raise UserError(
            f"{source.name} is a sentence model, and even a few steps of pre-training make its "
            "embeddings worse. To embed with it, use it as it is. To get a plain encoder for "
            "fine-tuning, pass `discard_sentence_embedding`."
        )


def _with_recipe(
    found: inputs.Inputs, source: Source | None, is_resumed: bool, devices: Devices
) -> PretrainingSettings:
    data, start = found.summary, recipe.Start.of(source.arrays if source else None)
    settings = recipe.for_training(found.settings, found.config, start, data, devices.replicas)
    if recipe.is_chosen_for(settings, data):
        resumed = source.run if source and is_resumed else None
        settings = precision.chosen(settings, devices.has_fast_bfloat16, found.config, resumed)
    if is_resumed:
        log.info("The run goes on with its own settings, except for the flags that you give.")
    elif settings.chosen:
        passes = settings.num_train_steps * settings.train_batch_size / data.rows
        title = f"Chosen for {passes:.1f} passes over the data, starting from {start.value}"
        settings.log_chosen(title, settings.chosen)
    return recipe.for_watching(settings, data.is_text, bool(found.held_out))


def _manifest(settings: PretrainingSettings, found: inputs.Inputs, folder: RunFolder) -> Manifest:
    """The description of this training run that is saved as `pert_run.json`."""
    best_metric = _best_metric(settings, bool(found.held_out), folder)
    schedule = dataclasses.asdict(fields.subset(settings, Schedule))
    run = Manifest(
        job=found.training.layout.objective,
        data=found.training.identity["data"],
        shards=found.training.identity["shards"],
        schedule=schedule | recipe.to_save(settings, found.is_text) | own_code.to_save(settings),
        keeps_best=bool(best_metric),
    )
    if best_metric and found.held_out:
        run |= Manifest(dev=found.held_out.fingerprint, best_metric=best_metric)
    return run


def _best_metric(
    settings: PretrainingSettings, has_held_out: bool, folder: RunFolder
) -> str | None:
    if not settings.keep_best_checkpoint:
        if settings.early_stopping_patience or settings.best_metric:
            raise UserError("Early stopping and `best_metric` need `keep_best_checkpoint`.")
        return None
    if not has_held_out:
        raise UserError(
            "Finding the best checkpoint needs held-out data. Name some with `eval_file`, or set a "
            "share of a text aside with `eval_fraction`."
        )
    earlier = folder.latest.run.get("best_metric") if folder.latest else None
    return settings.best_metric or earlier or "loss"
