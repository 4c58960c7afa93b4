"""Reads and writes transformers' tokenizer files. Each setting is either followed or refused."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import tokenizers

import tokenization
from pert_config import BertConfig
from pert_lib import files
from pert_lib.checkpoints import families, pipeline_files, tokenizer_pipeline
from pert_lib.checkpoints.model_config import require_neutral
from pert_lib.checkpoints.pipeline_files import GENERAL_CLASSES
from pert_lib.messages import UserError
from pert_lib.text.pipeline_vocabulary import PipelineVocabulary
from pert_lib.text.vocabulary import Vocabulary
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary

Locate = Callable[[str], str | None]  # From a file's name to its path, if the model has it.
_Json = dict[str, Any]
_CONFIG, _PIPELINE = "tokenizer_config.json", "tokenizer.json"
_ADDED, _SPECIAL = "added_tokens.json", "special_tokens_map.json"
NAMES = ("vocab.txt", _CONFIG, _PIPELINE, _ADDED, _SPECIAL)
# As in the original BERT, a literal "[SEP]" in the text is not turned into the control token.
_CONTROL = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "cls", "sep", "pad", "mask")}
_BERT_CLASSES = tuple(
    name
    for family in families.FAMILIES.values()
    if family not in families.ROBERTAS
    for name in family.tokenizer_classes
)
_NEUTRAL_CONFIG = {
    "tokenizer_class": _BERT_CLASSES + GENERAL_CLASSES,
    "do_basic_tokenize": (True,),
    "never_split": ([],),
    "truncation_side": ("right",),
    "auto_map": ({},),
    **{key: (token,) for key, token in _CONTROL.items()},
}
_NEUTRAL_PIPELINE = {
    "model.unk_token": ("[UNK]",),
    "model.continuing_subword_prefix": ("##",),
    "model.max_input_chars_per_word": (100, tokenization.MAX_WORD_CHARACTERS),
    "normalizer.type": ("BertNormalizer",),
    "normalizer.clean_text": (True,),
    "pre_tokenizer.type": ("BertPreTokenizer",),
    "post_processor.type": ("TemplateProcessing", "BertProcessing"),
}
_IN_PIPELINE = {
    "do_lower_case": "normalizer.lowercase",
    "strip_accents": "normalizer.strip_accents",
    "tokenize_chinese_chars": "normalizer.handle_chinese_chars",
}


def read(locate: Locate) -> Vocabulary | None:
    """Returns the vocabulary and tokenizer settings saved with a model, or None if it has none."""
    listed, pipeline_path = locate("vocab.txt"), locate(_PIPELINE)
    origin = listed or pipeline_path
    return _read(listed, pipeline_path, locate, origin) if origin else None


def read_json(path: str, locate: Locate) -> Vocabulary:
    """Reads a `tokenizer.json` of any name, with the settings that `locate` finds beside it."""
    if "model" not in files.read_json_object(path):
        raise UserError(f"{path} is no tokenizer.json. Give that file, or a vocab.txt.")
    return _read(None, path, locate, path)


def _read(listed: str | None, pipeline_path: str | None, locate: Locate, origin: str) -> Vocabulary:
    stages, added = read_optional(pipeline_path), read_optional(locate(_ADDED))
    try:
        if pipeline_path and not pipeline_files.is_word_piece(stages):
            config = _read_config(locate, _check_for_pipeline)
            model = read_optional(locate("config.json"))
            return pipeline_files.vocabulary_of(stages, config, added, model, pipeline_path)
        config = _read_config(locate, functools.partial(_check_for_word_pieces, locate))
        pipeline = _flattened(stages, pipeline_path) if pipeline_path else {}
        return _word_pieces(listed, config, pipeline, added, origin)
    except (AttributeError, LookupError, TypeError) as error:
        raise UserError(
            f"The tokenizer's files beside {origin} are not as transformers saves them ({error!r})."
        ) from None


def _word_pieces(
    listed: str | None, config: _Json, pipeline: _Json, added: _Json, origin: str
) -> WordPieceVocabulary:
    settings = _normalisation(config, pipeline, origin)
    # transformers lower-cases by default. If there is no tokenizer config and tokenizer.json
    # does not say either, the casing is inferred from the tokens.
    casing = settings.pop("do_lower_case", True if config else None)
    if listed:
        base = WordPieceVocabulary.read(listed, casing)
        # transformers would use the ids in tokenizer.json, so vocab.txt must agree with them.
        ids = pipeline.get("model.vocab", {})
        base = dataclasses.replace(base, tokens=_extended(base.tokens, ids, origin))
    else:  # transformers 5 saves tokenizer.json, but no vocab.txt.
        base = WordPieceVocabulary(
            _extended((), pipeline["model.vocab"], origin), casing is not False
        )
    kept = _kept_tokens(config, pipeline, added, origin)
    tokens = _extended(base.tokens, {x: kept[x]["id"] for x in kept if "id" in kept[x]}, origin)
    # An added token without an id gets the next free one, as it does in transformers.
    tokens += tuple(token for token in kept if token not in tokens)
    words = {x for x in kept if kept[x].get("single_word")}
    rules = tokenization.Rules(
        **settings,
        special_tokens=tuple(sorted(x for x in kept if not kept[x]["normalized"])),
        added_tokens=tuple(sorted(x for x in kept.keys() - words if kept[x]["normalized"])),
        whole_words=tuple(sorted(words)),
    )
    return dataclasses.replace(base, tokens=tokens, rules=rules).checked(origin)


def splits_special_tokens(vocabulary: Vocabulary) -> bool:
    """Returns transformers' `split_special_tokens` setting for this vocabulary.

    The setting covers [SEP], [MASK] and the other control tokens together, so it is true only if
    the vocabulary keeps none of them whole. Any tokenizer but WordPiece keeps them all.
    """
    is_word_piece = isinstance(vocabulary, WordPieceVocabulary)
    return is_word_piece and set(vocabulary.kept_tokens).isdisjoint(_CONTROL.values())


def write(
    vocabulary: Vocabulary,
    config: BertConfig,
    length: int,
    folder: str,
    fills_masks: bool,
    truncation_side: str = "right",
) -> None:
    """Writes the tokenizer files for transformers.

    With `fills_masks`, a literal "[MASK]" or "[SEP]" in the text becomes that control token.
    Otherwise WordPiece splits it like other text, unless it keeps a control token whole.
    """
    has_segments = config.has_segments and vocabulary.special.marks_segments
    inputs = {
        "model_max_length": length,
        "truncation_side": truncation_side,
        "model_input_names": ["input_ids", *["token_type_ids"] * has_segments, "attention_mask"],
        "split_special_tokens": splits_special_tokens(vocabulary) and not fills_masks,
    }
    match vocabulary:
        case WordPieceVocabulary():
            settings = _config_for_word_pieces(vocabulary, inputs)
            files.write(files.join(folder, vocabulary.FILE), vocabulary.text)
        case PipelineVocabulary():
            settings = pipeline_files.config_for(vocabulary) | inputs
    files.write_json(files.join(folder, _CONFIG), settings)
    write_pipeline(vocabulary, folder)


def _config_for_word_pieces(vocabulary: WordPieceVocabulary, inputs: _Json) -> _Json:
    rules, ids = vocabulary.rules, vocabulary.tokenizer.vocab
    settings: _Json = {
        "tokenizer_class": GENERAL_CLASSES[0],
        "do_lower_case": vocabulary.do_lower_case,
        "strip_accents": rules.strip_accents,
        "tokenize_chinese_chars": rules.tokenize_chinese_chars,
        **inputs,
        **{role: token for role, token in _CONTROL.items() if token in ids},
    }
    if kept := sorted(rules.kept, key=vocabulary.id_of):
        settings["added_tokens_decoder"] = {
            ids[token]: {
                "content": token,
                "special": False,
                "normalized": token not in rules.special_tokens,
                "single_word": token in rules.whole_words,
            }
            for token in kept
        }
    return settings


def write_pipeline(
    vocabulary: Vocabulary, folder: str, cut_at: int | None = None, truncation_side: str = "right"
) -> None:
    padding = vocabulary.special.padding
    if isinstance(vocabulary, WordPieceVocabulary):
        pipeline = tokenizer_pipeline.build(vocabulary)
        pipeline.enable_padding(pad_id=padding)
    else:
        pipeline = tokenizers.Tokenizer.from_str(vocabulary.text)
        pipeline.enable_padding(pad_id=padding, pad_token=vocabulary.tokens[padding])
    if cut_at:
        pipeline.enable_truncation(cut_at, direction=truncation_side)
    files.write(files.join(folder, _PIPELINE), pipeline.to_str())


def read_optional(path: str | None) -> _Json:
    return files.read_json_object(path) if path else {}


def _content(token: Any) -> Any:
    return token["content"] if isinstance(token, dict) else token


def _read_config(locate: Locate, check: Callable[[_Json, str], None]) -> _Json:
    """Merges the files of the tokenizer's settings. `check` is given each, with its path."""
    config: _Json = {}
    for path in filter(None, map(locate, (_SPECIAL, _CONFIG))):
        values = files.read_json_object(path)
        values |= {key: _content(values[key]) for key in _CONTROL if key in values}
        if values.get("truncation_side") == "left" and _reads_tail(locate):
            del values["truncation_side"]
        check(values, path)
        config |= {key: value for key, value in values.items() if value not in ([], {})}
    return config


