"""Pairs a question with each sliding window of its context."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pert_lib.messages import UserError
from pert_lib.tasks.features import Features, Setup, windows
from pert_lib.tasks.questions.options import SpanOptions
from pert_lib.tasks.questions.read import Question


class Window(NamedTuple):
    question: int
    starts: np.ndarray  # Character offsets of this window's context tokens.
    ends: np.ndarray
    is_best: np.ndarray  # Whether no other window gives the token more context.


def in_windows(
    examples: Sequence[Question], setup: Setup, options: SpanOptions, training: bool
) -> Features:
    """Encodes each question with each window of its context.

    Only training features get `targets`, since an evaluation loss over windows says little about
    the quality of the answers.
    """
    vocabulary, name = setup.vocabulary, "targets" if training else "answers"
    room = setup.max_seq_length - vocabulary.special.count(is_pair=True)
    if room <= options.max_query_length:
        raise UserError(
            f"`max_seq_length={setup.max_seq_length}` leaves no room for a context beside "
            f"`max_query_length={options.max_query_length}`."
        )
    contexts = list(dict.fromkeys(question.context for question in examples))
    encoding = vocabulary.encode_spans(contexts)
    columns = map(encoding.rows, (encoding.ids, encoding.starts, encoding.ends))
    tokenized = dict(zip(contexts, zip(*columns, strict=True), strict=True))
    queries = vocabulary.tokenizer.encode_batch([question.text for question in examples]).rows()

    features, limit = Features(setup, examples), options.answer_length(examples)
    for index, (question, query) in enumerate(zip(examples, queries, strict=True)):
        ids, starts, ends = tokenized[question.context]
        query = query[: options.max_query_length]
        first, last = token_span(starts, ends, question.span) if question.span else (-1, -1)
        features.too_long += not training and last - first >= limit
        capacity, context_start = room - len(query), vocabulary.special.start_of_b(len(query))
        offsets, owners = windows(len(ids), capacity, options.doc_stride)
        for number, offset in enumerate(offsets):
            part, shift = slice(offset, offset + capacity), context_start - offset
            target = 0, 0  # A window that lacks the answer points at [CLS].
            if offset <= first <= last < offset + capacity:
                target = first + shift, last + shift
            window = Window(index, starts[part], ends[part], owners[part] == number)
            features.add(query, ids[part], window, **{name: target})
    return features


def token_span(starts: np.ndarray, ends: np.ndarray, span: tuple[int, int]) -> tuple[int, int]:
    """The first and last token that a span of characters touches."""
    return int(np.searchsorted(ends, span[0], "right")), int(np.searchsorted(starts, span[1])) - 1
