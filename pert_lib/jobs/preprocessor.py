"""A Keras layer from strings to the encoder's inputs, on TensorFlow Text."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

import tokenization
from pert_lib.jobs.export.graph_tokenizer import GraphTokenizer, Tokens
from pert_lib.objective_kinds import INPUTS
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary


def _text() -> Any:
    import tensorflow_text  # Imported late, since it takes a second and only this layer needs it.

    return tensorflow_text


class _WithTensorFlowText(GraphTokenizer):
    def __init__(self, tokenizer: tokenization.FullTokenizer) -> None:
        super().__init__(tokenizer)
        ids = tf.constant(list(self.vocab.values()), tf.int64)
        entries = tf.lookup.KeyValueTensorInitializer(list(self.vocab), ids)
        self.tables["text"] = table = tf.lookup.StaticHashTable(entries, -1)
        # TF Text limits a word's length in bytes, and BERT in characters of up to 4 bytes. `split`
        # applies BERT's limit.
        most = 4 * tokenization.MAX_WORD_CHARACTERS
        self._wordpiece = _text().WordpieceTokenizer(
            table, max_bytes_per_word=most, max_chars_per_token=max(map(len, self.vocab))
        )

    def split(self, words: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> Tokens:
        """Splits words into WordPieces. Each piece gets the offsets of its whole word."""
        is_short = ends - starts <= tokenization.MAX_WORD_CHARACTERS
        pieces = self._wordpiece.tokenize(tf.where(is_short, words, tokenization.UNKNOWN))
        places = (tf.gather(x, pieces.value_rowids()) for x in (starts, ends))
        return Tokens(tf.cast(pieces.values, tf.int32), *places)


@keras.saving.register_keras_serializable("pert")
class Preprocessor(keras.Layer):
    """Takes strings of any shape, and optionally as many `text_pairs`.

    Returns `input_ids`, `input_mask` and `segment_ids`, each cut or padded to `max_seq_length`.
    """

    def __init__(self, vocabulary: WordPieceVocabulary, max_seq_length: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.vocabulary, self.max_seq_length = vocabulary, max_seq_length
        with tf.init_scope():
            self._tokenizer = _WithTensorFlowText(vocabulary.tokenizer)
        self.tables = self._tokenizer.tables  # A SavedModel must track these.
        self.built = True

    def __call__(self, texts: Any, text_pairs: Any = None) -> dict[str, Any]:
        if isinstance(texts, keras.KerasTensor):
            return super().__call__(texts, text_pairs)
        # Bypass Keras's `__call__`: it would treat a list of strings as a nested structure of
        # inputs, and back ends other than TensorFlow have no string tensors.
        return self.call(texts, text_pairs)

    def call(self, texts: Any, text_pairs: Any = None) -> dict[str, tf.Tensor]:
        texts = tf.convert_to_tensor(texts, tf.string)
        ids, mask, segments = self._packed([first := self._ids(texts)])
        if text_pairs is not None:
            others = tf.broadcast_to(tf.convert_to_tensor(text_pairs, tf.string), tf.shape(texts))
            paired = self._packed([first, second := self._ids(others)])
            # As in BERT, an example whose second text is empty is a single text.
            is_pair = second.row_lengths()[:, None] > 0
            ids, mask, segments = tf.unstack(tf.where(is_pair, paired, (ids, mask, segments)))
        shape = tf.concat([tf.shape(texts), [self.max_seq_length]], 0)
        known = texts.shape.concatenate(self.max_seq_length)
        shaped = (tf.ensure_shape(tf.reshape(x, shape), known) for x in (ids, mask, segments))
        return dict(zip(INPUTS, shaped, strict=True))

    def _ids(self, texts: tf.Tensor) -> tf.RaggedTensor:
        tokens, splits = self._tokenizer.tokenize(tf.reshape(texts, [-1]))
        return tf.RaggedTensor.from_row_splits(
            tokens.ids, tf.cast(splits, tf.int64), validate=False
        )

    def _packed(self, parts: list[tf.RaggedTensor]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        text, length = _text(), self.max_seq_length
        kept = text.RoundRobinTrimmer(length - 1 - len(parts)).trim(parts)
        special = self.vocabulary.special
        ids, segments = text.combine_segments(kept, special.cls, special.sep)
        return *text.pad_model_inputs(ids, length), text.pad_model_inputs(segments, length)[0]

    def compute_output_spec(self, texts: Any, text_pairs: Any = None) -> dict[str, Any]:
        return {x: keras.KerasTensor((*texts.shape, self.max_seq_length), "int32") for x in INPUTS}

    def get_config(self) -> dict[str, Any]:
        described = {"tokens": list(self.vocabulary.tokens), "settings": self.vocabulary.settings}
        return {"name": self.name, "max_seq_length": self.max_seq_length, **described}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Preprocessor":
        vocabulary = WordPieceVocabulary(tuple(config["tokens"])).with_settings(config["settings"])
        return cls(vocabulary, config["max_seq_length"], name=config["name"])
