"""The task of `run_ner.py`. Its head is in `tagging/`."""

import dataclasses
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from pert_lib.messages import log
from pert_lib.tasks.entities import decode, read, score, spans, tags, write
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.split import Split
from pert_lib.tasks.tagging import windows
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.task import Blocks, Output, Task, TaskState, rarest


class EntityState(TaskState, frozen=True):
    # Whether each word piece is tagged, because some training spans begin or end inside a word.
    tags_pieces: bool = False


class Entities(Task):
    job = "named_entities"
    head = "tagging"
    state: EntityState = EntityState()
    baseline_rule = "finds nothing"

    def __init__(
        self,
        predict_format: str = "auto",
        tag_names: Sequence[str] = (),
        text_column: str | None = None,
    ) -> None:
        """`tag_names` gives the names of tags that a file stores as integers."""
        self._predict_format = predict_format
        self._tag_names, self._text_column = tag_names, text_column

    def read(self, split: Split) -> Iterable[Sentence]:
        if not split.labelled:
            return read.unlabelled(split.locate(), self._text_column, self._predict_format)
        found = read.labelled(split.locate(), self._text_column, self._tag_names)
        if split.name == "train":
            self.state = EntityState(tags_pieces=any(map(spans.cuts_a_word, found)))
            if self.state.tags_pieces:
                log.info("Some spans begin or end inside a word, so every word piece is tagged.")
        return found

    def texts_of(self, example: Sentence) -> tuple[str, ...]:
        return (example.text,)

    def strata(self, examples: Sequence[Sentence]) -> Sequence[Hashable]:
        return rarest([[span.type for span in spans.gold(x) or ()] for x in examples])

    def labels_in(self, examples: Sequence[Sentence]) -> Sequence[str]:
        return tags.labels_in(examples)

    def can_reuse_head(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool:
        def kinds(labels: Sequence[str]) -> set[str]:
            return {(tags.parse_tag(label) or "O")[2:].casefold() for label in labels}

        return kinds(data_labels) <= kinds(head_labels)

    def encode(
        self, examples: Sequence[Sentence], setup: Setup, training: bool = False
    ) -> Features:
        ids, splits = windows.word_tokens(examples, setup.vocabulary)
        units = examples
        if self.state.tags_pieces:
            spanned = [dataclasses.replace(x, spans=spans.gold(x)) for x in examples]
            units, splits = windows.in_pieces(spanned, setup.vocabulary), np.arange(len(ids) + 1)
        units = spans.all_tagged(units, "word" + " piece" * self.state.tags_pieces, training)
        label_ids = (tags.label_ids(unit, tags.with_prefixes(setup.labels)) for unit in units)
        features = windows.encode(units, label_ids, ids, splits, setup)
        return dataclasses.replace(features, examples=examples)

    def decode(self, features: Features, logits: Sequence[np.ndarray]) -> list[list[str]]:
        units, labels = features.examples, tags.with_prefixes(features.setup.labels)
        if self.state.tags_pieces:
            units = windows.in_pieces(units, features.setup.vocabulary)
        rows = zip(
            features.examples, units, windows.word_logits(units, features, logits), strict=True
        )
        return [
            decode.prediction(sentence, unit, scores, labels) for sentence, unit, scores in rows
        ]

    def baseline(self, features: Features) -> list[list[str]]:
        outside = np.array([float(tags.parse_tag(x) == "O") for x in features.setup.labels])
        return self.decode(features, [np.tile(outside, (len(x), 1)) for x in features.ids])

    def score(
        self, examples: Sequence[Sentence], predictions: Sequence[Sequence[str]], setup: Setup
    ) -> dict[str, float]:
        labels = tags.with_prefixes(setup.labels)
        return score.scores(examples, predictions, labels, self.state.tags_pieces)

    def write(self, blocks: Blocks, setup: Setup, output: Output) -> None:
        write.predictions(blocks, output)
