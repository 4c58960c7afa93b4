"""Logs sample records and statistics, so that the user can see what was created."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from pert_lib import objective_kinds
from pert_lib.data.examples import serialization
from pert_lib.data.examples.making import RecordRecipe
from pert_lib.messages import counted, log
from pert_lib.text.vocabulary import Vocabulary

_TOKENS_SHOWN = 64
# Warn if this share of NSP pairs is random. On ordinary text, BERT's rule gives a little over half.
_MOSTLY_RANDOM = 0.8


@dataclasses.dataclass
class Tally:
    """Running totals of a job. `records` counts training (False) and held-out (True) records."""

    records: collections.Counter[bool] = dataclasses.field(default_factory=collections.Counter)
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    examples: list[np.ndarray] = dataclasses.field(default_factory=list)

    def add(self, held_out: bool, records: int, counts: Mapping[str, int]) -> None:
        self.records[held_out] += records
        self.counts += collections.Counter(counts)


def log_resumed(chunks: int) -> None:
    if chunks:
        log.info("Resuming: %s chunk(s) were finished already.", f"{chunks:,}")


def log_corpus(read: collections.Counter[str], counts: collections.Counter[str]) -> None:
    """Logs the size of the corpus. `read` comes from the loader, `counts` from `ExampleMaker`."""
    dropped = (
        counted(read[f"{kind}_documents"], f"{kind} document(s)")
        for kind in ("empty", "repeated")
        if read[f"{kind}_documents"]
    )
    log.info(
        "Used %s with %s tokens, of which %.2f%% are [UNK]. Dropped %s.",
        counted(read["documents"] - read["repeated_documents"], "document(s)"),
        f"{counts['tokens']:,}",
        100 * counts["unknown"] / counts["tokens"],
        " and ".join(dropped) or "nothing",
    )


def log_examples(records: Iterable[np.ndarray], vocabulary: Vocabulary) -> None:
    for record in records:
        values = serialization.parse(record.tobytes())
        shown = values["input_ids"][: sum(values["input_mask"])]
        objective = objective_kinds.of_features(values) or objective_kinds.DEFAULT
        positions, answers, weights = (values[name] for name in objective.targets)
        if objective.permutes:
            answers = [shown[label] for label in answers]
        slots = zip(positions, answers, weights, strict=True)
        originals = {position: answer for position, answer, weight in slots if weight}
        for title, swaps in (("Original", originals), ("   Input", {})):
            tokens = [vocabulary.tokens[swaps.get(i, token)] for i, token in enumerate(shown)]
            marked = [f"«{token}»" if i in originals else token for i, token in enumerate(tokens)]
            rest = " …" if len(marked) > _TOKENS_SHOWN else ""
            log.info("%s: %s%s", title, " ".join(marked[:_TOKENS_SHOWN]), rest)


def log_shares(counts: collections.Counter[str], recipe: RecordRecipe, level: int) -> None:
    sizes = range(1, len(recipe.ngram_shares) + 1)
    ngrams = [counts[f"{size}-grams"] for size in sizes]
    padding = counts["padding"] / counts["positions"]
    log.log(
        level,
        "Selected %.2f%% of the tokens, and kept %.2f%% of those as they were on purpose.",
        100 * counts["selected"] / counts["text"],
        100 * counts["kept"] / max(counts["selected"], 1),
    )
    shares = " / ".join(f"{count / max(sum(ngrams), 1):.1%}" for count in ngrams)
    if not recipe.permutation_rule:  # A rule need not use the n-grams that were selected.
        log.log(level, "N-grams of %s words: %s.", " / ".join(map(str, sizes)), shares)
    can_pack = padding > 0.2 and not recipe.kind.next_sentence and not recipe.pack_sequences
    log.log(
        level, "Padding: %.1f%%.%s", 100 * padding, " `pack_sequences` would fill it." * can_pack
    )
    if counts["pairs"]:
        _log_next_sentences(counts)


def _log_next_sentences(counts: collections.Counter[str]) -> None:
    share = counts["random_pairs"] / counts["pairs"]
    said = f'{share:.1%} of the records are "random next"'
    if share < _MOSTLY_RANDOM:
        log.info("%s.", said)
    elif counts["one_sentence_documents"] > counts["documents"] / 2:
        log.warning(
            "%s, because most documents are one sentence, which has no true next one. A blank "
            "line ends a document: put one only there, or use `objective=mlm_no_nsp`.",
            said,
        )
    else:
        log.warning(
            "%s, because few rows have room for two sentences of one document. Put one sentence "
            "on each line, raise `max_seq_length`, or use `objective=mlm_no_nsp`.",
            said,
        )
