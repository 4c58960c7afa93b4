"""From a corpus to a `vocab.txt`. Nothing here needs TensorFlow."""

from collections.abc import Sequence

from pert_lib import fields, files
from pert_lib.checkpoints import model_files
from pert_lib.data.corpus import loader
from pert_lib.messages import UserError, listing, log
from pert_lib.settings.vocabulary import VocabularySettings
from pert_lib.terminal import Progress
from pert_lib.text import word_pieces
from pert_lib.text.word_piece_vocabulary import (
    WordPieceVocabulary,
    has_accents,
    require_word_pieces,
)
from tokenization import UNKNOWN, Rules

_USUAL_SIZE = 30522  # BERT's.


def create(settings: VocabularySettings) -> WordPieceVocabulary:
    inputs = files.expand(settings.input_file, "input_file")
    files.refuse_overwriting([settings.output_file], inputs)
    model_files.refuse_overwriting([settings.output_file], settings.extend)
    model_files.refuse_changing_a_model(settings.output_file)
    files.refuse_replacing(
        settings.output_file, lambda head: UNKNOWN.encode() in head, "a vocabulary"
    )
    rules_file = model_files.rules_path(settings.output_file)
    files.refuse_replacing(rules_file, lambda head: b'"tokenizer"' in head, "a vocabulary's rules")
    base = _starting_point(settings)
    size = settings.vocab_size or (len(base.tokens) if settings.extend else _USUAL_SIZE)
    kept = list(dict.fromkeys(fields.comma_list(settings.keep_tokens)))
    if odd := [token for token in kept if token.startswith("##") or len(token.split()) > 1]:
        raise UserError(f"`keep_tokens`: {odd[0]!r} is a piece of a word or has white space.")
    required = [token for token in kept if token not in base.tokenizer.vocab]
    slots = [index for index in base.unused_ids if base.tokens[index].strip() not in kept]
    room = _room(settings, size, len(base.tokens), len(slots), len(required))

    with files.using_encoding(settings.encoding), files.writer(settings.output_file) as write:
        counts = _count_words(settings, inputs, base)
        if settings.extend:
            found = word_pieces.worth_adding(counts, base, room, required)
        else:
            found = word_pieces.learn(counts, room, required)
            # With no accents in the text, BERT's default of stripping them loses nothing.
            if not any(map(has_accents, counts)):
                base = base.with_settings({"tokenizer": {}})
        vocabulary = base.with_tokens([*required, *found], slots).with_kept_tokens(kept)
        write(vocabulary.text)
        # A vocab.txt holds only tokens, so the tokenizer's rules go in a file beside it.
        files.write_json(rules_file, vocabulary.settings | {"vocabulary": vocabulary.stamp})

    if len(found) < room:
        log.warning(
            "The text has only %s tokens worth adding, though there is room for %s.",
            f"{len(found):,}", f"{room:,}",
        )  # fmt: skip
    log.info("Wrote %s tokens to %s.", f"{len(vocabulary.tokens):,}", settings.output_file)
    if settings.extend:
        added = len(required) + len(found)
        log.info(
            "%s are new, %s of them in [unused] slots: %s.",
            f"{added:,}", f"{min(added, len(slots)):,}", listing([*required, *found]) or "none",
        )  # fmt: skip
        _log_fit("Without them", counts, base)
    unknown, pieces = _log_fit("With them", counts, vocabulary)
    if unknown > pieces / 100:
        log.warning("Rare characters were left out. A larger `vocab_size` has room for more.")
    return vocabulary


def _starting_point(settings: VocabularySettings) -> WordPieceVocabulary:
    if not settings.extend:
        is_lowered = settings.do_lower_case is not False
        return WordPieceVocabulary(
            word_pieces.CONTROL_TOKENS, is_lowered, Rules(strip_accents=False)
        )
    base = model_files.load_vocabulary(settings.extend, settings.do_lower_case, "extend")
    return require_word_pieces(base, "`extend`", "Pre-train it with the vocabulary that it has.")


def _room(settings: VocabularySettings, size: int, existing: int, slots: int, required: int) -> int:
    """How many tokens the text may add."""
    if size < existing:
        raise UserError(
            f"`vocab_size` is {size}, but {settings.extend} already has {existing} tokens. It is "
            "the size of the result: raise it, or leave it out to fill only the [unused] slots."
        )
    room = size - existing + slots - required
    if room < 1:
        raise UserError(
            f"A vocabulary of {size} tokens has no [unused] slot or other room left for the "
            f"text's words. Raise `vocab_size` above {size - room}."
        )
    return room


def _count_words(
    settings: VocabularySettings, inputs: Sequence[str], base: WordPieceVocabulary
) -> word_pieces.Counts:
    size = sum(found.length for found in map(files.stat, inputs) if found)  # A pipe has none.
    with Progress("Reading", size or None, "bytes") as bar:
        documents = loader.read_documents(
            inputs, settings.input_format, settings.text_column, bar.update
        )
        counts = word_pieces.count_words((" ".join(x.lines) for x in documents), base)
    if not counts:
        raise UserError(f"`input_file` holds no text: {listing(inputs)}.")
    log.info("Read %s words, %s distinct.", f"{counts.total():,}", f"{len(counts):,}")
    return counts


def _log_fit(
    when: str, counts: word_pieces.Counts, vocabulary: WordPieceVocabulary
) -> tuple[int, int]:
    unknown, pieces = word_pieces.unknown_and_total(counts, vocabulary)
    log.info(
        "%s, the text takes %.3f pieces a word, and %.2f%% of them are [UNK].",
        when, pieces / counts.total(), 100 * unknown / pieces,
    )  # fmt: skip
    return unknown, pieces
