"""Word order recovery (paper, section 4.6).

A span in error is tagged B I... E...: putting its E words before the others mends it. The unit
is the word in English and the character in Chinese, as in the paper's example.
"""

import dataclasses
import itertools
import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from pert_lib.data import corpus, holdout
from pert_lib.data.segmentation import Segmenter
from pert_lib.messages import UserError, log
from pert_lib.tasks import plain_texts, tagging
from pert_lib.tasks.tagging import Sentence
from pert_lib.tasks.task import Features, Setup, Split
from pert_lib.text import parquet
from pert_lib.text.lines import numbered, peek

LABELS = ("O", "B", "I", "E")
Span = tuple[int, int, int]  # The first word, the first E, and the end.
_MAY_FOLLOW = {"O": "OB", "B": "IE", "I": "IE", "E": "OBE"}
_WORDS_PER_ERROR = 15


@dataclasses.dataclass(frozen=True)
class Errors:
    """How examples are made."""

    input_format: str = "auto"
    text_field: str = "text"
    segmenter: str = "auto"
    ltp_model: str | None = None
    error_rate: float = 0.8
    max_span_words: int = 4
    dupe_factor: int = 1
    eval_fraction: float = 0.0
    random_seed: int = 0


def spans_in(tags: Sequence[str]) -> list[Span]:
    return [(m.start(), m.start(1), m.end()) for m in re.finditer("BI*(E+)", "".join(tags))]


def swap(sentence: Sentence, spans: Sequence[Span]) -> str:
    """The text with the two parts of each span exchanged. Spacing stays where it was."""
    text, pieces, done = sentence.text, [], 0
    for first, middle, end in spans:
        (a, b), (c, d) = sentence.characters(first, middle), sentence.characters(middle, end)
        pieces += [text[done:a], text[c:d], text[b:c], text[a:b]]
        done = d
    return "".join(pieces) + text[done:]


