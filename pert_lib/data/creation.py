"""Turns text files into shuffled shards of records, in memory independent of the corpus size."""

import collections
import contextlib
import dataclasses
import importlib.util
import itertools
import logging
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from pert_lib import files
from pert_lib.data.corpus import duplicates, loader, sides
from pert_lib.data.corpus.loader import Document
from pert_lib.data.examples import distractors, permuter
from pert_lib.data.examples.making import Chunk, ExampleMaker, RecordRecipe
from pert_lib.data.examples.segmentation import Segmenter
from pert_lib.data.records import report, shards
from pert_lib.data.runners import work_folder
from pert_lib.data.runners.local_job import LocalJob
from pert_lib.messages import UserError, listing, log
from pert_lib.terminal import Progress
from pert_lib.text.vocabulary import Vocabulary, check_unknown_rate

if TYPE_CHECKING:
    from pert_lib.data.runners.beam_job import BeamJob

# The paths of the training shards (under False) and of the held-out shards (under True).
_Destinations = Mapping[bool, Sequence[str]]
# The size of a chunk, summed over its `dupe_factor` copies. This bounds a worker's memory.
_CHUNK_CHARACTERS = 2_500_000
_MIN_CHUNK_CHARACTERS = 50_000


@dataclasses.dataclass(frozen=True)
class CorpusOptions:
    """How to read the text, and where the work is done."""

    input_file: str
    input_format: str
    text_field: str
    segmenter: str
    ltp_model: str | None
    eval_fraction: float
    num_workers: int
    deduplicate: bool = False
    beam_options: str | None = None
    work_dir: str | None = None
    max_unknown: float = 1.0
    longest_document: int | None = None  # In characters. See `loader.divided`.


def create_records(
    reading: CorpusOptions,
    recipe: RecordRecipe,
    vocabulary: Vocabulary,
    train_paths: Sequence[str],
    eval_paths: Sequence[str],
    is_for_one_run: bool = False,
) -> collections.Counter[str]:
    """Writes either all the shards or none. Returns the counts that the `report` module logs.

    Little is shown of records that a training run makes for itself, which `is_for_one_run` says.
    """
    inputs = files.expand(reading.input_file, "input_file")
    shards.check_destinations([*train_paths, *eval_paths], inputs)
    if not recipe.kind.permutes and vocabulary.special.mask is None:
        raise UserError(f"`objective={recipe.objective}` needs [MASK] in `vocab_file`.")
    if recipe.permutation_rule:  # A mistyped name is refused before any text is read.
        permuter.load_rule(recipe.permutation_rule)
    named = {False: train_paths, True: eval_paths}
    destinations = {held_out: paths for held_out, paths in named.items() if paths}
    folder = work_folder.choose(train_paths[0], reading.work_dir, not reading.beam_options)
    read: collections.Counter[str] = collections.Counter()

    level = logging.DEBUG if is_for_one_run else logging.INFO
    share = reading.eval_fraction if eval_paths else 0
    with (
        shards.Writer([*train_paths, *eval_paths], recipe, vocabulary) as writer,
        work_folder.kept(folder, level),
        _job(reading, folder, destinations, recipe.random_seed) as job,
    ):
        with contextlib.closing(_read(inputs, reading, recipe, read)) as documents:
            opening = list(itertools.islice(documents, 1))
            division = shards.division(sum(map(sides.key_of, opening)), share, train_paths[0])
            writer.recipe = recipe = dataclasses.replace(recipe, division=division)
            chunks = _chunks(itertools.chain(opening, documents), recipe, share)
            if recipe.kind.next_sentence:
                chunks = distractors.supply(chunks)
            head = list(itertools.islice(chunks, 3))
            lines = (line for chunk in head for part in chunk.documents for line in part.lines)
            sample = list(itertools.islice(lines, 2000))
            ids = vocabulary.tokenizer.encode_batch([line[:500] for line in sample]).ids
            unknown = int((ids == vocabulary.special.unknown).sum())
            # Check a sample for too many [UNK] tokens, so that a wrong vocabulary fails at once and
            # not after hours of work.
            if unknown > reading.max_unknown * len(ids):
                check_unknown_rate(unknown, len(ids), reading.max_unknown)
            segmenter = Segmenter.choose(reading.segmenter, reading.ltp_model, sample)
            maker = ExampleMaker(recipe, vocabulary, segmenter)
            tally = job.make(maker, itertools.chain(head, chunks))
        _check_enough(tally, inputs, destinations)
        if recipe.permutation_rule and not tally.counts["selected"]:
            raise UserError("`permutation_rule` returned no position to predict, in any row.")
        check_unknown_rate(tally.counts["unknown"], tally.counts["tokens"], reading.max_unknown)
        with Progress("Writing", tally.records.total(), "records") as bar:
            job.write(writer, bar.update)
        # Give the shards their final names before the work folder is removed.
        writer.close()

    if not is_for_one_run:
        report.log_examples(tally.examples, vocabulary)
    report.log_corpus(read, tally.counts)
    for held_out, paths in destinations.items():
        log.log(level, "Wrote %s records to %s.", f"{tally.records[held_out]:,}", listing(paths, 3))
    report.log_shares(tally.counts, recipe, level)
    return tally.counts


