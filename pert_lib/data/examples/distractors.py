"""Gives a chunk that lies within a long document other ones, for NSP's random sentences."""

import dataclasses
import itertools
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from pert_lib import files
from pert_lib.data.corpus.loader import Document
from pert_lib.data.examples.making import Chunk
from pert_lib.messages import log

_DISTRACTOR_CHARACTERS = 250_000


def supply(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Text to train on and held-out text never lend to each other."""
    with tempfile.TemporaryFile() as first, tempfile.TemporaryFile() as second:
        lenders = {False: _Lender(first), True: _Lender(second)}
        for chunk in chunks:
            yield from lenders[chunk.held_out].serve(chunk)
        for held_out, lender in lenders.items():
            if lender.waiting:
                log.warning(
                    "The %s text is one document, so NSP's random sentences come from it too. "
                    "Divide it with blank lines, or use `objective=mlm_no_nsp`.",
                    "held-out" if held_out else "training",
                )
                yield from lender.release(())


class _Lender:
    """Lends the latest documents. Until a second one comes, the first waits on disk."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self.waiting, self._scratch = 0, scratch
        self._previous: Sequence[Document] = ()
        self._others: Sequence[Document] = ()

    def serve(self, chunk: Chunk) -> Iterator[Chunk]:
        numbers = {document.number for document in chunk.documents}
        earlier = (*self._previous, *self._others)
        self._others = _enough([other for other in earlier if other.number not in numbers])
        self._previous = chunk.documents
        if len(numbers) == 1 and not self._others:
            with files.writing(f"to {tempfile.gettempdir()} (TMPDIR names another place)"):
                pickle.dump(chunk, self._scratch)
                self._scratch.flush()
            self.waiting += 1
            return
        yield from self.release(chunk.documents)
        has_its_own = 1 < len(numbers) == len(chunk.documents)
        yield chunk if has_its_own else dataclasses.replace(chunk, distractors=self._others)

    def release(self, later: Sequence[Document]) -> Iterator[Chunk]:
        self._scratch.seek(0)
        while self.waiting:
            self.waiting -= 1
            chunk = pickle.load(self._scratch)
            others = [other for other in later if other.number != chunk.documents[0].number]
            yield dataclasses.replace(chunk, distractors=_enough(others))


def _enough(documents: Sequence[Document]) -> Sequence[Document]:
    sizes = itertools.accumulate(sum(map(len, document.lines)) for document in documents)
    return documents[: 1 + sum(size < _DISTRACTOR_CHARACTERS for size in sizes)]
