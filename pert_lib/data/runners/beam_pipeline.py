"""The Beam pipeline: makes each chunk's records, distributes them to shards, and writes those.

A runner may repeat any step, and may even run two copies at once. So each step writes its files
atomically, and they have either the same content every time or a unique name. Counts are passed as
pipeline elements, which a runner delivers exactly once. Beam's metrics have no such guarantee.
"""

import dataclasses
import itertools
import pickle
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import numpy as np

from pert_lib import files
from pert_lib.data.examples.making import ChunkRecords, ExampleMaker
from pert_lib.data.records import report, shards
from pert_lib.messages import UserError

TEXT, RECORDS = ".text", ".records"  # A chunk's two files are named by its key and these.

_Block = tuple[int, int, bytes]  # A chunk's index, the size of a record, and some of its records.
_Made = tuple[int, str, bool, int, dict[str, int]]  # Index, key, held out, records, counts.
_Numbered = tuple[int, str, int]  # Index, key, and the number of its first record.
_Written = tuple[tuple[bool, int], str]  # Held out and the shard's number, and its path.
_ALL = 0  # The single key under which GroupByKey gathers all elements.
# The chunks are grouped into at most this many tasks, which caps how many workers make records.
_MAX_PARTS = 4096


@dataclasses.dataclass(frozen=True)
class PipelinePlan:
    """What every step of the pipeline needs to know.

    Large objects are saved in the work folder instead, because runners limit a pipeline's size.
    """

    folder: str
    # The folder in which each shard is written, for training (False) and held-out (True) shards.
    attempts: Mapping[bool, Sequence[str]]
    seed: int
    # A unique prefix for this job's files. An earlier job whose launcher died may still be running,
    # and its results must not be mistaken for this job's.
    name: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex[:12])

    @property
    def attempt_folders(self) -> set[str]:
        return set(itertools.chain(*self.attempts.values()))

    def save(self, name: str, value: object) -> None:
        files.write(files.join(self.folder, name), pickle.dumps(value))

    def load(self, name: str) -> Any:
        path = files.join(self.folder, name)
        with files.reading(path), files.open_binary(path) as file:
            return pickle.loads(file.read())

    def records_of(self, key: str, maker: ExampleMaker) -> ChunkRecords:
        if files.is_file(files.join(self.folder, key + RECORDS)):
            return self.load(key + RECORDS)
        self.save(key + RECORDS, done := maker(self.load(key + TEXT)))
        return done


def build(pipeline: beam.Pipeline, plan: PipelinePlan, chunks: int) -> None:
    """Adds the steps to `pipeline`.

    They read NAME.maker, NAME.keys and each chunk's text from the work folder, and write NAME.tally
    and NAME.shards there, where NAME is `plan.name`. Only Create, ParDo and GroupByKey are used,
    because the Dask runner skips any other transform.
    """
    parts = min(max(chunks, 1), _MAX_PARTS)
    (
        pipeline
        | beam.Create(list(range(parts)))
        | "Make records" >> beam.ParDo(_MakeRecords(plan, parts))
        | "Gather counts" >> beam.GroupByKey()
        | "Number records" >> beam.FlatMap(_number_records, plan, parts)
        | "Spread records" >> beam.GroupByKey()
        | "Deal" >> beam.FlatMap(_deal, plan)
        | "Gather each shard" >> beam.GroupByKey()
        | "Write shard" >> beam.Map(_write_shard, plan)
        | "Gather shards" >> beam.GroupByKey()
        | "Report" >> beam.Map(_report_shards, plan)
    )


class _MakeRecords(beam.DoFn):
    def __init__(self, plan: PipelinePlan, parts: int) -> None:
        self._plan, self._parts = plan, parts

    def setup(self) -> None:
        plan = self._plan
        for folder in (plan.folder, *plan.attempt_folders):
            if not files.is_folder(folder):
                raise UserError(
                    f"Beam's workers cannot see {folder}. Put the outputs and `work_dir` in a "
                    "bucket, or on a disk that all of them share."
                )
        self._maker: ExampleMaker = plan.load(f"{plan.name}.maker")
        self._keys: list[str] = plan.load(f"{plan.name}.keys")

    def process(self, part: int) -> Iterator[tuple[int, _Made]]:
        for index in range(part, len(self._keys), self._parts):
            done = self._plan.records_of(key := self._keys[index], self._maker)
            yield _ALL, (index, key, done.held_out, len(done.records), dict(done.counts))


def _number_records(
    group: tuple[int, Iterable[_Made]], plan: PipelinePlan, parts: int
) -> Iterator[tuple[int, _Numbered]]:
    """Gives each chunk the number of its first record, so that the shards come out even."""
    tally = report.Tally()
    for index, key, held_out, records, counts in sorted(group[1]):
        if records:
            yield index % parts, (index, key, tally.records[held_out])
            tally.examples = tally.examples or list(plan.load(key + RECORDS).records[:3].copy())
        tally.add(held_out, records, counts)
    plan.save(f"{plan.name}.tally", tally)


def _deal(
    group: tuple[int, Iterable[_Numbered]], plan: PipelinePlan
) -> Iterator[tuple[tuple[bool, int], _Block]]:
    for index, key, first in group[1]:
        done: ChunkRecords = plan.load(key + RECORDS)
        count = len(plan.attempts[done.held_out])
        order = np.random.default_rng([plan.seed, 0, index]).permutation(len(done.records))
        for turn in range(min(count, len(order))):
            block = index, done.records.shape[1], done.records[order[turn::count]].tobytes()
            yield (done.held_out, (first + turn) % count), block


def _write_shard(
    element: tuple[tuple[bool, int], Iterable[_Block]], plan: PipelinePlan
) -> tuple[int, _Written]:
    """Shuffles a shard on the worker's disk and writes it. The blocks may arrive in any order."""
    (held_out, shard), blocks = element
    maker: ExampleMaker = plan.load(f"{plan.name}.maker")
    path = files.join(plan.attempts[held_out][shard], uuid.uuid4().hex)
    with tempfile.TemporaryFile() as scratch:
        starts = {}
        for index, size, data in blocks:
            starts[index] = range(scratch.tell(), scratch.tell() + len(data), size)
            with files.writing(f"to a worker's {tempfile.gettempdir()}"):
                scratch.write(data)
                scratch.flush()
        order = np.fromiter(itertools.chain(*(starts[x] for x in sorted(starts))), np.int64)
        np.random.default_rng([plan.seed, 1 + held_out, shard]).shuffle(order)

        def read(start: int) -> bytes:
            scratch.seek(start)
            return scratch.read(size)

        with shards.Writer([path], maker.recipe, maker.vocabulary, is_attempt=True) as writer:
            writer.write([path], map(read, order), len(order), lambda _: None)
    return _ALL, ((held_out, shard), path)


def _report_shards(group: tuple[int, Iterable[_Written]], plan: PipelinePlan) -> None:
    plan.save(f"{plan.name}.shards", dict(group[1]))
