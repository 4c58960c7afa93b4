"""Makes records on this machine, and resumes a stopped job from its finished chunks.

The files ("piles") of the `DiskShuffle` double as the saved progress, so nothing is written twice.
After each chunk, a line in a journal file records the size of every pile. A resumed job truncates
the piles to the sizes in the last line that is still valid.
"""

import collections
import contextlib
import io
import itertools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pert_lib import files
from pert_lib.data.examples.making import Chunk, ExampleMaker
from pert_lib.data.records import report, shards
from pert_lib.data.runners import work_folder, workers
from pert_lib.data.runners.disk_shuffle import PILES, DiskShuffle
from pert_lib.messages import log

_FEWEST_CHUNKS_FOR_WORKERS = 3


class LocalJob(contextlib.ExitStack):
    def __init__(
        self, folder: str, destinations: Mapping[bool, Sequence[str]], seed: int, processes: int
    ) -> None:
        super().__init__()
        self._destinations, self._processes = destinations, processes
        self._journal = self.enter_context(_WorkFile(files.join(folder, "journal")))
        self._piles = {
            held_out: self.enter_context(
                _ResumableShuffle([seed % 2**64, held_out], files.join(folder, name))
            )
            for held_out, name in ((False, "train"), (True, "eval"))
            if held_out in destinations
        }

    def make(self, maker: ExampleMaker, chunks: Iterator[Chunk]) -> report.Tally:
        tally = report.Tally()
        unfinished = self._resume(work_folder.keyed(chunks, maker), tally)
        head = list(itertools.islice(unfinished, _FEWEST_CHUNKS_FOR_WORKERS))
        processes = self._processes if len(head) == _FEWEST_CHUNKS_FOR_WORKERS else 1
        keys: collections.deque[str] = collections.deque()

        def handed_out() -> Iterator[Chunk]:
            for key, chunk in itertools.chain(head, unfinished):
                keys.append(key)
                yield chunk

        for done in workers.ordered_map(maker, handed_out(), processes):
            pile = self._piles[done.held_out]
            if len(done.records):
                pile.add(done.records)
            tally.add(done.held_out, len(done.records), done.counts)
            tally.examples = tally.examples or list(done.records[:3].copy())
            entry = keys.popleft(), done.held_out, len(done.records), done.counts, pile.state()
            self._journal.write(json.dumps(entry).encode() + b"\n")
        return tally

    def write(self, writer: shards.Writer, on_write: Callable[[int], object]) -> None:
        for held_out, pile in self._piles.items():
            writer.write(self._destinations[held_out], pile.drain(), pile.count, on_write)

    def _resume(
        self, chunks: Iterator[tuple[str, Chunk]], tally: report.Tally
    ) -> Iterator[tuple[str, Chunk]]:
        """Skips the leading chunks that match the journal, adding their counts to `tally`.

        Returns the chunks that remain to be processed.
        """
        states = {held_out: pile.state() for held_out, pile in self._piles.items()}
        finished = end = 0
        self._journal.seek(0)
        for key, chunk in chunks:
            line = self._journal.readline()
            try:
                saved_key, held_out, records, counts, state = json.loads(line)
            except ValueError:  # The journal has ended, or a kill truncated its last line.
                saved_key = None
            if saved_key != key or line[-1:] != b"\n" or not self._piles[held_out].holds(state):
                chunks = itertools.chain([(key, chunk)], chunks)
                if saved_key:
                    log.info("The text, the settings or the work changed at chunk %d.", finished)
                break
            tally.add(held_out, records, counts)
            states[held_out], finished, end = state, finished + 1, end + len(line)
        # Truncate the journal before the piles, so that it never lists records that are gone.
        self._journal.cut(end)
        for held_out, pile in self._piles.items():
            pile.restore(states[held_out])
        report.log_resumed(finished)
        return chunks


class _WorkFile(io.BufferedRandom):
    """A file that keeps its content on opening, and flushes every write so it survives a kill."""

    def __init__(self, path: str) -> None:
        with files.writing(path):
            super().__init__(io.FileIO(path, "a+"))
        self.seek(0)

    def write(self, data: Any) -> int:
        with files.writing(self.name):
            size = super().write(data)
            self.flush()
        return size

    def cut(self, size: int) -> None:
        self.truncate(size)
        self.seek(0, os.SEEK_END)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # On a full disk, closing repeats the failed write.
            super().close()


class _ResumableShuffle(DiskShuffle):
    """A `DiskShuffle` whose piles are named files, and which can return to an earlier `state`."""

    def __init__(self, seed: Sequence[int], prefix: str) -> None:
        self._files = [_WorkFile(f"{prefix}-{index:02}") for index in range(PILES)]
        super().__init__(seed, self._files)

    def state(self) -> list[Any]:
        sizes = [file.tell() for file in self._files]
        return [sizes, self.count, self._record_size, self._rng.bit_generator.state]

    def holds(self, state: list[Any]) -> bool:
        """Returns whether the piles are as long as `state` says. A power cut can shorten them."""
        sizes = (os.fstat(file.fileno()).st_size for file in self._files)
        return all(size >= saved for size, saved in zip(sizes, state[0], strict=True))

    def restore(self, state: list[Any]) -> None:
        sizes, self.count, self._record_size, self._rng.bit_generator.state = state
        for file, size in zip(self._files, sizes, strict=True):
            file.cut(size)
