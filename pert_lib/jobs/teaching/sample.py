"""Shuffles and samples the unlabelled examples on disk, so that memory does not grow with them."""

import collections
import contextlib
import dataclasses
import hashlib
import pickle
import sqlite3
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pert_lib import files
from pert_lib.data import holdout
from pert_lib.files.temporary import DiskList, blocks_of
from pert_lib.jobs.teaching import recombining
from pert_lib.messages import UserError, log
from pert_lib.tasks.teaching import Teaching

_EMPTY, _HELD_BACK = "empty", "that are or contain a dev or test text"
_LABELLED, _REPEATED = "among the training rows", "repeats"
_UNTAUGHT_SHARE, _FEWEST_UNTAUGHT, _MOST_UNTAUGHT = 0.05, 10, 500


@dataclasses.dataclass(frozen=True)
class Sample:
    """Distinct examples in a fixed random order, in a temporary file that has no name."""

    blocks: DiskList  # Lists of `Task.block_size` examples.
    count: int
    digest: str
    untaught: Sequence[Any] = ()  # Further examples, on which to compare the two models.

    def __iter__(self) -> Iterator[Any]:
        return (example for block in self.blocks for example in block)


def draw(
    teaching: Teaching,
    examples: Iterable[Any],
    training: Iterable[Any],
    held_back: Container[Any],
    leaves_some_untaught: bool = False,
) -> Sample:
    """Keeps the examples with the lowest hashes, in the order of those hashes.

    So the result does not depend on the order of the file, which is often sorted by topic or date.
    """
    labelled = {holdout.key(*teaching.texts_of(example)) for example in training}
    limit = teaching.settings.max_unlabelled_examples
    with _temporary_table() as table:

        def add(example: Any, key: int) -> str | None:
            """Returns why the example is left out, if it is."""
            if not any(text and text.strip() for text in teaching.texts_of(example)):
                return _EMPTY
            if example in held_back:
                return _HELD_BACK
            if key in labelled:
                return _LABELLED
            row = key, pickle.dumps(example)
            is_new = table.execute("INSERT OR IGNORE INTO examples VALUES (?, ?)", row).rowcount
            return None if is_new else _REPEATED

        left_out, total, cutoff = collections.Counter[str](), 0, None
        for total, example in enumerate(examples, 1):
            if total % limit == 0:
                cutoff = _keep_lowest(table, limit) or cutoff
            key = holdout.key(*teaching.texts_of(example))
            if (cutoff is None or key < cutoff) and (reason := add(example, key)):
                left_out[reason] += 1
        cutoff = _keep_lowest(table, limit) or cutoff
        untaught = _take_a_few(table) if leaves_some_untaught else {}
        if untaught:
            left_out["to compare the two models on"] = len(untaught)
            labelled.update(untaught)  # So that none comes back as a new text.
        sample = _stored(teaching, table)
        _report(sample, total, left_out, is_limited=cutoff is not None)

        for text in _new_texts(teaching, sample):
            add(teaching.example_of(text), holdout.key(text))
        if made := _count(table) - sample.count:
            log.info("They are few, so %s more are made by recombining their words.", f"{made:,}")
            sample = _stored(teaching, table)
    return dataclasses.replace(sample, untaught=list(untaught.values()))


def _count(table: sqlite3.Connection) -> int:
    return table.execute("SELECT COUNT(*) FROM examples").fetchone()[0]


def _take_a_few(table: sqlite3.Connection) -> dict[int, Any]:
    """Removes the first few examples, and returns them by key. A tiny file cannot spare any."""
    count = min(int(_UNTAUGHT_SHARE * _count(table)), _MOST_UNTAUGHT)
    if count < _FEWEST_UNTAUGHT:
        return {}
    rows = table.execute("SELECT key, pickled FROM examples ORDER BY key LIMIT ?", (count,))
    taken = {key: pickle.loads(pickled) for key, pickled in rows}
    table.execute("DELETE FROM examples WHERE key <= ?", (max(taken),))
    return taken


def _new_texts(teaching: Teaching, sample: Sample) -> Iterator[str]:
    wanted = min(recombining.ENOUGH_TEXTS, teaching.settings.max_unlabelled_examples)
    lacking = min(wanted - sample.count, recombining.MOST_PER_TEXT * sample.count)
    for block in sample.blocks if teaching.recombines and lacking > 0 else ():
        texts = [teaching.texts_of(example)[0] or "" for example in block]
        yield from recombining.recombined(texts, lacking * len(block) // sample.count)


def _report(sample: Sample, total: int, left_out: Mapping[str, int], is_limited: bool) -> None:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())
    why = f" Left out: {reasons}." if reasons else ""
    if not sample.count:
        if _HELD_BACK in left_out:
            why += " To predict texts that a model is taught with, use a command of its own."
        raise UserError(f"`unlabelled_file` has no text to teach with.{why}")
    if is_limited:  # Most texts were then passed over, without a look at why else they might be.
        why = " They are a sample of `max_unlabelled_examples`, with no dev or test text."
    log.info("Teaching with %s of %s unlabelled texts.%s", f"{sample.count:,}", f"{total:,}", why)


@contextlib.contextmanager
def _temporary_table() -> Iterator[sqlite3.Connection]:
    # An unnamed SQLite database keeps a small cache in memory and spills into a temporary file,
    # which disappears even if the process is killed.
    try:
        with contextlib.closing(sqlite3.connect("")) as table:
            table.execute("CREATE TABLE examples (key INTEGER PRIMARY KEY, pickled BLOB)")
            yield table
    except sqlite3.OperationalError as error:
        raise files.StorageError(
            f"Cannot sort the unlabelled texts: {error}. TMPDIR names their folder."
        ) from None


def _keep_lowest(table: sqlite3.Connection, limit: int) -> int | None:
    """Deletes the rows after the first `limit`. Returns the lowest key that it deleted, if any."""
    query = "SELECT key FROM examples ORDER BY key LIMIT 1 OFFSET ?"
    if surplus := table.execute(query, (limit,)).fetchone():
        table.execute("DELETE FROM examples WHERE key >= ?", surplus)
    return surplus[0] if surplus else None


def _stored(teaching: Teaching, table: sqlite3.Connection) -> Sample:
    rows = table.execute("SELECT pickled FROM examples ORDER BY key")
    examples = (pickle.loads(pickled) for (pickled,) in rows)
    blocks, count, digest = DiskList(), 0, hashlib.sha256()
    for block in blocks_of(examples, teaching.task.block_size):
        blocks.append(block)
        count += len(block)
        digest.update(repr(list(map(teaching.texts_of, block))).encode())
    return Sample(blocks, count, digest.hexdigest()[:16])
