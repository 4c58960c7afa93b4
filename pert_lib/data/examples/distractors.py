"""Gives a chunk that lies within a long document other ones, for NSP's random sentences."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

from pert_lib.data.corpus.loader import Document
from pert_lib.data.examples.making import Chunk
from pert_lib.files.temporary import DiskList
from pert_lib.messages import log

_DISTRACTOR_CHARACTERS = 250_000


def supply(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Text to train on and held-out text never lend to each other."""
    lenders = {False: _Lender(), True: _Lender()}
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

    def __init__(self) -> None:
        self.waiting: DiskList | None = None
        self._previous: Sequence[Document] = ()
        self._others: Sequence[Document] = ()

    def serve(self, chunk: Chunk) -> Iterator[Chunk]:
        numbers = {document.number for document in chunk.documents}
        earlier = (*self._previous, *self._others)
        self._others = _enough([other for other in earlier if other.number not in numbers])
        self._previous = chunk.documents
        if len(numbers) == 1 and not self._others:
            self.waiting = self.waiting or DiskList()
            self.waiting.append(chunk)
            return
        yield from self.release(chunk.documents)
        has_its_own = 1 < len(numbers) == len(chunk.documents)
        yield chunk if has_its_own else dataclasses.replace(chunk, distractors=self._others)

    def release(self, later: Sequence[Document]) -> Iterator[Chunk]:
        waiting, self.waiting = self.waiting, None
        for chunk in waiting or ():
            others = [other for other in later if other.number != chunk.documents[0].number]
            yield dataclasses.replace(chunk, distractors=_enough(others))


def _enough(documents: Sequence[Document]) -> Sequence[Document]:
    sizes = itertools.accumulate(sum(map(len, document.lines)) for document in documents)
    return documents[: 1 + sum(size < _DISTRACTOR_CHARACTERS for size in sizes)]
