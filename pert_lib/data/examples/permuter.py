"""Permutes rows as a job's settings say: by permutation.py alone, or with a user's own rule."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

import permutation
from permutation import Rows, Selection
from pert_lib import arrays, user_code
from pert_lib.arrays import Array
from pert_lib.arrays.hosts import ONLY_HOST, Host
from pert_lib.messages import UserError


class Row(NamedTuple):
    """The view of one row that a user's rule receives. Each array has an item per position."""

    ngrams: list[list[int]]  # The positions of each selected n-gram, from left to right.
    input_ids: np.ndarray
    word_starts: np.ndarray
    sentence_starts: np.ndarray
    is_text: np.ndarray  # False at [CLS], [SEP] and padding.
    documents: np.ndarray  # Each position's document number. A token must stay in its own document.


# A rule returns {old position: new position}, with an entry for each position to predict.
Rule = Callable[[Row, np.random.Generator], Mapping[int, int]]


def load_rule(reference: str) -> Rule:
    if not inspect.isfunction(rule := user_code.load(reference, "permutation_rule")):
        raise UserError(f"`permutation_rule={reference}` must name a function of a row and an rng.")
    return rule


@dataclasses.dataclass(frozen=True)
class Permuter:
    options: permutation.Options = dataclasses.field(default_factory=permutation.Options)
    rule: str | None = None  # As file.py:function. It takes the place of `permutation.shuffle`.

    def __call__(
        self, rows: Rows, slots: int, seed: Array, host: Host = ONLY_HOST
    ) -> tuple[dict[str, Array], Selection, Array]:
        """Like `permutation.permute`, but applies the user's rule if there is one."""
        permuted, selection, stays_put = permutation.permute(rows, slots, self.options, seed, host)
        if not self.rule:
            return permuted, selection, stays_put

        ops = arrays.of(rows["input_mask"], seed)
        rule_seed = ops.split(seed, 4)[3]  # `permute` has used the first three.
        seeds = permutation.uniform(stays_put[:, :1], rule_seed, host, "float64")  # [B, 1]
        features = (rows[name] for name in ("input_ids", "word_starts", "sentence_starts"))
        documents = rows.get("document_ids", rows["input_mask"])
        positions, labels, used = ops.call_numpy(
            _ByRule(self.rule, load_rule(self.rule)),
            [seeds, *selection[:3], *features, permutation.is_text(rows), documents],
            like=[selection.positions, selection.positions, selection.used],
        )
        moved = permutation.move(rows, positions, labels, used)
        selection = selection._replace(positions=positions, used=used)
        return moved, selection, used & (positions == labels)


@dataclasses.dataclass(frozen=True)
class _ByRule:
    """Applies a rule to each row of a batch, on NumPy."""

    reference: str
    rule: Rule

    def __call__(
        self,
        seeds: np.ndarray,
        selected: np.ndarray,
        is_selected: np.ndarray,
        ngram_numbers: np.ndarray,
        *features: np.ndarray,
    ) -> list[np.ndarray]:
        """Returns the positions, their labels, and which slots are used: each [B, K]."""
        positions, labels = np.zeros_like(selected), np.zeros_like(selected)
        used = np.zeros_like(is_selected)
        for index, is_used in enumerate(is_selected):
            ngrams = _grouped(selected[index, is_used], ngram_numbers[index, is_used])
            row = Row(ngrams, *(x[index].copy() for x in features))
            with user_code.blamed(self.reference, "permutation_rule"):
                moves = self.rule(row, np.random.default_rng(int(seeds[index, 0] * 2**52)))
            if fault := _fault_of(moves, row, slots=len(is_used)):
                raise UserError(f"`permutation_rule={self.reference}` {fault}.")
            ascending = sorted(moves)
            positions[index, : len(moves)] = ascending
            labels[index, : len(moves)] = [moves[position] for position in ascending]
            used[index, : len(moves)] = True
        return [positions, labels, used]


def _grouped(positions: np.ndarray, ngram_numbers: np.ndarray) -> list[list[int]]:
    ngrams: dict[int, list[int]] = {}
    for position, number in zip(positions.tolist(), ngram_numbers.tolist(), strict=True):
        ngrams.setdefault(number, []).append(position)
    return list(ngrams.values())


def _fault_of(moves: Any, row: Row, slots: int) -> str | None:
    """Says what is wrong with the `moves` that a rule returned. None if they are valid."""
    if not isinstance(moves, Mapping):
        return f"must return a dict from old positions to new ones, not {moves!r:.60}"
    if not all(isinstance(x, int | np.integer) for x in (*moves, *moves.values())):
        return f"must give positions as whole numbers, not as in {moves!r:.60}"
    if sorted(moves) != sorted(moves.values()):
        return f"would lose a token: its keys and values must be the same positions. {moves!r:.80}"
    if strays := [x for x in moves if not (0 <= x < len(row.is_text) and row.is_text[x])]:
        return f"moves position {strays[0]}, which holds no text: see row.is_text"
    if any(row.documents[old] != row.documents[new] for old, new in moves.items()):
        return "moves a token into another document of its row: see row.documents"
    if len(moves) > slots:
        return (
            f"returns {len(moves)} positions for a row that has room for {slots}. Raise "
            "`max_predictions_per_seq`"
        )
    return None
