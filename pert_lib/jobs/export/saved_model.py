"""An export for TF Serving, which takes token ids or, with a WordPiece vocabulary, raw text."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

import modeling
from pert_lib import files
from pert_lib.jobs.export import graph_rows
from pert_lib.jobs.export.contents import Contents
from pert_lib.jobs.export.graph_tokenizer import GraphTokenizer
from pert_lib.messages import log
from pert_lib.objective_kinds import INPUTS
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary

_IDS = tf.TensorSpec([None, None], tf.int32)
_TEXTS = tf.TensorSpec([None], tf.string)


def write(contents: Contents, folder: str) -> None:
    @tf.function(input_signature=[_IDS] * 3, autograph=False)
    def serve(input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor) -> Any:
        return contents.outputs(
            {"input_ids": input_ids, "input_mask": input_mask, "segment_ids": segment_ids}
        )

    root, vocabulary = tf.Module(), contents.vocabulary
    # Save the variables under BERT's names, so that the export can also be loaded as a checkpoint.
    root.by_name = {name: x.value for name, x in modeling.named_variables(contents.model).items()}
    root.serve, signatures = serve, {"serving_default": serve}
    if isinstance(vocabulary, WordPieceVocabulary):
        tokenizer = GraphTokenizer(vocabulary.tokenizer)
        root.tables = tokenizer.tables
        signatures |= _text_signatures(contents, tokenizer, serve)
    else:
        log.warning(
            "This SavedModel takes token ids, and no raw text, since only WordPiece runs in a "
            "graph. Make the ids with the tokenizers library, from assets.extra/%s.",
            vocabulary.FILE,
        )
    contents.write_description(files.join(folder, "assets.extra"))
    with files.writing(folder):
        tf.saved_model.save(root, folder, signatures)


def _text_signatures(
    contents: Contents, tokenizer: GraphTokenizer, serve: Callable[..., Any]
) -> dict[str, Any]:
    head, special, length = contents.head, contents.vocabulary.special, contents.max_seq_length

    @tf.function(input_signature=[_TEXTS] * 2, autograph=False)
    def serve_pairs(text: tf.Tensor, text_pair: tf.Tensor) -> Any:
        if pooling := contents.pooling:
            text = pooling.prompt + text
            text = tf.strings.lower(text, "utf-8") if pooling.do_lower_case else text
        rows = graph_rows.lay_out(tokenizer, special, text, text_pair, length, contents.long_texts)
        outputs = serve(*(rows.inputs[x] for x in INPUTS))
        # A text that was split into windows gets the mean of its windows' logits.
        if head and head.reads_pooler:
            outputs = contents.head_outputs(tf.math.segment_mean(outputs["logits"], rows.owners))
        else:  # The client needs the tokens' ids and offsets to interpret per-token outputs.
            outputs |= rows.inputs
        return outputs | {"truncated": rows.is_cut}

    @tf.function(input_signature=[_TEXTS], autograph=False)
    def serve_texts(text: tf.Tensor) -> Any:
        return serve_pairs(text, tf.fill(tf.shape(text), ""))

    signatures = {"serving_text": serve_texts}
    if contents.config.type_vocab_size > 1:
        signatures["serving_text_pairs"] = serve_pairs
    return signatures
