"""Drops exact duplicates of documents, in memory that does not grow with the corpus."""

import collections
import contextlib
import dataclasses
import hashlib
import itertools
import operator
import sqlite3
from collections.abc import Iterable, Iterator

from pert_lib import files
from pert_lib.data.corpus.loader import Document
from pert_lib.files.temporary import DiskList


def drop(documents: Iterable[Document], counts: collections.Counter[str]) -> Iterator[Document]:
    """Keeps the first copy of each document, and counts the others as "repeated_documents".

    The documents that remain are renumbered as if the duplicates had never been there.
    """
    dropped = 0
    # An unnamed SQLite database keeps a small cache in memory and spills into a temporary file,
    # which disappears even if the process is killed.
    with contextlib.closing(sqlite3.connect("")) as seen:
        seen.execute("CREATE TABLE digests (digest BLOB PRIMARY KEY) WITHOUT ROWID")
        for number, parts in itertools.groupby(documents, operator.attrgetter("number")):
            digest, document = _digest_and_parts(parts)
            if _is_new(digest, seen):
                yield from (dataclasses.replace(x, number=number - dropped) for x in document)
            else:
                dropped += 1
                counts["repeated_documents"] += 1


def _digest_and_parts(parts: Iterator[Document]) -> tuple[bytes, Iterable[Document]]:
    """Returns a document's digest and its parts. Parts after the first are buffered on disk."""
    first, later = next(parts), None
    digest = hashlib.sha256("\n".join(first.lines).encode())
    for part in parts:
        digest.update("\n".join(["", *part.lines]).encode())
        later = later or DiskList()
        later.append(part)
    return digest.digest()[:16], itertools.chain([first], later or ())


def _is_new(digest: bytes, seen: sqlite3.Connection) -> bool:
    try:
        return seen.execute("INSERT OR IGNORE INTO digests VALUES (?)", (digest,)).rowcount == 1
    except sqlite3.OperationalError as error:
        raise files.StorageError(
            f"Cannot write the digests of `deduplicate`: {error}. TMPDIR names their folder."
        ) from None
