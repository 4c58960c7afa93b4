"""Loads a trained model, and runs it on raw strings."""

import dataclasses
import functools
import numbers
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from pert_config import BertConfig
from pert_lib.api import frameworks
from pert_lib.api.data import Data
from pert_lib.checkpoints import resolution, sentence_embedding, sources
from pert_lib.jobs import onnx_runner
from pert_lib.messages import UserError, counted, log
from pert_lib.pooling import Pooling
from pert_lib.prediction import by_length
from pert_lib.settings.common import ModelSettings
from pert_lib.tasks import sizes
from pert_lib.tasks.classification.processors import InputExample
from pert_lib.tasks.classification.task import Classification, TextOptions
from pert_lib.tasks.entities.decode import describe
from pert_lib.tasks.entities.tags import parse_tag, with_prefixes
from pert_lib.tasks.entities.task import Entities
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.questions.read import Question
from pert_lib.tasks.questions.task import ReadingComprehension
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.task import Task
from pert_lib.tasks.word_order.decode import Repair
from pert_lib.tasks.word_order.orders import mended
from pert_lib.tasks.word_order.task import WordOrder
from pert_lib.text.word_piece_vocabulary import require_word_pieces
from pert_lib.training.run_folder import origin

# These import TensorFlow, which an ONNX export does without. So each is imported where it is used.
if TYPE_CHECKING:
    import modeling
    from pert_lib.api.keras_network import KerasNetwork
    from pert_lib.jobs.preprocessor import Preprocessor
    from pert_lib.prediction.masked_tokens import MaskPredictor

Texts = str | Iterable[str]
Result = dict[str, Any]
Thresholds = float | Mapping[str, float] | None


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
    """Loads anything that `init_checkpoint` takes, or an ONNX export.

    The arguments are those of the scripts.
    """
    if isinstance(keep_tokens, str):
        raise UserError("Pass `keep_tokens` as a list of strings, as in ['[unused1]'].")
    path = os.fspath(init_checkpoint)
    if not (onnx := onnx_runner.open_export(path)):
        frameworks.start()
    source = onnx.source if onnx else sources.open_source(path)
    settings = ModelSettings(source.name, bert_config_file, vocab_file, do_lower_case)
    config, vocabulary = resolution.resolve_with_vocabulary(settings, source)
    vocabulary = vocabulary.with_kept_tokens(_strings(keep_tokens))
    network = onnx or _build_keras_network(source, config)
    if network.head and network.head not in sizes.FIXED_SIZES:
        size = network.head_size
        labels = labels or source.labels(size) or [str(i) for i in range(size)]
        if len(labels) != size:
            raise UserError(f"The head has {size} labels, but {len(labels)} are given.")
    length = sizes.text_length(max_seq_length, source.run, network.head, config)
    setup = Setup(vocabulary, length, labels)
    return Model(path, network, config, setup, batch_size, embedding_length=max_seq_length)


def _build_keras_network(source: sources.Source, config: BertConfig) -> "KerasNetwork":
    from pert_lib.api.keras_network import KerasNetwork

    return KerasNetwork(source, config)


