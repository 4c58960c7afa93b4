"""Makes records with Apache Beam. This module is the part that runs on the launching machine.

The launcher reads the text and cuts it into the same chunks as a local job. That step is
sequential, because a document's number, and so its chunk and whether it is held out, depends on all
the text before it. The records do not pass through the launcher: workers write the shards, and the
launcher renames them once all are complete.
"""

import collections
import concurrent.futures
import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from pert_lib import files
from pert_lib.data.examples.making import Chunk, ExampleMaker
from pert_lib.data.records import report, shards
from pert_lib.data.runners import beam_pipeline, beam_runner, work_folder
from pert_lib.data.runners.beam_pipeline import RECORDS, TEXT
from pert_lib.files import storage
from pert_lib.messages import UserError, log

_LARGEST_SHARD = 500_000_000  # Spark refuses an element of 2 GB, and a shuffle makes copies.


class BeamJob(contextlib.ExitStack):
    def __init__(
        self, folder: str, destinations: Mapping[bool, Sequence[str]], seed: int, options: str
    ) -> None:
        super().__init__()
        self._destinations = destinations
        # Workers write each shard into a folder beside its final path. The work folder may be on
        # another disk, from which the shard could not be renamed.
        attempts = {
            held_out: [work_folder.beside(path, ".attempts") for path in paths]
            for held_out, paths in destinations.items()
        }
        self._plan = beam_pipeline.PipelinePlan(folder, attempts, seed % 2**64)
        self._runner = beam_runner.Runner(options, [folder, *self._plan.attempt_folders])
        for place in self._plan.attempt_folders:
            files.make_folder(place)
            self.callback(work_folder.remove, place)

    def make(self, maker: ExampleMaker, chunks: Iterator[Chunk]) -> report.Tally:
        plan, self._vocabulary = self._plan, maker.vocabulary
        found = set(files.names_in(plan.folder))
        keys = self._upload(work_folder.keyed(chunks, maker), found)
        for stale in found - {key + suffix for key in keys for suffix in (TEXT, RECORDS)}:
            files.remove(files.join(plan.folder, stale))
        report.log_resumed(sum(key + RECORDS in found for key in keys))
        plan.save(f"{plan.name}.maker", maker)
        plan.save(f"{plan.name}.keys", keys)
        log.info("Handing %s chunk(s) to Beam.", f"{len(keys):,}")
        if not keys:
            return report.Tally()
        if self._runner.holds_shards_in_memory:
            self._check_shard_size(plan.records_of(keys[0], maker).records.nbytes * len(keys))
        self._runner.run(plan, len(keys))
        tally: report.Tally = plan.load(f"{plan.name}.tally")
        if tally.records.total():
            self._runner.require(plan, "shards")
        return tally

    def _check_shard_size(self, expected: int) -> None:
        """Refuses shards too big for a worker's memory.

        `expected` is the total size in bytes. Chunks are about equal in size, so it is extrapolated
        from the first.
        """
        if (needed := math.ceil(expected / _LARGEST_SHARD)) > len(self._destinations[False]):
            raise UserError(
                f"The records will take about {expected / 1e9:,.1f} GB, and this runner holds a "
                f"whole shard in a worker's memory. Pass `num_shards={2 * needed}` or more."
            )

    def write(self, writer: shards.Writer, on_write: Callable[[int], object]) -> None:
        """Moves each shard to where `writer` would have written it."""
        written = self._plan.load(f"{self._plan.name}.shards")
        places = {
            path: written[held_out, index]
            for held_out, paths in self._destinations.items()
            for index, path in enumerate(paths)
        }

        def move(path: str) -> int:
            count = files.read_json_object(sidecar := shards.sidecar_path(places[path]))["records"]
            _stage(places[path], path)
            _stage(sidecar, shards.sidecar_path(path))
            return count

        on_write(sum(shards.map_concurrently(move, list(places))))
        digest, kind = self._vocabulary.digest, type(self._vocabulary)
        for path in {shards.vocabulary_path(x, digest, kind) for x in places}:
            files.write(path, self._vocabulary.text)

    def _upload(self, chunks: Iterator[tuple[str, Chunk]], found: set[str]) -> list[str]:
        keys = []
        pending: collections.deque[concurrent.futures.Future[None]] = collections.deque()
        with concurrent.futures.ThreadPoolExecutor(shards.CALLS_AT_ONCE) as pool:
            for key, chunk in chunks:
                keys.append(key)
                if key + TEXT not in found:
                    pending.append(pool.submit(self._plan.save, key + TEXT, chunk))
                if len(pending) > shards.CALLS_AT_ONCE:
                    pending.popleft().result()
        for upload in pending:
            upload.result()
        return keys


def _stage(finished: str, path: str) -> None:
    """Moves `finished` to the temporary name that `files.staged` uses for a locked `path`."""
    with files.writing(path):
        storage.of(finished).rename(finished, files.hidden(path, ".partial"))