def corrupt(text: str, segmenter: Segmenter, errors: Errors, rng: random.Random) -> Sentence:
    """Moves one word to the other end of each of a few spans, and tags the result."""
    clean = Sentence.from_text(text)
    edges = list(range(len(clean.words) + 1))  # Of the words that may move, in units.
    if segmenter.applies_to(text):
        boundaries = set(segmenter.boundaries(text))
        edges = [i for i, start in enumerate(clean.starts) if not i or start in boundaries]
        edges.append(len(clean.words))
    count = len(edges) - 1
    wanted = (
        rng.randint(1, 1 + count // _WORDS_PER_ERROR) if rng.random() < errors.error_rate else 0
    )
    spans: list[Span] = []
    words, tags = list(clean.words), ["O"] * len(clean.words)
    for _ in range(8 * wanted if count > 1 else 0):
        size = rng.randint(2, min(errors.max_span_words, count))
        at = rng.randint(0, count - size)
        first, middle, end = edges[at], edges[at + rng.choice((1, size - 1))], edges[at + size]
        moved = words[middle:end] + words[first:middle]
        is_free = set(tags[first:end]) == {"O"} and moved != words[first:end]
        if is_free and all(word[0].isalnum() for word in moved):
            spans.append((first, middle, end))
            words[first:end] = moved
            tags[first:end] = ["B", *"I" * (end - middle - 1), *"E" * (middle - first)]
            if len(spans) == wanted:
                break
    wrong = Sentence.from_text(swap(clean, sorted(spans)))
    if wrong.words != words:  # Two Latin words in Chinese text ran together.
        wrong, tags = clean, ["O"] * len(words)
    return dataclasses.replace(wrong, tags=tags)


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


class WordOrder(tagging.Tagging):
    job = "word_order"
    fixed_labels = LABELS
    block_size = 2048

    def __init__(self, errors: Errors | None = None, train_file: str | None = None) -> None:
        """Given `train_file`, the dev split is `errors.eval_fraction` of that file's documents."""
        self._errors, self._train_file = errors or Errors(), train_file
        self._read: dict[str, list[corpus.Document]] = {}

    def read(self, split: Split) -> list[Sentence]:
        errors, is_training = self._errors, split.name == "train"
        shares_file = self._train_file and (is_training or (split.name == "dev" and not split.path))
        path = self.locate(
            dataclasses.replace(split, path=self._train_file) if shares_file else split
        )
        if not split.labelled:
            return list(map(Sentence.from_text, self._texts_to_mend(path)))
        if errors.input_format == "tagged":
            return tagging.read_columns(
                path, lambda tag: tag.upper() if tag.upper() in LABELS else None, "O, B, I or E"
            )

        documents = self._documents(path)
        if shares_file:
            documents = self._share_of(documents, is_training, path)
        texts = [sentence for document in documents for sentence in document.sentences()]
        segmenter = Segmenter.choose(errors.segmenter, errors.ltp_model, texts[:2000])
        # Every run is scored on the same errors.
        rng = random.Random(errors.random_seed if is_training else "evaluation")
        copies = itertools.chain.from_iterable([texts] * (errors.dupe_factor if is_training else 1))
        return [corrupt(text, segmenter, errors, rng) for text in copies]

    def stream(self, split: Split) -> Iterable[Sentence]:
        if split.labelled:
            return self.read(split)
        return map(Sentence.from_text, self._texts_to_mend(self.locate(split)))

    def _texts_to_mend(self, path: str) -> Iterator[str]:
        head, lines = peek(numbered(path), 200)
        is_plain = self._errors.input_format in ("sentences", "paragraphs", "lines")
        is_table = self._errors.input_format in ("csv", "tsv") or plain_texts.is_table(path, head)
        if not parquet.is_parquet(path) and (is_plain or not is_table):
            return plain_texts.from_lines(path, lines)
        field = self._errors.text_field
        rows = plain_texts.from_table(path, lines, field, "`input_format=sentences`")
        return (text.replace("\n", " ") for text, _ in rows)  # Each result takes one line.

    def _documents(self, path: str) -> list[corpus.Document]:
        """Reads a file once, since it may be a pipe that holds two splits."""
        if path not in self._read:
            reading = self._errors.input_format, self._errors.text_field
            self._read[path] = list(corpus.read_documents([path], *reading, needs_documents=False))
        return self._read[path]

    def _share_of(
        self, documents: list[corpus.Document], is_training: bool, path: str
    ) -> list[corpus.Document]:
        share = holdout.Share(self._errors.eval_fraction)
        held_out = list(filter(share.takes, documents))
        if not is_training:
            if not held_out:
                raise UserError(f"{path} has no second document to set aside. Give `eval_file`.")
            share.check()
            return held_out
        # A fair share stays aside even with no `do_eval`, for a later one. An unfair one cannot
        # be scored, so it is trained on.
        if share.is_far_off:
            log.warning(
                "Every document is trained on, since no fair share can be set aside. A run that "
                "began with %.0f%% of the text set aside cannot resume.", 100 * share.actual,
            )  # fmt: skip
        if share.is_far_off or not held_out:
            return documents
        log.info("%.1f%% of the text is set aside (`eval_fraction`).", 100 * share.actual)
        return [document for document in documents if not document.is_held_out(share.wanted)]

    def can_keep(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool:
        return sorted(head_labels) == sorted(LABELS)

    def encode(
        self, examples: Sequence[Sentence], setup: Setup, training: bool = False
    ) -> Features:
        if not self.can_keep(setup.labels, LABELS):
            raise UserError(
                "This model tags something else than word order. Train one with run_wor.py."
            )
        return super().encode(examples, setup, training)

    def decode(
        self, examples: Sequence[Sentence], features: Features, logits: Sequence[np.ndarray]
    ) -> list[list[str]]:
        by_word = self.word_logits(examples, features, logits)
        return [best_tags(scores, features.setup.labels) for scores in by_word]

    def score(
        self, examples: Sequence[Sentence], predictions: Sequence[Sequence[str]], setup: Setup
    ) -> dict[str, float]:
        right = gold = guessed = mended = shown = 0
        for sentence, tags in zip(examples, predictions, strict=True):
            wanted, found = spans_in(sentence.tags or ()), spans_in(tags)
            right += len(set(wanted) & set(found))
            gold, guessed = gold + len(wanted), guessed + len(found)
            mended += swap(sentence, wanted) == swap(sentence, found)
            if wanted and shown < 3 and len(sentence.words) < 20:
                shown += 1
                log.info("   Given: %s\nRepaired: %s", sentence.text, swap(sentence, found))
        return {
            "precision": right / max(guessed, 1),
            "recall": right / max(gold, 1),
            "f1": 2 * right / max(gold + guessed, 1),
            "sentence_accuracy": mended / len(examples),
        }

    def outputs(
        self, examples: Sequence[Sentence], predictions: Sequence[Sequence[str]], setup: Setup
    ) -> Mapping[str, str]:
        pairs = zip(examples, predictions, strict=True)
        return {
            "corrected.txt": "".join(swap(s, spans_in(tags)) + "\n" for s, tags in pairs),
            "test_predictions.txt": tagging.format_columns(examples, predictions),
        }
