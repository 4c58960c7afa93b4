"""Rebuilds `tokenization.py` as a `tokenizers` pipeline, for saving as `tokenizer.json`.

That library's own BERT stages differ from the original BERT: they drop private-use characters,
follow an older Unicode version, lower-case a final Greek sigma wrongly, and turn a word of over 100
characters into [UNK].
"""

import itertools
import json
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors

import tokenization
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary

_DROPPED = "(?![\t\n\r])[\\p{Cc}\\p{Cf}\ufffd]"
_FINAL_SIGMA = r"Σ(?<=\p{Cased}\p{Case_Ignorable}{0,30}Σ)(?!\p{Case_Ignorable}*\p{Cased})"
_PUNCTUATION = r"\p{P}$+<=>^`|~"


def build(vocabulary: WordPieceVocabulary) -> tokenizers.Tokenizer:
    rules, ids = vocabulary.rules, vocabulary.tokenizer.vocab
    pieces = models.WordPiece(
        ids,
        unk_token=tokenization.UNKNOWN,
        max_input_chars_per_word=tokenization.MAX_WORD_CHARACTERS,
    )
    pipeline = tokenizers.Tokenizer(pieces)
    pipeline.normalizer = _normalizer(
        vocabulary.do_lower_case, rules.strip_accents, rules.tokenize_chinese_chars
    )
    alone = _PUNCTUATION + tokenization.HAN * rules.tokenize_chinese_chars
    pipeline.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Split(Regex(f"[{alone}]"), "isolated")]
    )
    pipeline.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [(x, ids[x]) for x in ("[CLS]", "[SEP]")]
    )
    pipeline.decoder = decoders.WordPiece()
    pipeline.add_tokens(
        [
            tokenizers.AddedToken(
                x, normalized=x not in rules.special_tokens, single_word=x in rules.whole_words
            )
            for x in sorted(rules.kept, key=vocabulary.id_of)
        ]
    )
    return pipeline


def _normalizer(do_lower_case: bool, strip_accents: bool | None, splits_han: bool) -> Any:
    stages: list[Any] = [
        normalizers.Replace(Regex(_DROPPED), ""),
        normalizers.Replace(Regex(r"\s"), " "),
    ]
    if do_lower_case:
        stages.append(normalizers.Replace(Regex(_FINAL_SIGMA), "ς"))
    stages.append(normalizers.BertNormalizer(False, splits_han, False, do_lower_case))
    if do_lower_case if strip_accents is None else strip_accents:
        stages += [normalizers.NFD(), normalizers.Replace(Regex(r"\p{Mn}"), "")]
    return normalizers.Sequence(stages)


def with_standard_stages(saved: dict[str, Any]) -> dict[str, Any]:
    """If `build` made this `tokenizer.json`, swaps its custom stages for the standard BERT ones.

    One reader can then handle both kinds of file. Any other pipeline is returned unchanged.
    """
    for lowers, strips, splits in itertools.product((True, False), repeat=3):
        if saved.get("normalizer") == json.loads(
            _normalizer(lowers, strips, splits).__getstate__()
        ):
            usual = normalizers.BertNormalizer(
                True, splits, None if strips == lowers else strips, lowers
            )
            stages: dict[str, Any] = {
                "normalizer": usual,
                "pre_tokenizer": pre_tokenizers.BertPreTokenizer(),
            }
            return saved | {name: json.loads(x.__getstate__()) for name, x in stages.items()}
    return saved