class Model:
    """Every method returns one result for a string, or one for each of several, in order.

    Threads may share a model.
    """

    def __init__(
        self,
        path: str,
        network: "KerasNetwork | onnx_runner.Export",
        config: BertConfig,
        setup: Setup,
        batch_size: int,
        *,
        embedding_length: int | None = None,
    ) -> None:
        source = network.source
        self.tokenizer, self.labels = setup.vocabulary.tokenizer, list(setup.labels)
        self.scores = origin.scores_of(source)  # The scores that its training run saved, if any.
        self._path, self._network, self._head = path, network, network.head
        self._config, self._setup, self._batch_size = config, setup, batch_size
        self._run, self._embedding_length = source.run, embedding_length
        self._running = threading.Lock()  # One call at a time already fills the device.
        self._pooling: Pooling | UserError | None
        try:
            self._pooling = sentence_embedding.pooling_of(source)
        # Only `embed` needs the pooling, so the error is kept for `embed` to raise.
        except UserError as error:
            self._pooling = UserError(
                f"{error} Pass pooling='mean' or 'cls' for its encoder alone."
            )

    def __fspath__(self) -> str:
        """Lets a loaded model be passed as an `init_checkpoint`."""
        return self._path

    @functools.cached_property
    def preprocessor(self) -> "Preprocessor":
        frameworks.start()
        from pert_lib.jobs.preprocessor import Preprocessor

        advice = "Run that file with the tokenizers library, and give `encoder` its ids."
        vocabulary = require_word_pieces(self._setup.vocabulary, "`preprocessor`", advice)
        return Preprocessor(vocabulary, self._setup.max_seq_length)

    @property
    def encoder(self) -> "modeling.BertModel":
        return self._require_keras("has no Keras encoder").encoder

    @overload
    def classify(  # type: ignore[overload-overlap]
        self, texts: str, text_pairs: str | None = None, thresholds: Thresholds = None
    ) -> Result: ...
    @overload
    def classify(
        self, texts: Texts, text_pairs: Texts | None = None, thresholds: Thresholds = None
    ) -> list[Result]: ...
    def classify(
        self, texts: Texts, text_pairs: Texts | None = None, thresholds: Thresholds = None
    ) -> Any:
        """Gives the `label` of each text or pair, and the `probabilities` of all labels.

        A multi-label head gives `labels` instead, and a head with one output its raw `score`.
        `thresholds` replaces the model's own: one number for all labels, or some by label.
        """
        examples = [InputExample(None, a, b) for a, b in self._pairs(texts, text_pairs)]
        task = Classification(options=TextOptions(thresholds=thresholds))
        features, predictions = self._predict(task, examples)
        kept = task.kept_of_long_text(self._setup)
        _warn_if_cut(features.too_long, len(examples), "text", "max_seq_length", kept)
        return _as_given(list(map(task.describer(self.labels), predictions)), texts, text_pairs)

    @overload
    def answer(self, questions: str, contexts: str) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    def answer(self, questions: Texts, contexts: Texts) -> list[Result]: ...
    def answer(self, questions: Texts, contexts: Texts) -> Any:
        """Gives each answer's `text`, its `start` and `end` in the context, and `probability`."""
        examples = [
            Question("", text, context or "") for text, context in self._pairs(questions, contexts)
        ]
        _, answers = self._predict(task := ReadingComprehension(), examples)
        names, room = ("text", "start", "end", "probability"), task.query_length(self._setup)
        found = [{name: getattr(answer, name) for name in names} for answer in answers]
        lengths = np.diff(self.tokenizer.encode_batch([x.text for x in examples]).row_splits)
        _warn_if_cut(
            int((lengths > room).sum()),
            len(examples),
            "question",
            "max_query_length",
            f"{room} tokens",
        )
        return _as_given(found, questions, contexts)

    @overload
    def tag(self, texts: str) -> list[Result]: ...  # type: ignore[overload-overlap]
    @overload
    def tag(self, texts: Iterable[str]) -> list[list[Result]]: ...
    def tag(self, texts: Texts) -> Any:
        """Gives the entities of each text: `type`, `text`, `start`, `end` and `score`."""
        labels = with_prefixes(self.labels)
        if self._head == Entities.head and not any(parse_tag(x) and x[2:] for x in labels):
            raise UserError(
                f"The labels {self.labels} are not entity tags. Pass labels= to load()."
            )
        sentences = [Sentence.from_text(text) for text in _strings(texts)]
        _, tags = self._predict(Entities(), sentences)
        return _as_given(list(map(describe, sentences, tags)), texts)

    @overload
    def reorder(self, texts: str, min_confidence: float | None = None) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def reorder(self, texts: Iterable[str], min_confidence: float | None = None) -> list[str]: ...
    def reorder(self, texts: Texts, min_confidence: float | None = None) -> Any:
        """Corrects the word order of each sentence.

        The model must be fine-tuned for word order, or pre-trained with PerLM.
        """
        found = self._repairs(texts, min_confidence)
        return _as_given([mended(sentence, repair.order) for sentence, repair in found], texts)

    def corrections(self, texts: Texts, min_confidence: float | None = None) -> Any:
        """Gives each sentence's moves: `start`, `end`, `text`, `replacement` and `confidence`."""
        found = self._repairs(texts, min_confidence)
        return _as_given([repair.describe(sentence) for sentence, repair in found], texts)

    def order_scores(self, texts: Texts) -> Any:
        """Gives each word's `text`, `start`, `end` and `score`: how likely it is out of place."""
        found = [
            [
                {"text": word, "start": start, "end": start + len(word), "score": round(doubt, 6)}
                for word, start, doubt in zip(
                    x.words, x.starts, repair.move_probabilities, strict=True
                )
            ]
            for x, repair in self._repairs(texts, None)
        ]
        return _as_given(found, texts)

    def _repairs(self, texts: Texts, min_confidence: float | None) -> list[tuple[Sentence, Repair]]:
        if not 0 <= (min_confidence or 0) <= 1:
            raise UserError(f"min_confidence must be from 0 to 1, not {min_confidence}.")
        sentences = [Sentence.from_text(text) for text in _strings(texts)]
        _, repairs = self._predict(WordOrder(min_confidence=min_confidence), sentences)
        return list(zip(sentences, repairs, strict=True))

    def embed(self, texts: Texts, pooling: str | None = None) -> np.ndarray:
        """Gives [texts, hidden size]: the last layer's `mean` over tokens, or its `cls` state.

        With no `pooling`, a sentence-transformers model gives what it gives in that library, and
        any other the mean.
        """
        if pooling not in (None, "mean", "cls"):
            raise UserError(f"pooling must be 'mean' or 'cls', not {pooling!r}.")
        if isinstance(self._network, onnx_runner.Export) and self._head:
            raise UserError("This ONNX export gives its head's outputs, and no embeddings.")
        own = None if pooling else self._pooling
        if isinstance(own, UserError):
            raise own
        way = own or Pooling((pooling or "mean",), max_seq_length=self._setup.max_seq_length)
        length = sizes.embedding_length(self._embedding_length, way, self._config)
        pairs = [(way.prepare(text), None) for text in _strings(texts)]
        features = Features(dataclasses.replace(self._setup, max_seq_length=length), pairs)
        features.add_texts(pairs)
        _warn_if_cut(features.too_long, len(pairs), "text", "max_seq_length", f"{length} tokens")

        def vectors_of(inputs: np.ndarray) -> np.ndarray:
            mask = inputs[1].astype(np.float32)
            return way.pool(self._network.states(inputs)[:, : mask.shape[1]], mask)

        with self._running:
            vectors = by_length.ByLength(vectors_of).logits(features, self._batch_size).rows
        width = way.width_for(self._config.hidden_size)
        return _as_given(np.array(vectors, np.float32).reshape(-1, width), texts)

    @overload
    def fill_mask(self, texts: str, top_k: int = 5) -> list[list[Result]]: ...  # type: ignore[overload-overlap]
    @overload
    def fill_mask(self, texts: Iterable[str], top_k: int = 5) -> list[list[list[Result]]]: ...
    def fill_mask(self, texts: Texts, top_k: int = 5) -> Any:
        """Gives a list for each [MASK] in a text: the top tokens' `text` and `probability`."""
        if not isinstance(top_k, numbers.Integral) or top_k < 1:
            raise UserError(f"top_k must be a whole number of at least 1, not {top_k!r}.")
        with self._running:
            return _as_given(self._mask_predictor.fill(_strings(texts), top_k), texts)

    @overload
    def log_likelihood(self, texts: str) -> float: ...  # type: ignore[overload-overlap]
    @overload
    def log_likelihood(self, texts: Iterable[str]) -> list[float]: ...
    def log_likelihood(self, texts: Texts) -> Any:
        """Masks each token of a text in turn, and gives the sum of their log-probabilities."""
        with self._running:
            return _as_given(self._mask_predictor.log_likelihoods(_strings(texts)), texts)

    def evaluate(self, data: Data, **keywords: Any) -> dict[str, float]:
        """Scores the model on labelled data or, if it has no fine-tuned head, on plain text.

        The keywords are the script's flags, except those that only affect training.
        """
        source = self._saved("cannot be scored")
        from pert_lib.api import evaluation

        return evaluation.scores(source, data, self._setup.max_seq_length, keywords)

    def export(
        self, folder: str | os.PathLike[str], format: str = "huggingface", int8: bool = False
    ) -> None:
        """Exports as `export_model.py` does. `format` is huggingface, tf1, saved_model or onnx."""
        source, vocabulary = self._saved("cannot be exported"), self._setup.vocabulary
        from pert_lib.jobs import export
        from pert_lib.jobs.export.contents import Contents

        contents = Contents(source, self._config, vocabulary, self._embedding_length)
        export.write(contents, os.fspath(folder), format, int8)

    def _require_keras(self, otherwise: str) -> "KerasNetwork":
        if isinstance(self._network, onnx_runner.Export):
            raise UserError(f"An ONNX export {otherwise}. Load what it was made from.")
        return self._network

    def _saved(self, otherwise: str) -> sources.Source:
        """The model with its current weights, since a caller may have trained its `encoder`."""
        source = self._require_keras(otherwise).source
        run = self._run.copy()
        if self.labels and self.labels != [str(i) for i in range(len(self.labels))]:
            run["labels"] = self.labels
        return dataclasses.replace(
            source,
            arrays=dict(source.arrays),
            config=self._config,
            vocabulary=self._setup.vocabulary,
            run=run,
        )

    @functools.cached_property
    def _mask_predictor(self) -> "MaskPredictor":
        source = self._require_keras("has no token head").source
        from pert_lib.prediction import masked_tokens

        head = masked_tokens.restore_head(source, self._config)
        length = self._embedding_length or self._config.max_position_embeddings
        setup = dataclasses.replace(self._setup, max_seq_length=length)
        return masked_tokens.MaskPredictor(self.encoder, head, setup, self._batch_size)

    def _predict(self, task: Task, examples: Sequence[Any]) -> tuple[Features, list[Any]]:
        task.continue_from(self._head or task.head, self._run)
        if self._head != task.head:
            raise UserError(f"This model has no trained {task.head} head. Fine-tune it first.")
        if self._network.head_fault:
            raise UserError(self._network.head_fault)
        features = task.encode(examples, self._setup)
        with self._running:
            predictor = by_length.ByLength(self._network.logits)
            return features, predictor.predict(task, features, self._batch_size)[0]

    def _pairs(self, texts: Texts, others: Texts | None) -> list[tuple[str, str | None]]:
        """Zips the two arguments. A single string is paired with every text of the other one."""
        firsts = _strings(texts)
        if others is None:
            return [(text, None) for text in firsts]
        seconds = _strings(others)
        needs_segments = self._setup.vocabulary.special.marks_segments and any(seconds)
        if needs_segments and self._config.type_vocab_size < 2:
            raise UserError("Pairs of texts need a model with a type_vocab_size of at least 2.")
        if isinstance(texts, str):
            firsts *= len(seconds)
        elif isinstance(others, str):
            seconds *= len(firsts)
        if len(firsts) != len(seconds):
            raise UserError(f"The two lists differ in length: {len(firsts)} and {len(seconds)}.")
        return list(zip(firsts, seconds, strict=True))


def _strings(texts: Texts) -> list[str]:
    if isinstance(texts, Mapping) or hasattr(texts, "columns") or hasattr(texts, "column_names"):
        raise UserError("Pass a string or a list of strings. Of a table, pass its column of texts.")
    is_many = isinstance(texts, Iterable) and not isinstance(texts, str | bytes)
    listed: list[Any] = list(texts) if is_many else [texts]
    if strays := [x for x in listed if not isinstance(x, str)]:
        raise UserError(f"Pass a string or a list of strings. {strays[0]!r:.40} is no string.")
    return listed


def _as_given(results: Any, texts: Texts, others: Texts | None = None) -> Any:
    return results[0] if isinstance(texts, str) and isinstance(others, str | None) else results


def _warn_if_cut(count: int, total: int, kind: str, setting: str, kept: str) -> None:
    if count:
        of_total = counted(total, f"{kind}(s)")
        log.warning("Cutting %s of %s to %s, the %s.", f"{count:,}", of_total, kept, setting)