def _reads_tail(locate: Locate) -> bool:
    """Whether this is PERT's export of a classifier that itself cuts a long text on the left."""
    return read_optional(locate("config.json")).get("pert_run", {}).get("long_texts") == "tail"


def _check_for_pipeline(values: _Json, path: str) -> None:
    require_neutral(values, pipeline_files.NEUTRAL_CONFIG, path)


def _check_for_word_pieces(locate: Locate, values: _Json, path: str) -> None:
    never_split = [x for x in values.get("never_split") or () if x not in _CONTROL.values()]
    require_neutral(values | {"never_split": never_split}, _NEUTRAL_CONFIG, path)
    lacks_segments = "token_type_ids" not in values.get("model_input_names", ["token_type_ids"])
    if lacks_segments and read_optional(locate("config.json")).get("model_type") != "distilbert":
        require_neutral(values, {"model_input_names": ()}, path)


def _flattened(stages: _Json, path: str) -> _Json:
    """Checks a `tokenizer.json`, and adds each stage's settings under keys like `model.type`."""
    values = tokenizer_pipeline.with_standard_stages(stages)
    for stage in ("model", "normalizer", "pre_tokenizer", "post_processor"):
        settings = values.get(stage, {})
        settings = {"type": "nothing"} if settings is None else settings
        values |= {f"{stage}.{key}": value for key, value in settings.items()}
    require_neutral(values, _NEUTRAL_PIPELINE, path)
    return values


