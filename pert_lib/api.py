"""The Python API: load a model once, then give it lists of raw strings.

model = api.load("output_dir")
model.classify(["a fine film", "a waste of two hours"])
"""

import dataclasses
import functools
import os
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import modeling
from pert_lib.checkpoints import sources
from pert_lib.jobs import head_choice
from pert_lib.messages import UserError
from pert_lib.settings import ModelSettings
from pert_lib.tasks import entities, span, word_order
from pert_lib.tasks.classification import Classification
from pert_lib.tasks.processors import InputExample
from pert_lib.tasks.questions import Question
from pert_lib.tasks.tagging import Sentence
from pert_lib.tasks.task import NO_TARGET, Features, Setup, Task
from pert_lib.training import backends, prediction

__all__ = ["Model", "UserError", "load"]

_USUAL_LENGTHS: dict[str | None, int] = {
    task.head: task.default_length
    for task in (Classification, entities.Entities, span.ReadingComprehension)
}


def load(
    init_checkpoint: str | os.PathLike[str],
    *,
    bert_config_file: str | None = None,
    vocab_file: str | None = None,
    do_lower_case: bool | None = None,
    labels: Sequence[str] = (),
    max_seq_length: int | None = None,
    batch_size: int = 32,
    keep_tokens: Sequence[str] = (),
) -> "Model":
    """Loads anything that `init_checkpoint` takes. The arguments are those of the scripts."""
    source = sources.open_source(os.fspath(init_checkpoint))
    settings = ModelSettings(source.name, bert_config_file, vocab_file, do_lower_case)
    config, vocabulary = sources.resolve_with_vocabulary(settings, source)
    vocabulary = vocabulary.keeping(_strings(keep_tokens))
    usual = source.run.get("max_seq_length", _USUAL_LENGTHS.get(source.head, Task.default_length))
    if source.head:
        size = source.classes_in(source.head)
        labels = (
            labels or head_choice.saved_labels(source, source.head) or [str(i) for i in range(size)]
        )
        if len(labels) != size:
            raise UserError(f"The head has {size} labels, but {len(labels)} are given.")
    length = sources.usable_length(max_seq_length, usual, config)
    return Model(source, config, Setup(vocabulary, length, labels), batch_size)


class Model:
    """Every method returns one result for each input, in order. Threads may share a model."""

    def __init__(
        self, source: sources.Source, config: modeling.BertConfig, setup: Setup, batch_size: int
    ) -> None:
        self.tokenizer, self.labels = setup.vocabulary.tokenizer, list(setup.labels)
        self._setup, self._batch_size, self._head = setup, batch_size, source.head
        self._span_options = source.run.get("span_options", {})
        self._objection = head_choice.objection(source, source.head)  # `embed` works regardless.
        self._devices = backends.single()
        self._running = threading.Lock()  # One call at a time already fills the device.
        self._network = head_choice.restore(source, config)
        self.encoder: modeling.BertModel = self._network.encoder if source.head else self._network

    def classify(
        self, texts: Iterable[str], text_pairs: Iterable[str] | None = None
    ) -> list[dict[str, Any]]:
        """Gives the `label` of each text or pair, and the `probabilities` of all labels.

        A head with one output has no probabilities: it gives its raw `score`, there too.
        """
        examples = [InputExample(None, a, b) for a, b in _pairs(texts, text_pairs)]
        return [
            {
                "label": self.labels[row.argmax()],
                "probabilities": dict(zip(self.labels, row.tolist(), strict=True)),
                **({"score": row.item()} if len(row) == 1 else {}),
            }
            for row in self._predict(Classification(), examples)
        ]

    def answer(self, questions: Iterable[str], contexts: Iterable[str]) -> list[dict[str, Any]]:
        """Gives each answer's `text`, its `start` and `end` in the context, and `probability`."""
        examples = [
            Question("", text, context or "") for text, context in _pairs(questions, contexts)
        ]
        options = span.SpanOptions(**self._span_options)
        room = min(options.max_query_length, self._setup.max_seq_length - 4)
        if not self._span_options:
            room = min(room, self._setup.max_seq_length // 2)
        task = span.ReadingComprehension(dataclasses.replace(options, max_query_length=room))
        return [
            {name: getattr(found, name) for name in ("text", "start", "end", "probability")}
            for found in self._predict(task, examples)
        ]

    def tag(self, texts: Iterable[str]) -> list[list[dict[str, Any]]]:
        """Gives the entities of each text: `type`, `text`, `start` and `end`."""
        if self._head == entities.Entities.head and not any(
            entities.parse_tag(x) and "-" in x for x in self.labels
        ):
            raise UserError(
                f"The labels {self.labels} are not entity tags. Pass labels= to load()."
            )
        sentences = [Sentence.from_text(text) for text in _strings(texts)]
        return list(
            map(entities.describe, sentences, self._predict(entities.Entities(), sentences))
        )

    def reorder(self, texts: Iterable[str]) -> list[str]:
        """Mends the word order of each sentence. It needs a model from `run_wor.py`."""
        sentences = [Sentence.from_text(text) for text in _strings(texts)]
        tags = self._predict(word_order.WordOrder(), sentences)
        return list(map(word_order.swap, sentences, map(word_order.spans_in, tags)))

    def embed(self, texts: Iterable[str], pooling: str = "mean") -> np.ndarray:
        """Gives [texts, hidden size]: the last layer's `mean` over tokens, or its `cls` state."""
        if pooling not in ("mean", "cls"):
            raise UserError(f"pooling must be 'mean' or 'cls', not {pooling!r}.")
        features, pairs = Features(self._setup), _pairs(texts, None)
        features.add_texts(pairs, [NO_TARGET] * len(pairs))
        with self._running:
            results = zip(features.ids, self._states(features, self._batch_size), strict=True)
            vectors = [
                states[: len(ids) if pooling == "mean" else 1].mean(0) for ids, (states,) in results
            ]
        return np.array(vectors, np.float32).reshape(-1, self.encoder.config.hidden_size)

    @functools.cached_property
    def _states(self) -> prediction.Predictor:
        return prediction.for_states(self.encoder, [-1], self._devices)

    @functools.cached_property
    def _logits(self) -> prediction.Predictor:
        return prediction.for_task(self._network, self._devices)

    def _predict(self, task: Task, examples: Sequence[Any]) -> list[Any]:
        if self._head != task.head:
            raise UserError(f"This model has no trained {task.head} head. Fine-tune it first.")
        if self._objection:
            raise UserError(self._objection)
        features = task.encode(examples, self._setup)
        with self._running:
            logits, _ = prediction.logits_and_loss(self._logits(features, self._batch_size))
        return task.decode(examples, features, logits)


def _strings(texts: Iterable[str]) -> list[str]:
    listed = [None] if isinstance(texts, str) else list(texts)
    if not all(isinstance(text, str) for text in listed):
        raise UserError("Pass a list of strings, as in ['one text'].")
    return listed  # type: ignore[return-value]


def _pairs(texts: Iterable[str], others: Iterable[str] | None) -> list[tuple[str, str | None]]:
    firsts = _strings(texts)
    seconds = [None] * len(firsts) if others is None else _strings(others)
    if len(firsts) != len(seconds):
        raise UserError(f"The two lists differ in length: {len(firsts)} and {len(seconds)}.")
    return list(zip(firsts, seconds, strict=True))
