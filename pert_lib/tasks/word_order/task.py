"""The task of `run_wor.py`. Its head is in `tagging/`."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pert_lib.messages import UserError, log
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.split import Split
from pert_lib.tasks.tagging import windows
from pert_lib.tasks.tagging.sentence import Sentence, format_columns
from pert_lib.tasks.task import Blocks, Output, Record, Task
from pert_lib.tasks.word_order import score
from pert_lib.tasks.word_order.decode import Tags, with_confidence
from pert_lib.tasks.word_order.errors import Errors
from pert_lib.tasks.word_order.read import Reader
from pert_lib.tasks.word_order.tags import LABELS, mended, spans_in


class OrderRecord(Record, frozen=True):
    min_confidence: float = 0


class WordOrder(Task):
    job = "word_order"
    head = "tagging"
    record: OrderRecord
    fixed_labels = LABELS

    def __init__(
        self,
        errors: Errors | None = None,
        train_file: str | None = None,
        *,
        min_confidence: float | None = None,
    ) -> None:
        self._reader = Reader(errors or Errors(), train_file)
        self.record = OrderRecord.of({"min_confidence": min_confidence})

    def continue_from(self, head: str, run: Mapping[str, Any]) -> None:
        super().continue_from(head, run)
        used, remembered = self.record.min_confidence, OrderRecord.of(run).min_confidence
        if remembered and used != remembered:  # A preset may have set it, unseen.
            log.info("Using `min_confidence=%g`, and not the model's own %g.", used, remembered)

    def read(self, split: Split) -> Iterable[Sentence]:
        return self._reader.read(split)

    def encode(
        self, examples: Sequence[Sentence], setup: Setup, training: bool = False
    ) -> Features:
        if not self.can_keep(setup.labels, LABELS):
            raise UserError(
                "This model tags something else than word order. Train one with run_wor.py."
            )
        ids, splits = windows.word_tokens(examples, setup.vocabulary)
        label_ids = ([setup.labels.index(tag) for tag in x.tags or ()] for x in examples)
        return windows.encode(examples, label_ids, ids, splits, setup)

    def decode(self, features: Features, logits: Sequence[np.ndarray]) -> list[Tags]:
        by_word = windows.word_logits(features.examples, features, logits)
        labels, least = features.setup.labels, self.record.min_confidence
        return [Tags(with_confidence(scores, labels), len(scores), least) for scores in by_word]

    def score(
        self, examples: Sequence[Sentence], predictions: Sequence[Tags], setup: Setup
    ) -> dict[str, float]:
        pairs = zip(examples, predictions, strict=True)
        short = ((x, tags) for x, tags in pairs if spans_in(x.tags or ()) and len(x.words) < 20)
        for sentence, tags in itertools.islice(short, 3):
            log.info("   Given: %s\nRepaired: %s", sentence.text, mended(sentence, tags))
        return score.scores(examples, predictions)

    def reports(
        self, examples: Sequence[Sentence], predictions: Sequence[Tags], setup: Setup
    ) -> Mapping[str, str]:
        return {"eval_confidence.tsv": score.by_confidence(examples, predictions)}

    def write(self, blocks: Blocks, setup: Setup, output: Output) -> None:
        for sentences, tags in blocks:
            output("corrected.txt")("".join(f"{text}\n" for text in map(mended, sentences, tags)))
            output("test_predictions.txt")(format_columns(sentences, tags))
