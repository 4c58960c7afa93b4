"""From a head's logits to whole spans, each with a confidence."""

from collections.abc import Mapping, Sequence

import numpy as np

from pert_lib.tasks.word_order.tags import Span, spans_in, tags_for

_MAY_FOLLOW = {"O": "OB", "B": "IE", "I": "IE", "E": "OBE"}


class Tags(list[str]):
    """Those of the spans with at least some confidence. `candidates` has the others too."""

    def __init__(self, candidates: Mapping[Span, float], length: int, least: float) -> None:
        super().__init__(tags_for((x for x in candidates if candidates[x] >= least), length))
        self.candidates = candidates


def best_tags(scores: np.ndarray, labels: Sequence[str]) -> list[str]:
    """The likeliest tags that form whole spans (Viterbi). `scores` is [words, labels]."""
    penalty = np.array([[0 if b in _MAY_FOLLOW[a] else -np.inf for b in labels] for a in labels])
    totals, came_from = penalty[labels.index("O")], []
    for row in scores:
        options = (totals + row)[:, None] + penalty
        came_from.append(options.argmax(0))
        totals = options.max(0)
    state, tags = labels.index("O"), []  # The sentence ends as if an O followed.
    for choices in reversed(came_from):
        state = choices[state]
        tags.append(labels[state])
    return tags[::-1]


def with_confidence(scores: np.ndarray, labels: Sequence[str]) -> dict[Span, float]:
    """The spans of `best_tags`, each with the geometric mean of its tags' probabilities."""
    tags = best_tags(scores, labels)
    chosen = scores[np.arange(len(tags)), [labels.index(tag) for tag in tags]]
    logs = chosen - np.logaddexp.reduce(scores, axis=1)
    return {span: float(np.exp(logs[span[0] : span[2]].mean())) for span in spans_in(tags)}
