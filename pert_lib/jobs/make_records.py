"""Makes records for pre-training from text. Nothing here needs TensorFlow."""

import collections

from pert_lib import fields, files
from pert_lib.checkpoints import model_files
from pert_lib.data import creation
from pert_lib.data.examples.making import RecordRecipe
from pert_lib.data.records import shards
from pert_lib.data.runners import workers
from pert_lib.messages import log
from pert_lib.objective_kinds import OBJECTIVES
from pert_lib.settings.permuting import PAPERS
from pert_lib.settings.records import RecordSettings
from pert_lib.text.vocabulary import Vocabulary


def run(settings: RecordSettings) -> collections.Counter[str]:
    """The steps of create_pretraining_data.py, for a caller in Python."""
    return write(settings, open_vocabulary(settings), recipe_for(settings))


def open_vocabulary(settings: RecordSettings) -> Vocabulary:
    # This is the job's first step. BERT's own command runs here unchanged, but means MLM.
    hint = "" if settings.is_given("objective") else " For BERT's own, pass `objective=mlm`."
    log.info("Making records for `objective=%s`.%s", settings.objective, hint)
    vocabulary = model_files.load_vocabulary(settings.vocab_file, settings.do_lower_case)
    return vocabulary.with_kept_tokens(fields.comma_list(settings.keep_tokens))


def recipe_for(settings: RecordSettings) -> RecordRecipe:
    whole_words = settings.do_whole_word_mask
    if whole_words is None:
        whole_words = OBJECTIVES[settings.objective].selects_ngrams
    return fields.subset(
        settings,
        RecordRecipe,
        max_predictions_per_seq=_predictions_per_record(settings),
        do_whole_word_mask=whole_words,
        **PAPERS | settings.permutation_values(),
    )


def write(
    settings: RecordSettings, vocabulary: Vocabulary, recipe: RecordRecipe
) -> collections.Counter[str]:
    """Returns counts of what was read and selected."""
    outputs = shards.paths_for(settings.output_file, settings.num_shards)
    held_out = shards.paths_for(settings.eval_output_file)
    model_files.refuse_overwriting([*outputs, *held_out], settings.vocab_file, settings.ltp_model)
    reading = fields.subset(
        settings,
        creation.CorpusOptions,
        num_workers=settings.num_workers or workers.available_cores(),
        text_field=settings.text_column or settings.text_field,
    )
    with files.using_encoding(settings.encoding):
        return creation.create_records(reading, recipe, vocabulary, outputs, held_out)


def _predictions_per_record(settings: RecordSettings) -> int:
    length, rate = settings.max_seq_length, settings.masked_lm_prob
    usual = OBJECTIVES[settings.objective].predictions_for(length, rate)
    slots, wanted = settings.max_predictions_per_seq or usual, max(1, int(length * rate))
    if slots < wanted:
        log.warning(
            "`max_predictions_per_seq=%d` is too few for `masked_lm_prob`: full records need %d.",
            slots,
            wanted,
        )
    return slots
