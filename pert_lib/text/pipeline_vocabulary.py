"""Any tokenizer but WordPiece: the model's own `tokenizer.json`, run by the `tokenizers` library.

That file describes a pipeline of stages. RoBERTa's has byte-level BPE, and XLM-R's has Unigram.
"""

import dataclasses
import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tokenizers

from pert_lib import files
from pert_lib.messages import UserError
from pert_lib.text import token_spans
from pert_lib.text.pipeline_tokenizer import PipelineTokenizer
from pert_lib.text.special_tokens import SpecialTokens
from pert_lib.text.vocabulary import MASK, Vocabulary
from tokenization import Encoding

# A tokenizer.json does not say which token has which of these roles. Where no other file does, a
# token is known by its usual spellings.
USUAL_SPELLINGS = {
    "unk_token": ("<unk>", "[UNK]"),
    "pad_token": ("<pad>", "[PAD]"),
    "mask_token": ("<mask>", "[MASK]"),
}


def build_pipeline(stages: Mapping[str, Any], origin: str) -> tokenizers.Tokenizer:
    """Builds the pipeline that a `tokenizer.json` describes, without padding or truncation."""
    try:
        pipeline = tokenizers.Tokenizer.from_str(json.dumps(stages))
    except Exception as error:  # The library's errors have no narrower class.
        raise UserError(f"{origin} is not a tokenizer that can be run: {error}.") from None
    pipeline.no_padding()
    pipeline.no_truncation()
    return pipeline


class PipelineVocabulary(Vocabulary):
    FILE = "tokenizer.json"

    def __init__(
        self, pipeline: tokenizers.Tokenizer, origin: str, roles: Mapping[str, Any]
    ) -> None:
        """`roles` may name the tokens for the keys of `USUAL_SPELLINGS`. `origin` is for errors."""
        self.pipeline, self._origin = pipeline, origin
        size = max(pipeline.get_vocab().values(), default=-1) + 1
        self.tokens = tuple(pipeline.id_to_token(token_id) or "" for token_id in range(size))
        normalizer = pipeline.normalizer
        self.do_lower_case = normalizer is not None and "A" not in normalizer.normalize_str("A")
        self.roles: dict[str, str] = {}
        for role, usual in USUAL_SPELLINGS.items():
            spellings = [roles[role]] if roles.get(role) else usual
            if found := [x for x in spellings if pipeline.token_to_id(x) is not None]:
                self.roles[role] = found[0]

    @classmethod
    def read(cls, path: str) -> Self:
        return cls(build_pipeline(files.read_json_object(path), path), path, {})

    @functools.cached_property
    def tokenizer(self) -> PipelineTokenizer:
        return PipelineTokenizer(self.pipeline)

    @functools.cached_property
    def special(self) -> SpecialTokens:
        # A vocabulary may list <unk> twice, and its model then gives the first.
        ids = {role: self.tokens.index(token) for role, token in self.roles.items()}
        if absent := [role for role in ("unk_token", "pad_token") if role not in ids]:
            raise UserError(
                f"{self._origin} has no {USUAL_SPELLINGS[absent[0]][0]}. Name the token that "
                f"stands for it as {absent[0]}, in a tokenizer_config.json beside it."
            )
        # There are several kinds of post-processor, so learn the frame from what this one does.
        text = self.tokenizer.encode_batch(["a"]).ids
        single, pair = self.pipeline.encode("a"), self.pipeline.encode("a", "a")
        special = SpecialTokens(
            cls=single.ids[0],
            sep=single.ids[-1],
            unknown=ids["unk_token"],
            padding=ids["pad_token"],
            mask=ids.get("mask_token"),
            separators=len(pair) - len(single) - len(text),
            marks_segments=any(pair.type_ids),
        )
        is_b = np.arange(len(pair)) >= special.start_of_b(len(text))
        if not (
            special.separators in ((1,) if special.marks_segments else (1, 2))
            and single.ids == special.framed(text).tolist()
            and pair.ids == special.framed(text, text).tolist()
            and pair.type_ids == (is_b * special.marks_segments).tolist()
        ):
            raise UserError(
                f"{self._origin} frames a pair of texts as {' '.join(pair.tokens)}, with the "
                f"segments {pair.type_ids}. PERT can only frame texts as BERT or RoBERTa does."
            )
        return special

    def encode_spans(self, texts: Sequence[str]) -> Encoding:
        return token_spans.tightened(texts, self.tokenizer.encode_batch(texts, offsets=True))

    def encode_sentences(self, sentences: Sequence[str], offsets: bool) -> Encoding:
        # Give a sentence's first word its space too. Without one it would be spelt differently from
        # all other words, which would give it away wherever a permutation moved it.
        space = self.tokenizer.leading_space
        spaced = [sentence and space + sentence for sentence in sentences]
        encoding = token_spans.with_berts_words(spaced, self.encode_spans(spaced))
        starts, ends = np.maximum([encoding.starts - len(space), encoding.ends - len(space)], 0)
        return dataclasses.replace(encoding, starts=starts, ends=ends)

    def encode_words(
        self, words: Sequence[str], preceding: Iterable[str], offsets: bool = False
    ) -> Encoding:
        return self.tokenizer.encode_words(words, preceding)

    def encode_masked(self, texts: Sequence[str]) -> list[np.ndarray]:
        respelt = [text.replace(MASK, self.roles["mask_token"]) for text in texts]
        return self.tokenizer.encode_batch(respelt).rows()

    def text_of(self, token_id: int) -> str:
        return self.pipeline.decode([token_id], skip_special_tokens=False).strip()

    @property
    def text(self) -> str:
        return self.pipeline.to_str()

    @property
    def settings(self) -> dict[str, Any]:
        return {"do_lower_case": self.do_lower_case, "tokenizer": dict(self.roles)}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        roles = settings.get("tokenizer", self.roles)
        return self if roles == self.roles else type(self)(self.pipeline, self._origin, roles)

    def with_casing(self, do_lower_case: bool | None) -> Self:
        if do_lower_case not in (None, self.do_lower_case):
            raise UserError(
                f"`do_lower_case` is {do_lower_case}, but only a WordPiece tokenizer's casing can "
                f"be changed. Pass `do_lower_case={str(self.do_lower_case).lower()}`, which is "
                "this one's, or leave it out."
            )
        return self

    @property
    def kept_tokens(self) -> Sequence[str]:
        return ()  # The pipeline has its added tokens.

    def with_kept_tokens(self, tokens: Sequence[str]) -> Self:
        added = {token.content for token in self.pipeline.get_added_tokens_decoder().values()}
        if others := [token for token in tokens if token not in added]:
            raise UserError(
                f"`keep_tokens` needs a WordPiece vocabulary. This model's {self.FILE} keeps only "
                f"its own added tokens whole, and {others[0]} is not one of them."
            )
        return self