def _normalisation(config: _Json, pipeline: _Json, origin: str) -> _Json:
    stated = {name: config[name] for name in _IN_PIPELINE if name in config}
    built = {name: pipeline[key] for name, key in _IN_PIPELINE.items() if key in pipeline}
    is_general = config.get("tokenizer_class") in GENERAL_CLASSES
    settings = stated | built if is_general else built | stated
    for name, value in settings.items():
        if not isinstance(value, bool | None):
            raise UserError(f"The {_CONFIG} beside {origin}: {name} must be true or false.")
    return {name: value for name, value in settings.items() if value is not None}


def _kept_tokens(config: _Json, pipeline: _Json, added: _Json, origin: str) -> dict[str, _Json]:
    """Returns the added tokens, each with whether it is `normalized`, and its `id` if known.

    transformers has stored these in several places. Entries in newer layouts override older ones.
    """
    named = [config.get("bos_token"), config.get("eos_token")]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        group = config.get(key) or ()
        named += group.values() if isinstance(group, dict) else group
    special = [_content(token) for token in named if token]
    entries = [
        *({"content": token, "special": True} for token in special),
        *({"content": x, "id": index, "special": x in special} for x, index in added.items()),
        *pipeline.get("added_tokens", ()),
        *({**x, "id": int(index)} for index, x in config.get("added_tokens_decoder", {}).items()),
    ]
    kept = {}
    for entry in entries:
        if (token := entry["content"]) in _CONTROL.values():
            continue
        place = f"The added token {token!r} beside {origin}"
        if entry.get("special"):
            require_neutral(config, {"split_special_tokens": (False,)}, place)
        entry = {"normalized": not entry.get("special"), **entry}
        if not entry["normalized"]:
            require_neutral(entry, {"single_word": (False,)}, place)
        if token.splitlines() != [token.strip()] or token.startswith("##"):
            raise UserError(
                f"{place} is a piece of a word or has white space. PERT cannot keep it."
            )
        kept[token] = entry
    return kept


def _extended(tokens: tuple[str, ...], ids: Mapping[str, int], origin: str) -> tuple[str, ...]:
    """Returns `tokens` extended with those in `ids`, and refuses any id that does not fit."""
    extended = list(tokens)
    for token in sorted(ids, key=ids.__getitem__):
        if ids[token] > len(extended) and not tokens:
            # If several tokens are equal once white space is stripped, tokenizer.json has only the
            # last. Fill the gaps that this leaves in the ids with placeholders.
            extended += [f"[absent{index}]" for index in range(len(extended), ids[token])]
        if ids[token] == len(extended):
            extended.append(token)
        elif ids[token] > len(extended) or extended[ids[token]].strip() != token.strip():
            raise UserError(
                f"The token {token!r} has the id {ids[token]}, which does not fit the "
                f"{len(extended)} tokens of {origin}. Do the tokenizer's files belong together?"
            )
    return tuple(extended)
