"""Drops the exact repeats of a document, in flat memory."""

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
    """Keeps the first of each, and counts the "repeated_documents".

    The rest are numbered as if the repeats had never been there.
    """
    dropped = 0
    # With no name, SQLite keeps a small cache, and spills into a file that not even a kill leaves.
    with contextlib.closing(sqlite3.connect("")) as seen:
        seen.execute("CREATE TABLE digests (digest BLOB PRIMARY KEY) WITHOUT ROWID")
        for number, parts in itertools.groupby(documents, operator.attrgetter("number")):
            digest, document = _read_through(parts)
            if _is_new(digest, seen):
                yield from (dataclasses.replace(x, number=number - dropped) for x in document)
            else:
                dropped += 1
                counts["repeated_documents"] += 1


def _read_through(parts: Iterator[Document]) -> tuple[bytes, Iterable[Document]]:
    """A document's digest, and its parts again. All but the first have waited on disk."""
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
