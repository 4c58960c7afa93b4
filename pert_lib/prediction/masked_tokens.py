"""Predicts masked tokens with a model's token head: to fill them in, or to score a text.

Shapes: B rows, N positions, V rows of the embedding table.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

import modeling
from pert_lib import objective_kinds
from pert_lib.checkpoints import manifest, weights
from pert_lib.checkpoints.sources import Source
from pert_lib.files.temporary import blocks_of
from pert_lib.messages import UserError
from pert_lib.prediction import compiling
from pert_lib.tasks.features import Setup, windows
from pert_lib.training.interface import Batch
from pert_lib.training.run_folder.results import require_finite

_INPUTS = ("input_ids", "input_mask", "is_predicted")


class _Query(NamedTuple):
    """A token to predict, in the window of its text that gives it the most context."""

    text: int
    window: np.ndarray  # Token ids, without the frame.
    place: int


def restore_head(source: Source, config: modeling.BertConfig) -> modeling.MaskedLMHead:
    """Returns the token head of `source`, and refuses one that has not learnt to fill masks."""
    head = modeling.MaskedLMHead(config)
    variables = modeling.named_variables(head)
    advice = "Use a model that was pre-trained with masks, before any fine-tuning."
    if (
        source.is_fine_tuned
        or not source.arrays.keys() >= variables.keys()
        or not objective_kinds.has_trained_token_head(source.arrays)
    ):
        raise UserError(f"{source.name} has no trained token head. {advice}")
    if manifest.never_saw_masks(source.run):
        raise UserError(
            f"{source.name} has no trained token head for masks: it was pre-trained on permuted "
            f"text, without `mask_rate`. {advice}"
        )
    weights.require_tied_decoder(source.arrays, source.name)
    for name, variable in variables.items():
        variable.assign(source.arrays[name])
    return head


class MaskPredictor:
    def __init__(
        self, encoder: modeling.BertModel, head: modeling.MaskedLMHead, setup: Setup, rows: int
    ) -> None:
        """A batch has at most so many `rows`, and each row predicts one token."""
        self._vocabulary, self._rows = setup.vocabulary, rows
        self._capacity = setup.max_seq_length - setup.vocabulary.special.count(is_pair=False)
        if setup.vocabulary.special.mask is None:
            raise UserError("This model's vocabulary has no mask token.")
        self._mask_id = setup.vocabulary.special.mask

        def log_probabilities(batch: Batch) -> modeling.Tensor:
            positions = ops.argmax(batch["is_predicted"], axis=1)[:, None]
            only = modeling.flat_positions(positions, ops.shape(batch["input_ids"])[1])[:, 0]
            states = encoder.encode(batch, only=only)[-1]
            return ops.log_softmax(head(states, encoder.get_embedding_table()))  # [B, V]

        variables = [*encoder.weights, *head.weights]
        self._function = compiling.compiled(log_probabilities, encoder, variables, _INPUTS)

    def fill(self, texts: Sequence[str], top_k: int) -> list[list[list[dict[str, Any]]]]:
        """Returns the `top_k` likeliest tokens for each mask of each text."""
        vocabulary, rows = self._vocabulary, self._vocabulary.encode_masked(texts)
        found: list[list[list[dict[str, Any]]]] = [[] for _ in texts]
        for query, scores in self._predict(rows, [ids == self._mask_id for ids in rows]):
            # The embedding table may have spare rows, for which there is no token.
            best = np.argsort(-scores[: len(vocabulary.tokens)], kind="stable")[:top_k].tolist()
            found[query.text].append(
                [{"text": vocabulary.text_of(x), "probability": math.exp(scores[x])} for x in best]
            )
        return found

    def log_likelihoods(self, texts: Sequence[str]) -> list[float]:
        """Sums the log-probabilities of a text's tokens, each while it alone is masked."""
        rows, totals = self._vocabulary.tokenizer.encode_batch(texts).rows(), [0.0] * len(texts)
        for query, scores in self._predict(rows, [np.ones(len(ids), bool) for ids in rows]):
            totals[query.text] += float(scores[query.window[query.place]])
        return totals

    def _predict(
        self, rows: Sequence[np.ndarray], is_wanted: Sequence[np.ndarray]
    ) -> Iterator[tuple[_Query, np.ndarray]]:
        """Yields log-probabilities [V] for each wanted token, from left to right within a text."""
        # Texts of similar length share a batch, so that little of it is padding.
        order = sorted(range(len(rows)), key=lambda text: len(rows[text]))
        queries = (x for text in order for x in self._queries(text, rows[text], is_wanted[text]))
        for batch in blocks_of(queries, self._rows):
            require_finite([scores := self._function(self._inputs(batch))])
            yield from zip(batch, scores, strict=True)

    def _queries(self, text: int, ids: np.ndarray, is_wanted: np.ndarray) -> Iterable[_Query]:
        starts, owners = windows(len(ids), self._capacity, max(self._capacity // 2, 1))
        for place in np.flatnonzero(is_wanted).tolist():
            start = starts[owners[place]]
            yield _Query(text, ids[start : start + self._capacity], place - start)

    def _inputs(self, batch: Sequence[_Query]) -> np.ndarray:
        """Returns the `_INPUTS`, stacked as [3, B, N]."""
        framed = [self._vocabulary.special.framed(query.window) for query in batch]
        inputs = np.zeros((len(_INPUTS), len(batch), max(map(len, framed))), np.int32)
        input_ids, input_mask, is_predicted = inputs
        for row, (query, ids) in enumerate(zip(batch, framed, strict=True)):
            input_ids[row, : len(ids)], input_mask[row, : len(ids)] = ids, 1
            position = 1 + query.place  # After [CLS].
            input_ids[row, position], is_predicted[row, position] = self._mask_id, 1
        return inputs