def _job(
    reading: CorpusOptions, folder: str, destinations: _Destinations, seed: int
) -> "LocalJob | BeamJob":
    if not reading.beam_options:
        return LocalJob(folder, destinations, seed, reading.num_workers)
    if not importlib.util.find_spec("apache_beam"):
        raise UserError(
            "`beam_options` needs Apache Beam. In this project's folder: pip install '.[beam]'"
        )
    # On import, Beam warns that the BigQuery client is missing. Hide that warning, because users
    # would take it for the cause of any later error.
    logging.root.addFilter(lambda record: "bigquery client" not in str(record.msg))
    from pert_lib.data.runners.beam_job import BeamJob

    return BeamJob(folder, destinations, seed, reading.beam_options)


def _read(
    inputs: Sequence[str],
    reading: CorpusOptions,
    recipe: RecordRecipe,
    counts: collections.Counter[str],
) -> Generator[Document, None, None]:
    # A pipe has no size, so the progress bar may have no total.
    size = sum(found.length for found in map(files.stat, inputs) if found)
    with Progress("Reading", size or None, "bytes") as bar:
        documents = loader.read_documents(
            inputs,
            reading.input_format,
            reading.text_field,
            bar.update,
            counts=counts,
            # A document of one sentence has no true next sentence.
            lone_lines="paragraphs" if recipe.kind.next_sentence else "any",
        )
        if reading.deduplicate:
            documents = duplicates.drop(documents, counts)
        limit = reading.longest_document
        yield from loader.divided(documents, limit) if limit else documents


def _check_enough(tally: report.Tally, inputs: Sequence[str], destinations: _Destinations) -> None:
    if not tally.counts["tokens"]:
        raise UserError(f"`input_file` holds no text: {listing(inputs)}.")
    if not all(tally.records[held_out] for held_out in destinations):
        raise UserError(
            "Setting text aside needs at least two documents that differ, one to train on and one "
            "to evaluate on. In plain text, a blank line ends a document."
        )
    for held_out, paths in destinations.items():
        if (count := tally.records[held_out]) < len(paths):
            raise UserError(f"{count} records cannot fill {len(paths)} shards. Ask for fewer.")


def _chunks(
    documents: Iterable[Document], recipe: RecordRecipe, eval_fraction: float
) -> Iterator[Chunk]:
    limit = max(_CHUNK_CHARACTERS // max(recipe.dupe_factor, 5), _MIN_CHUNK_CHARACTERS)
    indices = itertools.count()
    waiting: dict[bool, list[Document]] = collections.defaultdict(list)
    sizes: collections.Counter[bool] = collections.Counter()
    for held_out, document in sides.of(documents, eval_fraction):
        waiting[held_out].append(document)
        # Count a short document as `max_seq_length` characters, because it is padded to a full row.
        sizes[held_out] += max(sum(map(len, document.lines)), recipe.max_seq_length)
        if sizes[held_out] >= limit:
            yield Chunk(next(indices), held_out, waiting.pop(held_out))
            del sizes[held_out]
    for held_out, rest in waiting.items():
        yield Chunk(next(indices), held_out, rest)
