"""Decides which config and vocabulary a job uses, given its settings and its checkpoints."""

import dataclasses

import tokenization
from pert_config import BertConfig
from pert_lib import configs, fields, files
from pert_lib.checkpoints import growth, mean_pooling, model_config, model_files
from pert_lib.checkpoints.sources import Source
from pert_lib.messages import UserError, listing, log
from pert_lib.settings.common import ModelSettings, TrainingSettings
from pert_lib.text.vocabulary import Vocabulary
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary


def resolve(
    settings: ModelSettings,
    *found: Source | None,
    of_records: Vocabulary | None = None,
    is_resumed: bool = False,
) -> tuple[BertConfig, Vocabulary | None]:
    """Returns the config and vocabulary that the settings name, or else the first source's.

    If training starts with a vocabulary that adds tokens to the source's own, the source's
    embeddings are grown in place to match.
    """
    present = [source for source in found if source]
    source = next(iter(present), None)
    trains = isinstance(settings, TrainingSettings) and settings.do_train
    growable = source.vocabulary if source and trains and not is_resumed else None
    own = next((x.vocabulary for x in present if x.vocabulary), None)
    is_new_run = bool(trains and not (is_resumed or (source and source.is_fine_tuned)))
    if source and own and is_new_run and settings.do_lower_case is None and not of_records:
        own = model_files.for_new_run(own, source.run)
    vocabulary = _vocabulary(settings, own, of_records, bool(growable), is_new_run)
    config = _config(settings, present, len(vocabulary.tokens) if vocabulary else None)
    config = _first_layers(settings.num_hidden_layers, config, source, is_resumed)
    if not vocabulary:
        return config, None
    if (
        source
        and isinstance(growable, WordPieceVocabulary)
        and isinstance(vocabulary, WordPieceVocabulary)
        and (added := vocabulary.ids_added_to(growable))
    ):
        # If the checkpoint's own vocabulary is too large for its embeddings, the checkpoint is
        # broken. Refuse it, because growing the embeddings would hide that.
        rows = dataclasses.replace(config, vocab_size=_rows(source) or config.vocab_size)
        check_vocab_size(len(growable.tokens), rows, f"The vocabulary of {source.name} has")
        size = max(len(vocabulary.tokens), rows.vocab_size, config.vocab_size)
        config = dataclasses.replace(config, vocab_size=size)
        source.arrays.update(growth.grown(source.arrays, growable, vocabulary, size))
        log.info(
            "The vocabulary adds %s tokens to the model's. Each starts at the mean of its old "
            "pieces.", f"{len(added):,}",
        )  # fmt: skip
    check_vocab_size(len(vocabulary.tokens), config, "The vocabulary has")
    return config, vocabulary


def resolve_with_vocabulary(
    settings: ModelSettings, *found: Source | None, is_resumed: bool = False
) -> tuple[BertConfig, Vocabulary]:
    config, vocabulary = resolve(settings, *found, is_resumed=is_resumed)
    if not vocabulary:
        raise UserError(
            "The model comes with no vocabulary. Give `vocab_file`: a vocab.txt or a "
            "tokenizer.json. If it has only merges.txt or a SentencePiece model, load that "
            "in transformers, whose save_pretrained() writes a tokenizer.json."
        )
    return config, vocabulary


def _vocabulary(
    settings: ModelSettings,
    own: Vocabulary | None,
    of_records: Vocabulary | None,
    may_grow: bool,
    is_new_run: bool,
) -> Vocabulary | None:
    casing = settings.do_lower_case
    if (
        isinstance(own, WordPieceVocabulary)
        and casing not in (None, own.do_lower_case)
        and own.is_cased != casing
        and not is_new_run
    ):
        log.warning("`do_lower_case` is %s, but the model came with %s.", casing, not casing)
    chosen = own or of_records
    if settings.vocab_file:
        if casing is None and own:
            casing = own.do_lower_case
        chooses_casing = is_new_run and casing is None
        chosen = model_files.load_vocabulary(settings.vocab_file, None, is_new_run=chooses_casing)
        if own:
            chosen = _named_or_own(chosen, own, files.is_file(settings.vocab_file), may_grow)
    elif (
        isinstance(own, WordPieceVocabulary)
        and isinstance(of_records, WordPieceVocabulary)
        and may_grow
        and of_records.ids_added_to(own)
    ):
        chosen = dataclasses.replace(own, tokens=of_records.tokens)
    kept = fields.comma_list(settings.keep_tokens)
    return chosen and chosen.with_casing(casing).with_kept_tokens(kept)


