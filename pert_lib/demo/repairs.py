"""Held-out rows that were shuffled, and how a PerLM model puts them back."""

import collections
import dataclasses
import math
import re
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.optimize

from objectives import PerLM
from pert_lib.checkpoints import loading, resolution, sources
from pert_lib.data.records import inspection, stream
from pert_lib.settings.common import ModelSettings


@dataclasses.dataclass(frozen=True)
class Repair:
    """A held-out text: as it was written, as the model got it, and as the model put it back.

    Each has a string for every position, which is empty for a special token.
    """

    original: Sequence[str]
    shuffled: Sequence[str]
    restored: Sequence[str]
    places: Sequence[int]  # The positions of the selected tokens.

    @property
    def is_right(self) -> bool:
        return self.restored == self.original

    @property
    def odds_of_a_guess(self) -> float:
        """The probability of guessing the original order of the selected tokens.

        The guess is among all their distinct orders, except the shuffled one that the model was
        given.
        """
        repeats = collections.Counter(self.original[place] for place in self.places).values()
        orders = math.factorial(len(self.places)) // math.prod(map(math.factorial, repeats))
        return 1 / (orders - 1)

    @property
    def is_easy_to_read(self) -> bool:
        """Whether the text is plain sentences in which only whole words moved.

        The model's answer is not looked at, so the examples are not picked for being right.
        """
        text = "".join(self.original).replace("##", "")
        is_plain = re.fullmatch(r"[^\W\d_]+([,.，。、][^\W\d_]+)*[.。]", text)
        moved = [self.original[place] for place in self.places]
        return bool(is_plain) and len(moved) >= 3 and all(map(str.isalpha, moved))

    def lines(self) -> Iterator[str]:
        rows = [("Shuffled", self.shuffled, ""), ("Restored", self.restored, "  (right)")]
        if not self.is_right:
            rows[1:] = [("Restored", self.restored, "  (wrong)"), ("Original", self.original, "")]
        for title, tokens, verdict in rows:
            marked = (f"«{token}»" if i in self.places else token for i, token in enumerate(tokens))
            text = " ".join(filter(None, marked))
            text = re.sub(r" ##| (?=[,.])", "", text)
            yield textwrap.fill(f"{title}: {text}{verdict}", 100, subsequent_indent=" " * 10)


def held_out_repairs(model_dir: str, eval_file: str, rows: int = 1024) -> list[Repair]:
    """A `Repair` for each of the file's first `rows` whose text the shuffle changed, in order."""
    source = sources.open_source(model_dir)
    config, vocabulary = resolution.resolve_with_vocabulary(ModelSettings(), source)
    model = PerLM(config)
    loading.assign(source, model)
    batch = first_rows(eval_file, rows)
    logits = model.position_head(model.encoder.encode(batch)[-1], batch["perlm_positions"], batch)
    frame, repairs = (vocabulary.special.cls, vocabulary.special.sep), []

    def words(ids: np.ndarray) -> list[str]:
        return ["" if x in frame else vocabulary.text_of(x) for x in ids.tolist()]

    for row, scores in enumerate(np.asarray(logits)):
        used, ids = batch["perlm_weights"][row] > 0, batch["input_ids"][row]
        places, shuffled = batch["perlm_positions"][row][used], ids[batch["input_mask"][row] > 0]
        original, restored = shuffled.copy(), shuffled.copy()
        original[places] = shuffled[batch["perlm_labels"][row][used]]
        if (original != shuffled).any():
            restored[places] = _likeliest_other_order(scores[used][:, places], shuffled[places])
            repairs.append(Repair(words(original), words(shuffled), words(restored), list(places)))
    return repairs


def _likeliest_other_order(scores: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """The best-scoring order of `tokens` that differs from the given one.

    At least one position must change its token. Each position in turn is forbidden its own token,
    the assignment problem is solved, and the best of those solutions wins.
    """
    options = []
    for place, token in enumerate(tokens):
        allowed = scores.copy()
        allowed[place, tokens == token] = -np.inf
        options.append(scipy.optimize.linear_sum_assignment(allowed, maximize=True))
    _, choice = max(options, key=lambda option: scores[option].sum())
    return tokens[choice]


def lines_for(found: Sequence[Repair], count: int) -> Iterator[str]:
    """The lines that show `count` repairs: the easy-to-read ones first, then the others."""
    by_ending: dict[tuple[str, ...], Repair] = {}  # The records hold each text several times.
    for repair in sorted(found, key=lambda repair: not repair.is_easy_to_read):
        by_ending.setdefault(tuple(repair.original[-5:]), repair)
    for repair in list(by_ending.values())[:count]:
        yield from repair.lines()
        yield ""


def first_rows(eval_file: str, rows: int) -> dict[str, np.ndarray]:
    found = inspection.inspect(eval_file, "eval_file", {})
    return next(stream.evaluation_batches(found, min(rows, sum(found.counts))).as_numpy_iterator())
