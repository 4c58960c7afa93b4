"""Supplies other documents, called distractors, as the source of NSP's random sentences.

A chunk that lies within one long document has no other document to draw them from.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

from pert_lib.data.corpus.loader import Document
from pert_lib.data.examples.making import Chunk
from pert_lib.files.temporary import DiskList
from pert_lib.messages import log

_DISTRACTOR_CHARACTERS = 250_000


def supply(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Adds distractors to the chunks that need them, never mixing training and held-out text."""
    pools = {False: _DistractorPool(), True: _DistractorPool()}
    for chunk in chunks:
        yield from pools[chunk.held_out].serve(chunk)
    for held_out, pool in pools.items():
        if pool.waiting:
            log.warning(
                "The %s text is one document, so NSP's random sentences come from it too. "
                "Divide it with blank lines, or use `objective=mlm_no_nsp`.",
                "held-out" if held_out else "training",
            )
            yield from pool.release(())


class _DistractorPool:
    """Uses recently seen documents as the distractors of later chunks.

    The chunks of the first document are buffered on disk until a second document arrives.
    """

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
    """Returns as many leading documents as it takes to reach `_DISTRACTOR_CHARACTERS`."""
    sizes = itertools.accumulate(sum(map(len, document.lines)) for document in documents)
    return documents[: 1 + sum(size < _DISTRACTOR_CHARACTERS for size in sizes)]
