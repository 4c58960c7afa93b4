"""Reads real errors, or clean text to make errors in."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pert_lib import files
from pert_lib.data.corpus import loader
from pert_lib.data.examples.segmentation import Segmenter
from pert_lib.messages import UserError, log
from pert_lib.tables import formats, parquet
from pert_lib.tables.lines import Line, numbered, peek
from pert_lib.tasks import plain_texts
from pert_lib.tasks.tagging import tagged_text
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order import chinese_scripts, pairs
from pert_lib.tasks.word_order.errors import ErrorOptions, corrupt, real_errors
from pert_lib.tasks.word_order.habits import Habits
from pert_lib.tasks.word_order.tags import LABELS

REAL_FORMATS = ("pairs", "m2", "tagged")
_PAIR_READERS = {"pairs": pairs.from_table, "m2": pairs.from_m2}
_ENOUGH_SENTENCES, _MOST_COPIES = 100_000, 30


class Clean(NamedTuple):
    text: str
    document: int


Example = Sentence | Clean


def _parse_tag(tag: str) -> str | None:
    return tag.upper() if tag.upper() in LABELS else None


class Reader:
    def __init__(self, errors: ErrorOptions, ltp_model: str | None) -> None:
        self.errors, self._ltp_model = errors, ltp_model
        self.likely_format = "auto"  # The `input_format` that the model was trained on.
        # Whether to enlarge the training data. A small clean text is repeated with fresh errors,
        # and real errors are repeated until they are up to a third of all examples.
        self.makes_enough = False

    def examples(self, path: str) -> tuple[str, list[Example]]:
        """The file's `input_format`, and its sentences."""
        input_format = self.errors.input_format
        if input_format == "auto":
            input_format = self._format_of(path, _head(path))
        if input_format == "tagged":
            return input_format, [*tagged_text.read(path, _parse_tag, "O, B, I or E")]
        if input_format not in _PAIR_READERS:
            return input_format, self._sentences(path, input_format)
        try:
            found = _PAIR_READERS[input_format](path, numbered(path))
            return input_format, [*pairs.as_examples(found, path)]
        except UserError as error:
            if not formats.has_suffix(path, "txt") or self.errors.input_format == "auto":
                raise
            raise UserError(
                f"{error} It was read with `input_format={input_format}`. If it is clean text, "
                "pass `input_format=auto`."
            ) from None

    def _format_of(self, path: str, head: Sequence[Line]) -> str:
        """One of `REAL_FORMATS`, or auto for clean text."""
        if any(pairs.M2_EDIT.match(text) for _, text in head):
            return "m2"
        if tagged_text.has_tags(head, _parse_tag):
            return "tagged"
        is_likely = self.likely_format == "pairs"
        is_pairs = self.errors.text_field == "text" and pairs.holds_pairs(path, head, is_likely)
        return "pairs" if is_pairs else "auto"

    def clean_text(self, path: str) -> list[Example]:
        if self._format_of(path, _head(path)) != "auto":
            raise UserError(f"`clean_file`: {path} holds real errors. Name it as `train_file`.")
        return self._sentences(path, "auto")

    def _sentences(self, path: str, input_format: str) -> list[Example]:
        found = list(loader.read_documents([path], input_format, self.errors.text_field))
        documents = loader.unjoined(found) if input_format == "auto" else found
        return [Clean(text, x.number) for x in documents for text in x.sentences()]

    def with_errors(
        self, examples: Sequence[Example], training: bool, points: bool
    ) -> list[Sentence]:
        found = self._real_and_made(examples, training, points)
        is_mixed = training and self.makes_enough
        return (
            chinese_scripts.mixed(found, random.Random(self.errors.random_seed))
            if is_mixed
            else found
        )

    def _real_and_made(
        self, examples: Sequence[Example], training: bool, points: bool
    ) -> list[Sentence]:
        errors, real = self.errors, [x for x in examples if isinstance(x, Sentence)]
        texts = [x.text for x in examples if isinstance(x, Clean)]
        distinct = real
        if training:
            real = _learnable(real, points)
            share = round(len(texts) / 2 / max(len(real), 1)) if self.makes_enough else 1
            real *= errors.real_copies or min(max(share, 1), _MOST_COPIES)
        if not texts:
            return real
        segmenter = Segmenter.choose(errors.segmenter, self._ltp_model, texts[:2000])
        # Every run is scored on the same errors.
        rng = random.Random(errors.random_seed if training else "evaluation")
        most = _MOST_COPIES // 3 if points else _MOST_COPIES
        enough = min(math.ceil(_ENOUGH_SENTENCES / len(texts)), most)
        # Real errors are few, so more synthetic copies would drown them out.
        usual = enough if self.makes_enough and not real else 1
        copies = (errors.dupe_factor or usual) if training else 1
        learns = errors.error_shapes == "learnt" and real
        habits = Habits(real_errors(distinct, segmenter, errors)) if learns else None
        made = [corrupt(text, segmenter, errors, rng, habits) for text in texts * copies]
        return real + (_learnable(made, points) if training else made)

    def read_unlabelled(self, path: str) -> Iterator[Sentence]:
        head, lines = peek(numbered(path, may_be_json=False), 200)
        input_format = self.errors.input_format
        if input_format == "auto" and self._format_of(path, head) in _PAIR_READERS:
            input_format = self._format_of(path, head)
        if input_format in _PAIR_READERS and (
            sources := pairs.sources(path, head, lines, input_format)
        ):
            return sources
        is_plain = input_format in ("sentences", "paragraphs", "lines")
        is_table = input_format in ("csv", "tsv") or plain_texts.is_table(path, head)
        if not parquet.is_parquet(path) and (is_plain or not is_table):
            return map(Sentence.from_text, plain_texts.from_lines(path, lines))
        field = self.errors.text_field
        rows = plain_texts.from_table(path, lines, field, "`input_format=sentences`")
        return itertools.starmap(pairs.read_unlabelled, rows)


def _learnable(sentences: list[Sentence], points: bool) -> list[Sentence]:
    found = [x for x in sentences if x.tags is not None or pairs.order_of(x) is not None]
    tagged = [sentence for sentence in found if sentence.tags is not None]
    if not points and len(tagged) < len(found):
        log.info("Only a `head` that points can learn %d more sentences.", len(found) - len(tagged))
    return found if points else tagged


def _head(path: str) -> list[Line]:
    """Returns a file's first lines, or [] for a pipe, which can be read only once."""
    return [] if files.is_stream(path) else list(itertools.islice(numbered(path), 200))
