"""The folder where a job keeps its finished chunks, and the keys by which a rerun reuses them."""

import contextlib
import hashlib
import itertools
import json
import posixpath
import tempfile
from collections.abc import Iterable, Iterator

import pert_lib
from pert_lib import files
from pert_lib.data.examples.making import Chunk, ExampleMaker
from pert_lib.data.records import shards
from pert_lib.files import storage
from pert_lib.messages import UserError, log

_WORTH_KEEPING_BYTES = 1 << 20


def beside(shard: str, suffix: str) -> str:
    """Returns a hidden path beside `shard` that is the same for all the shards of its set."""
    return files.canonical(files.hidden(shards.NUMBERED.sub(r"\1", shard), suffix))


def choose(shard: str, work_dir: str | None, needs_disk: bool) -> str:
    """Returns the job's work folder. `needs_disk` rules out a bucket, which cannot append."""
    folder = beside(shard, ".work")
    if needs_disk and not work_dir and files.is_remote(folder):
        work_dir = tempfile.gettempdir()
    if not work_dir:
        return folder
    if needs_disk and files.is_remote(work_dir):
        raise UserError("`work_dir` must be on a disk, unless `beam_options` is given.")
    # Hash the full path, because jobs that share `work_dir` may have outputs with the same file
    # name.
    place = hashlib.sha256(folder.encode()).hexdigest()[:12]
    return files.join(files.canonical(work_dir), f"{posixpath.basename(folder)[1:]}-{place}")


@contextlib.contextmanager
def kept(folder: str, level: int) -> Iterator[str]:
    """Removes the folder on exit, but keeps it if the job failed with work worth resuming."""
    files.check_writable(folder)
    log.log(
        level, "Working in %s. If this job is stopped, the same command goes on from there.", folder
    )
    try:
        yield folder
    except BaseException:
        with contextlib.suppress(files.StorageError):  # The first error is the one to report.
            found = (files.stat(files.join(folder, name)) for name in files.names_in(folder))
            sizes = itertools.accumulate(file.length for file in found if file)
            if any(size > _WORTH_KEEPING_BYTES for size in sizes):
                log.info("The work so far stays in %s. Remove it if you will not go on.", folder)
            else:
                remove(folder)
        raise
    remove(folder)


def remove(folder: str) -> None:
    try:
        with files.writing(folder):
            if files.is_folder(folder):
                storage.of(folder).remove_tree(folder)
    except files.StorageError:
        log.warning("Could not remove %s, which is no longer needed.", folder)


def keyed(chunks: Iterable[Chunk], maker: ExampleMaker) -> Iterator[tuple[str, Chunk]]:
    """Yields (key, chunk), where the key is a digest of everything that determines the records.

    File names and dates are not part of the key. So a job that reads a pipe can resume too, and any
    edit to the text is noticed.
    """
    vocabulary, segmenter = maker.vocabulary, maker.segmenter
    settings = [maker.recipe.saved(), vocabulary.tokens, vocabulary.settings, segmenter.name]
    common = hashlib.sha256(json.dumps([pert_lib.__version__, *settings]).encode())
    common.update(segmenter.ltp_weights)
    for chunk in chunks:
        digest = common.copy()
        digest.update(f"{chunk.index} {chunk.held_out} {len(chunk.documents)}".encode())
        for part in (*chunk.documents, *chunk.distractors):
            heading = f"\n{part.number} {part.layout} {len(part.lines)}"
            digest.update("\n".join([heading, *part.lines]).encode())
        yield digest.hexdigest()[:32], chunk
