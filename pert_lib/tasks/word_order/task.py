"""The task of `run_wor.py`. Its head is in `tagging/`."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pert_lib.messages import UserError, log
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.split import Split
from pert_lib.tasks.tagging import windows
from pert_lib.tasks.tagging.sentence import Sentence, format_columns
from pert_lib.tasks.task import Blocks, Effort, Output, Record, Task
from pert_lib.tasks.word_order import score
from pert_lib.tasks.word_order.decode import Tags, with_confidence
from pert_lib.tasks.word_order.errors import Errors
from pert_lib.tasks.word_order.read import Reader
from pert_lib.tasks.word_order.tags import LABELS, mended, spans_in


class OrderRecord(Record, frozen=True):
    min_confidence: float = 0
    # How the training file was divided, so that a later evaluation finds the same dev set.
    eval_fraction: float = 0
    divides_text: bool = False


class WordOrder(Task):
    job = "word_order"
    head = "tagging"
    record: OrderRecord
    fixed_labels = LABELS
    effort = Effort(3000, 2.5, epochs=1)  # Fresh errors take the place of further epochs.
    blind_rule = "changes nothing"

    def __init__(
        self,
        errors: Errors | None = None,
        train_file: str | None = None,
        *,
        min_confidence: float | None = None,
    ) -> None:
        self._reader = Reader(errors or Errors(), train_file)
        self.record = OrderRecord.of({"min_confidence": min_confidence})

    def choose_defaults(self) -> None:
        share = self._reader.errors.eval_fraction
        self._divide_as(0.05 if share is None else share)
        self._reader.makes_enough = True

    def _divide_as(self, share: float) -> None:
        reader = self._reader
        share *= reader.shares_file
        reader.errors = dataclasses.replace(reader.errors, eval_fraction=share)
        reader.divides_text = True
        self.record = self.record.model_copy(update={"eval_fraction": share, "divides_text": True})

    def continue_from(self, head: str, run: Mapping[str, Any]) -> None:
        super().continue_from(head, run)
        if self.record.divides_text:
            share = self.record.eval_fraction
            if self._reader.shares_file and self._reader.errors.eval_fraction not in (None, share):
                raise UserError(
                    f"This model was trained with `eval_fraction={share}`, so another share would "
                    "hold sentences that it has seen. Leave it out, or give `eval_file`."
                )
            self._divide_as(share)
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

    def blind(self, features: Features) -> list[Tags]:
        return [Tags({}, len(sentence.words), 0) for sentence in features.examples]

    def score(
        self, examples: Sequence[Sentence], predictions: Sequence[Tags], setup: Setup
    ) -> dict[str, float]:
        return score.scores(examples, predictions)

    def reports(
        self, examples: Sequence[Sentence], predictions: Sequence[Tags], setup: Setup
    ) -> Mapping[str, str]:
        pairs = zip(examples, predictions, strict=True)
        changed = ((x, tags) for x, tags in pairs if spans_in(tags) and len(x.words) < 20)
        for sentence, tags in itertools.islice(changed, 3):
            log.info("     Given: %s\nChanged to: %s", sentence.text, mended(sentence, tags))
        return {"eval_confidence.tsv": score.by_confidence(examples, predictions)}

    def write(self, blocks: Blocks, setup: Setup, output: Output) -> None:
        for sentences, tags in blocks:
            output("corrected.txt")("".join(f"{text}\n" for text in map(mended, sentences, tags)))
            output("test_predictions.txt")(format_columns(sentences, tags))
