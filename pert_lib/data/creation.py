"""From text files to shuffled shards of records, in flat memory."""

import collections
import contextlib
import dataclasses
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from pert_lib import files
from pert_lib.data import corpus, holdout, report, shards, strangers, workers
from pert_lib.data.corpus import Document
from pert_lib.data.disk_shuffle import DiskShuffle
from pert_lib.data.examples import Chunk, ExampleMaker, Recipe
from pert_lib.data.segmentation import Segmenter
from pert_lib.messages import UserError, listing, log
from pert_lib.text.vocabulary import Vocabulary

_CHUNK_CHARACTERS = 2_500_000  # Over all copies. It bounds a worker's memory.
_MIN_CHUNK_CHARACTERS = 50_000


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read the text."""

    input_file: str
    input_format: str
    text_field: str
    segmenter: str
    ltp_model: str | None
    eval_fraction: float
    num_workers: int


def create_records(
    reading: Reading,
    recipe: Recipe,
    vocabulary: Vocabulary,
    train_paths: Sequence[str],
    eval_paths: Sequence[str],
) -> collections.Counter[str]:
    """Writes every shard or none. Returns the counts that `report` describes."""
    inputs = files.expand(reading.input_file, "input_file")
    shards.check_destinations([*train_paths, *eval_paths], inputs)
    if not recipe.described.permutes and "[MASK]" not in vocabulary.tokenizer.vocab:
        raise UserError(f"`objective={recipe.objective}` needs [MASK] in `vocab_file`.")
    destinations = {False: train_paths, True: eval_paths}
    counts: collections.Counter[str] = collections.Counter()
    examples: list[np.ndarray] = []

    with contextlib.ExitStack() as stack:
        writer = stack.enter_context(shards.Writer([*train_paths, *eval_paths], recipe, vocabulary))
        piles = {
            held_out: stack.enter_context(DiskShuffle([recipe.random_seed % 2**64, held_out]))
            for held_out, paths in destinations.items()
            if paths
        }
        size = sum(found.length for found in map(files.stat, inputs) if found)  # A pipe has none.
        with _progress("Reading", size or None, "B") as bar:
            documents = corpus.read_documents(
                inputs, reading.input_format, reading.text_field, bar.update
            )
            chunks = _chunks(documents, recipe, reading.eval_fraction if eval_paths else 0)
            if recipe.described.next_sentence:
                chunks = strangers.supply(chunks)
            head = list(itertools.islice(chunks, 3))
            sample = [line for chunk in head for part in chunk.documents for line in part.lines]
            segmenter = Segmenter.choose(reading.segmenter, reading.ltp_model, sample[:2000])
            maker = ExampleMaker(recipe, vocabulary, segmenter)
            processes = reading.num_workers if len(head) > 2 else 1
            for done in workers.ordered_map(maker, itertools.chain(head, chunks), processes):
                if len(done.records):
                    examples = examples or list(done.records[:3].copy())
                    piles[done.held_out].add(done.records)
                    counts += done.counts

        if not counts["tokens"]:
            raise UserError(f"`input_file` holds no text: {listing(inputs)}.")
        if not all(pile.count for pile in piles.values()):
            raise UserError(
                "`eval_output_file` needs at least two documents, one to train on and one to set "
                "aside. In plain text, a blank line ends a document."
            )
        with _progress("Writing", sum(pile.count for pile in piles.values()), " records") as bar:
            for held_out, pile in piles.items():
                writer.write(destinations[held_out], pile.drain(), pile.count, bar.update)

    report.log_examples(examples, vocabulary)
    for held_out, pile in piles.items():
        log.info("Wrote %s records to %s.", f"{pile.count:,}", listing(destinations[held_out], 3))
    report.log_shares(counts, recipe)
    vocabulary.warn_if_unsuited(counts["unknown"], counts["tokens"])
    return counts


def _chunks(documents: Iterable[Document], recipe: Recipe, eval_fraction: float) -> Iterator[Chunk]:
    limit = max(_CHUNK_CHARACTERS // max(recipe.dupe_factor, 5), _MIN_CHUNK_CHARACTERS)
    indices = itertools.count()
    waiting: dict[bool, list[Document]] = collections.defaultdict(list)
    sizes: collections.Counter[bool] = collections.Counter()
    share = holdout.Share(eval_fraction)
    for document in documents:
        held_out = share.takes(document)
        waiting[held_out].append(document)
        # However short it is, a document takes a whole row.
        sizes[held_out] += max(sum(map(len, document.lines)), recipe.max_seq_length)
        if sizes[held_out] >= limit:
            yield Chunk(next(indices), held_out, waiting.pop(held_out))
            del sizes[held_out]
    share.check()
    for held_out, rest in waiting.items():
        yield Chunk(next(indices), held_out, rest)


@contextlib.contextmanager
def _progress(title: str, total: int | None, unit: str) -> Iterator[tqdm.tqdm]:
    is_terminal = sys.stderr.isatty()
    pause = 0.2 if is_terminal else 10
    with (
        tqdm.tqdm(
            desc=title, total=total, unit=unit, unit_scale=True, mininterval=pause, delay=pause
        ) as bar,
        logging_redirect_tqdm([log]) if is_terminal else contextlib.nullcontext(),
    ):
        yield bar