def _named_or_own(named: Vocabulary, own: Vocabulary, is_file: bool, may_grow: bool) -> Vocabulary:
    """Reconciles the vocabulary that `vocab_file` names with the one that came with the model."""
    if not (isinstance(named, WordPieceVocabulary) and isinstance(own, WordPieceVocabulary)):
        if type(named) is not type(own) or named.digest != own.digest:
            raise UserError(
                "`vocab_file` is not the model's vocabulary. Only a WordPiece vocabulary can grow "
                "or be replaced, and only by another. Leave out `vocab_file`."
            )
        return named.with_settings(own.settings)
    is_plain = named.rules == tokenization.BERT_RULES
    # A vocab.txt cannot record the model's added tokens and tokenizer rules, so keep the model's
    # own when the two vocabularies are compatible.
    if (is_plain or is_file) and own.extends(named):
        return own
    if may_grow and named.ids_added_to(own):
        return dataclasses.replace(named, rules=own.rules) if is_plain else named
    if own.digest != named.digest:
        log.warning("`vocab_file` is not the vocabulary that came with the model.")
    return named


def _config(settings: ModelSettings, present: list[Source], tokens: int | None) -> BertConfig:
    """`tokens` is the size of the vocabulary, if there is one."""
    named, source = settings.bert_config_file, next(iter(present), None)
    if not named:
        if config := next((x.config for x in present if x.config), None):
            return config
        raise UserError(
            "`init_checkpoint` is empty. "
            * (settings.init_checkpoint == "")
            + "The model's shape is unknown. Give an `init_checkpoint` with a config beside it, or "
            f"`bert_config_file`: a JSON file, or one of {listing(configs.names('.json'))}."
        )
    needed = _rows(source) if source else tokens
    config = model_config.read(named, vocab_size=needed)
    if source and source.config and mean_pooling.is_in(source.arrays):
        # The config of an export counts the layer that pools, which is taken off on reading.
        layers = min(config.num_hidden_layers, source.config.num_hidden_layers)
        config = dataclasses.replace(config, num_hidden_layers=layers)
    if not needed or needed == config.vocab_size:
        return config
    # Override vocab_size in two cases. A preset describes only the architecture, so it takes any
    # size. A JSON file may be too small, for a new model or one whose vocabulary PERT has grown. If
    # the file's size is too large, it stays, as in the original BERT: the number of embedding rows
    # affects the random initialisation.
    is_outgrown = needed > config.vocab_size and (not source or "job" in source.run)
    if named in configs.names(".json") or is_outgrown:
        origin = "checkpoint" if source else "vocabulary"
        log.debug("The model's vocab_size is the %s's, %s.", origin, f"{needed:,}")
        return dataclasses.replace(config, vocab_size=needed)
    if not source:
        log.warning(
            "%s has a vocab_size of %d, but the vocabulary uses only %d rows. Remove vocab_size "
            "from the file for a model without the spare ones.", named, config.vocab_size, needed,
        )  # fmt: skip
    return config


def _first_layers(
    count: int | None, config: BertConfig, source: Source | None, is_resumed: bool
) -> BertConfig:
    """Returns a config of the first `count` layers, and deletes the rest from `source` in place."""
    if count is None or count == config.num_hidden_layers:
        return config
    if is_resumed:  # The check of the run's identity then refuses the changed shape.
        return dataclasses.replace(config, num_hidden_layers=count)
    if count > config.num_hidden_layers:
        raise UserError(
            f"`num_hidden_layers` is {count}, but the model has only {config.num_hidden_layers}."
        )
    log.debug("Taking the first %d of %d layers.", count, config.num_hidden_layers)
    dropped = tuple(f"bert/encoder/layer_{i}/" for i in range(count, config.num_hidden_layers))
    arrays = source.arrays if source else {}
    for name in [name for name in arrays if name.startswith(dropped)]:
        del arrays[name]
    return dataclasses.replace(config, num_hidden_layers=count)


def _rows(source: Source) -> int:
    return len(source.arrays.get(growth.WORDS, ()))


def check_vocab_size(size: int, config: BertConfig, subject: str) -> None:
    if size > config.vocab_size:
        raise UserError(
            f"{subject} {size} tokens, but the model's vocab_size is {config.vocab_size}. "
            "Check `vocab_file` and `bert_config_file`. A model grows only in a new training run, "
            "and only for a vocabulary that extends the vocab.txt beside its weights."
        )


def usable_length(length: int | None, default: int, config: BertConfig) -> int:
    """Returns `length` if the model allows it. For None, returns `default` capped to the model."""
    if length is None:
        return min(default, config.max_position_embeddings)
    if length > config.max_position_embeddings:
        raise UserError(
            f"`max_seq_length` is {length}, but the model's max_position_embeddings is only "
            f"{config.max_position_embeddings}."
        )
    return length
