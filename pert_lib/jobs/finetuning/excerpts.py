"""Finds out whether long texts show their labels only at one end, as a verdict or a subject does.

Those few tokens are lost in the mean of a long text, and from a small file a model does not learn
where to look. So linear models of the texts' beginnings and ends compete with one of the whole
texts. They read the mean of the word embeddings, which takes no pass through the encoder.

Shapes: E examples, H the width of an embedding, C outputs.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pert_lib.checkpoints.sources import Source
from pert_lib.messages import log
from pert_lib.tasks.classification.head import Classifier
from pert_lib.tasks.classification.settings import ClassificationSettings
from pert_lib.tasks.classification.task import KEPT_END, Classification
from pert_lib.tasks.features import Setup
from pert_lib.tasks.heads import HEADS
from pert_lib.tasks.settings import TaskSettings
from pert_lib.tasks.task import Task

_LENGTHS = (32, 64, 128)
_LONG = 128  # Texts are long if their median has this many tokens.
# From more rows, training may learn what a linear model cannot see in the rest of the text.
_MOST_ROWS = 5000
_FEWEST_ROWS, _SAMPLE = 100, 2000
_MOST_LABELS = 1000  # Memory grows with the rows times the labels.
_PENALTIES = np.logspace(-1, 3, 9)  # For vectors whose length is about 1.
# Leaving text out is a risk, so an excerpt must win clearly. It must explain this share of the
# labels' variance, and twice as much as the whole text does, and lead by three standard errors.
_LEAST_EXPLAINED, _TIMES_AS_MUCH, _STANDARD_ERRORS = 0.02, 2, 3
_EMBEDDINGS = "bert/embeddings/word_embeddings"


class Excerpt(NamedTuple):
    long_texts: str  # "head" or "tail"
    max_seq_length: int

    def outer_half(self, ids: np.ndarray) -> np.ndarray:
        """The tokens by which an excerpt is judged.

        The other half is a margin, for texts whose telling part is longer than most.
        """
        half = self.max_seq_length // 2
        return ids[:half] if self.long_texts == "head" else ids[-half:]


def choose(
    task: Task, settings: TaskSettings, examples: Sequence[Any], setup: Setup, source: Source
) -> tuple[TaskSettings, Setup]:
    """If an excerpt wins, makes the task read only that, and changes the settings to say so."""
    if not (
        isinstance(task, Classification)
        and isinstance(settings, ClassificationSettings)
        and _should_compare(settings, examples, setup, source)
        and (excerpt := _best_excerpt(task, examples, setup, source.arrays[_EMBEDDINGS]))
    ):
        return settings, setup
    log.info(
        "Reading only the %s %d tokens of each text: in a quick test, they predict the labels far "
        "better than the whole text. New texts must be laid out alike. For a model that reads "
        "everything, train with `long_texts=windows`.",
        KEPT_END[excerpt.long_texts],
        excerpt.max_seq_length,
    )
    task.state = task.state.model_copy(update={"long_texts": excerpt.long_texts})
    # A length for the whole text has been chosen already, and `choosing` alone would let it stand.
    settings = dataclasses.replace(settings.choosing(excerpt._asdict()), **excerpt._asdict())
    return settings, dataclasses.replace(setup, max_seq_length=excerpt.max_seq_length)


def _should_compare(
    settings: TaskSettings, examples: Sequence[Any], setup: Setup, source: Source
) -> bool:
    """Whether this is a small file of single texts, and no flag says how to read them.

    A teacher labels more text for its student, whose file is therefore not small.
    """
    return (
        not any(map(settings.is_given, ("long_texts", "max_seq_length", "teacher")))
        and _FEWEST_ROWS <= len(examples) <= _MOST_ROWS
        and not any(example.text_b for example in examples)
        and len(setup.labels) <= _MOST_LABELS
        # Weights that do not fit the vocabulary are refused when they are loaded.
        and len(source.arrays.get(_EMBEDDINGS, ())) >= len(setup.vocabulary.tokens)
    )


def _best_excerpt(
    task: Classification, examples: Sequence[Any], setup: Setup, embeddings: np.ndarray
) -> Excerpt | None:
    sample = [examples[i] for i in np.random.default_rng(0).permutation(len(examples))[:_SAMPLE]]
    texts = list(setup.vocabulary.tokenizer.encode_batch([x.text_a for x in sample]).rows())
    if (usual_length := np.median(list(map(len, texts)))) < _LONG:
        return None
    head = HEADS[task.head]
    assert isinstance(head, Classifier)
    targets = head.as_outputs(task.targets(sample, setup.labels), len(setup.labels))
    lengths = [x for x in _LENGTHS if 2 * x <= min(usual_length, setup.max_seq_length)]
    excerpts = [Excerpt(way, length) for length in lengths for way in KEPT_END]
    errors = {
        x: _held_out_errors(list(map(x.outer_half, texts)), targets, embeddings) for x in excerpts
    }
    of_whole = _held_out_errors(texts, targets, embeddings)
    log.debug(
        "The share of the labels' variance that a linear model explains. All the text: %.3f, %s.",
        1 - of_whole.mean(),
        ", ".join(f"{way} {length}: {1 - x.mean():.3f}" for (way, length), x in errors.items()),
    )
    winners = [x for x in excerpts if _wins_clearly(errors[x], of_whole)]
    is_one_end = len({x.long_texts for x in winners}) == 1
    return min(winners, key=lambda x: errors[x].mean()) if is_one_end else None


def _held_out_errors(
    texts: Sequence[np.ndarray], targets: np.ndarray, embeddings: np.ndarray
) -> np.ndarray:
    """Each example's squared error [E], under a ridge regression on all the other examples.

    `texts` are token ids, and `targets` are [E, C]. The unit is the variance of the targets, so a
    model that ignores the text has a mean error of 1.
    """
    import sklearn.linear_model  # It takes most of a second, and short texts do not need it.

    vectors = np.array([embeddings[ids].sum(0) / max(len(ids), 1) for ids in texts])  # [E, H]
    ridge = sklearn.linear_model.RidgeCV(_PENALTIES, store_cv_results=True)
    ridge.fit(_standardized(vectors), _standardized(targets))
    errors = ridge.cv_results_.reshape(len(texts), -1, len(_PENALTIES)).sum(1)  # [E, penalties]
    return errors[:, errors.mean(0).argmin()]


def _standardized(rows: np.ndarray) -> np.ndarray:
    """Centres the rows, and scales them all alike, to a mean squared length of 1."""
    centred = rows - rows.mean(0, dtype=np.float64)
    return centred / (np.sqrt(np.square(centred).sum(1).mean()) or 1)


def _wins_clearly(of_excerpt: np.ndarray, of_whole: np.ndarray) -> bool:
    """Compares two results of `_held_out_errors`."""
    lead = of_whole - of_excerpt
    is_significant = lead.mean() > _STANDARD_ERRORS * lead.std() / len(lead) ** 0.5
    needed = max(_TIMES_AS_MUCH * (1 - of_whole.mean()), _LEAST_EXPLAINED)
    return bool(is_significant and 1 - of_excerpt.mean() > needed)
