"""Makes the records of one chunk of documents. This is the work of a worker process."""

import collections
import dataclasses
import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import permutation
from pert_lib import objective_kinds, user_code
from pert_lib.data.corpus.loader import Document
from pert_lib.data.examples import masking, sequences, serialization
from pert_lib.data.examples.permuter import Permuter
from pert_lib.data.examples.segmentation import Segmenter
from pert_lib.text.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True)
class RecordRecipe:
    """The settings that determine the content of the records."""

    objective: str
    max_seq_length: int
    max_predictions_per_seq: int
    masked_lm_prob: float
    short_seq_prob: float
    do_whole_word_mask: bool
    permutation_granularity: str
    pack_sequences: bool
    dupe_factor: int
    random_seed: int
    # If true, a record that holds a single sentence is still split into segments A and B.
    splits_sentences: bool = True
    division: Mapping[str, object] | None = None  # See `shards.division`.
    ngram_shares: tuple[float, ...] = permutation.NGRAM_SHARES
    stay_put_prob: float = permutation.STAY_PUT_PROB
    permutation_rule: str | None = None

    @property
    def kind(self) -> objective_kinds.ObjectiveKind:
        return objective_kinds.OBJECTIVES[self.objective]

    @property
    def permuter(self) -> Permuter:
        options = permutation.Options(
            self.masked_lm_prob, self.permutation_granularity, self.ngram_shares, self.stay_put_prob
        )
        return Permuter(options, self.permutation_rule)

    def saved(self) -> dict[str, Any]:
        """Returns the recipe as it is stored in a shard's sidecar file.

        A run also finds its records again by a digest of this dict. The settings that depart from
        the paper's permutation are therefore omitted at their defaults, so that records which do
        not use them have the same digest in every release.
        """
        values = dataclasses.asdict(self)
        for name in ("ngram_shares", "stay_put_prob", "permutation_rule"):
            if values[name] == getattr(RecordRecipe, name):
                del values[name]
        # Identify the rule by its content, so that moving its file changes nothing.
        if self.permutation_rule:
            values["permutation_rule"] = user_code.digest(self.permutation_rule)
        return values


@dataclasses.dataclass(frozen=True)
class Chunk:
    """The documents that a worker processes in one go.

    The random seed derives from `index`, so the records do not depend on the number of workers.
    """

    index: int
    held_out: bool
    documents: Sequence[Document]
    distractors: Sequence[Document] = ()  # Other documents, for NSP's random sentences.


@dataclasses.dataclass(frozen=True)
class ChunkRecords:
    held_out: bool
    records: np.ndarray  # [records, bytes]
    counts: collections.Counter[str]


@dataclasses.dataclass
class ExampleMaker:
    recipe: RecordRecipe
    vocabulary: Vocabulary
    segmenter: Segmenter

    def __call__(self, chunk: Chunk) -> ChunkRecords:
        recipe = self.recipe
        text = self._tokenize(chunk.documents, chunk.distractors)
        splits = text.document_splits[: len(text.document_splits) - text.num_distractors]
        ids = text.ids[: splits[-1]]
        sentences = np.diff(np.searchsorted(np.flatnonzero(text.sentence_starts), splits))
        counts = collections.Counter(
            tokens=len(ids),
            unknown=int((ids == self.vocabulary.special.unknown).sum()),
            documents=len(sentences),
            one_sentence_documents=int((sentences == 1).sum()),
        )
        if not len(ids):
            return ChunkRecords(chunk.held_out, np.zeros((0, 0), np.uint8), counts)
        rng = random.Random(f"{recipe.random_seed} {chunk.index}")
        copies = [self._make_copy(text, rng, counts) for _ in range(recipe.dupe_factor)]
        return ChunkRecords(chunk.held_out, np.concatenate(copies), counts)

    def _tokenize(self, own: Sequence[Document], distractors: Sequence[Document]) -> sequences.Text:
        documents = [*own, *distractors]
        by_document = [document.sentences() for document in documents]
        sentences = [sentence for group in by_document for sentence in group]
        whole_words = self.recipe.do_whole_word_mask
        needs_offsets = whole_words and any(map(self.segmenter.applies_to, sentences))
        encoding = self.vocabulary.encode_sentences(sentences, offsets=needs_offsets)
        if needs_offsets:
            word_starts = self.segmenter.word_starts(sentences, encoding)
        elif whole_words:
            word_starts = encoding.word_starts
        else:
            word_starts = np.ones(len(encoding.ids), bool)
        sentence_starts = np.zeros(len(encoding.ids) + 1, bool)
        sentence_starts[encoding.row_splits] = True
        splits = encoding.row_splits[np.cumsum([0, *map(len, by_document)])]
        with_tokens = np.flatnonzero(np.diff(splits))
        return sequences.Text(
            encoding.ids,
            word_starts,
            sentence_starts[:-1],
            np.unique(splits),
            [documents[index].number for index in with_tokens],
            int((with_tokens >= len(own)).sum()),
        )

    def _make_copy(
        self, text: sequences.Text, rng: random.Random, counts: collections.Counter[str]
    ) -> np.ndarray:
        recipe, length = self.recipe, self.recipe.max_seq_length
        with_nsp, special = recipe.kind.next_sentence, self.vocabulary.special
        # A model with one segment reads a row as one text, as RoBERTa did in its own pre-training.
        is_pair = with_nsp or special.marks_segments
        common = text, length - special.count(is_pair), recipe.short_seq_prob, rng
        if with_nsp:
            spans = sequences.next_sentence_spans(*common)
        else:
            spans = sequences.consecutive_spans(*common, recipe.splits_sentences)
        if not is_pair:
            spans = sequences.as_single_texts(spans)
        rows = sequences.build_rows(text, spans, length, special, recipe.pack_sequences)

        features, selection, kept = self._corrupt(rows, np.array([rng.getrandbits(63), 0]))
        if not special.marks_segments:  # They were needed only to find the separators.
            features["segment_ids"] = np.zeros_like(rows["segment_ids"])
        if with_nsp:
            features["next_sentence_labels"] = spans[:, 4:]
            counts.update(pairs=len(spans), random_pairs=int(spans[:, 4].sum()))

        counts.update(
            positions=rows["input_mask"].size,
            padding=int((rows["input_mask"] == 0).sum()),
            text=int((spans[:, 1] - spans[:, 0] + spans[:, 3] - spans[:, 2]).sum()),
            selected=int(selection.used.sum()),
            kept=int(kept.sum()),
        )
        for size in range(1, len(recipe.ngram_shares) + 1):
            counts[f"{size}-grams"] += int((selection.ngram_words == size).sum())
        limits = dict.fromkeys(("input_ids", "masked_lm_ids"), len(self.vocabulary.tokens))
        for name in ("document_ids", "perlm_positions", "perlm_labels", "masked_lm_positions"):
            limits[name] = length - 1
        return serialization.serialize(features, limits)

    def _corrupt(
        self, rows: permutation.Rows, seed: np.ndarray
    ) -> tuple[dict[str, np.ndarray], permutation.Selection, np.ndarray]:
        recipe = self.recipe
        slots = recipe.max_predictions_per_seq
        if recipe.kind.permutes:
            return recipe.permuter(rows, slots, seed)
        shares = recipe.ngram_shares if recipe.kind.selects_ngrams else None
        mask_id, vocab_size = self.vocabulary.special.mask, len(self.vocabulary.tokens)
        assert mask_id is not None  # `create_records` has checked it.
        return masking.mask(rows, slots, recipe.masked_lm_prob, shares, mask_id, vocab_size, seed)
