"""Writes TFRecord shards and their sidecars.

A sidecar is a hidden JSON file beside a shard, with its record count and how it was made.
"""

import concurrent.futures
import contextlib
import functools
import hashlib
import itertools
import json
import posixpath
import re
import struct
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import google_crc32c

from pert_lib import files
from pert_lib.data.examples.making import RecordRecipe
from pert_lib.fields import comma_list
from pert_lib.files import locks
from pert_lib.files.temporary import blocks_of
from pert_lib.messages import UserError, listing, log
from pert_lib.text.vocabulary import Vocabulary

FORMAT_VERSION = 1
NUMBERED = re.compile(r"(.*)-\d{5}-of-(\d{5})")
# Concurrent requests to a bucket, where the latency of a request far exceeds its transfer time.
CALLS_AT_ONCE = 16
_RECORDS_PER_WRITE = 64
_SIDECAR_KEYS = {"fingerprint", "records", "vocab_size", "objective", "max_seq_length"}


def paths_for(output_file: str | None, num_shards: int = 1) -> list[str]:
    paths = comma_list(output_file)
    if num_shards == 1:
        return paths
    if len(paths) != 1:
        raise UserError("`num_shards` needs a single `output_file`, which it numbers.")
    return [f"{paths[0]}-{index:05}-of-{num_shards:05}" for index in range(num_shards)]


def check_destinations(paths: Sequence[str], inputs: Sequence[str]) -> None:
    """Refuses outputs that would overwrite a corpus or each other, or mix with an older set."""
    taken = set(map(files.canonical, inputs))
    for path in paths:
        if files.canonical(path) in taken:
            raise UserError(f"{path} is named twice among the input and output files.")
        taken.add(files.canonical(path))
        if not NUMBERED.fullmatch(path) and not files.is_file(sidecar_path(path)):
            files.refuse_replacing(path, has_tfrecord_header, "records")
    folder, name = posixpath.split(paths[0])
    ours = NUMBERED.fullmatch(name)
    stem, count = ours.groups() if ours else (name, None)
    others = filter(None, map(NUMBERED.fullmatch, files.names_in(folder)))
    if stale := [other[0] for other in others if other[1] == stem and other[2] != count]:
        raise UserError(
            f"Shards of an earlier run would be mixed with the new ones: {listing(stale, 3)}. "
            "Remove them, or choose another `output_file`."
        )


def division(opening: int, share: float, training_path: str) -> dict[str, object]:
    """Describes a job's split into training and held-out text, for `check_same_split` to compare.

    `opening` is the `holdout.key` of the first document, and identifies the corpus.
    """
    named = {"training": _stem(posixpath.basename(training_path))} if share else {}
    return {"opening": str(opening), "share": share, **named}


def check_same_split(training: Mapping[str, Any], held_out: Mapping[str, Any]) -> None:
    """Refuses held-out records from another job's split, which may overlap the training records.

    A training shard is suspect if it comes from the same corpus, or has the name of the shards that
    were made with the held-out ones. It passes only if both corpus and share match. Both arguments
    map paths to sidecars.
    """
    path, aside = next(iter(held_out)), next(iter(held_out.values())).get("division") or {}
    for shard, sidecar in training.items() if aside.get("share") else ():
        own, folder = sidecar.get("division") or aside, posixpath.dirname(path)
        is_remade = _stem(shard) == files.join(folder, aside["training"])
        is_of_one_text = own["opening"] == aside["opening"]
        if (is_remade or is_of_one_text) and not (
            is_of_one_text and own["share"] == aside["share"]
        ):
            raise UserError(
                f"{path} was set aside by another job than the one that made {shard}, which may "
                "hold its documents. Make both again, in one command."
            )


def _stem(path: str) -> str:
    return NUMBERED.sub(r"\1", path)


def has_tfrecord_header(head: bytes) -> bool:
    return head[8:12] == _checksum(head[:8])


def sidecar_path(shard: str) -> str:
    return files.hidden(shard, ".json")


def _any_sidecar(path: str) -> dict[str, Any]:
    sidecar = (
        files.read_json_object(sidecar_path(path)) if files.is_file(sidecar_path(path)) else {}
    )
    if sidecar.get("format_version", 0) > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer release of PERT. Upgrade to read it.")
    return sidecar


def sidecar_for_size(path: str, size: int) -> dict[str, Any] | None:
    """Returns the sidecar of a shard of `size` bytes, or None if it has no valid one.

    The shard itself is opened only if `size` differs from the size in the sidecar.
    """
    if not (sidecar := _any_sidecar(path)).keys() >= _SIDECAR_KEYS:
        return None
    full_size, _, head = sidecar["fingerprint"].partition("-")
    if size == int(full_size):
        return sidecar
    if size < int(full_size) and (
        size < files.HEAD_BYTES or files.fingerprint(path, whole=False).endswith(head)
    ):
        raise UserError(
            f"{path} is truncated: it has {size:,} of the {int(full_size):,} bytes that its "
            f"{sidecar['records']:,} records took. Copy or make it again. If you replaced it on "
            f"purpose, remove {sidecar_path(path)}."
        )
    log.warning("%s is not the file that its sidecar describes, so that is ignored.", path)
    return None


def vocabulary_path(shard: str, digest: str, kind: type[Vocabulary]) -> str:
    suffix = posixpath.splitext(kind.FILE)[1]
    return files.join(posixpath.dirname(shard), f".vocab-{digest}{suffix}")


def frame(record: bytes) -> bytes:
    """Encodes a record for a TFRecord file: its length, then its bytes, each with a checksum."""
    return b"".join((_header(len(record)), record, _checksum(record)))


@functools.lru_cache(1)  # All the records of a job have the same length.
def _header(size: int) -> bytes:
    length = struct.pack("<Q", size)
    return length + _checksum(length)


def _checksum(data: bytes) -> bytes:
    """Returns the masked CRC32C that the TFRecord format specifies."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _remove_on_success(path: str, error_type: type | None, *_: object) -> None:
    if not error_type:
        files.remove(path)


def map_concurrently(function: Callable[[str], Any], paths: Sequence[str]) -> list[Any]:
    """Calls `function` on each path, concurrently for a bucket. All calls run even if one fails."""
    threads = CALLS_AT_ONCE if any(map(files.is_remote, paths)) else 1
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        calls = [pool.submit(function, path) for path in paths]
    return [call.result() for call in calls]


class Writer(contextlib.ExitStack):
    """Writes shards under hidden names, and gives them their real ones when all are complete."""

    def __init__(
        self,
        paths: Sequence[str],
        recipe: RecordRecipe,
        vocabulary: Vocabulary,
        is_attempt: bool = False,
    ) -> None:
        """`is_attempt` marks a Beam worker's shard, which the launcher moves into place later.

        The launcher also writes the vocabulary file, so an attempt leaves it out.
        """
        super().__init__()
        self.recipe, self._vocabulary, self._is_attempt = recipe, vocabulary, is_attempt
        self._partial: dict[str, str] = {}
        self._shards = {path: contextlib.ExitStack() for path in paths}
        with contextlib.ExitStack() as stack:
            for stem in dict.fromkeys(map(_stem, paths)):
                refusal = f"Another job is writing {stem}. Wait for it, or choose another name."
                stack.enter_context(locks.hold(files.hidden(stem, ".claim"), refusal))
            stack.push(self._finish_all)
            map_concurrently(self._begin, paths)
            self.push(stack.pop_all())

    def _begin(self, path: str) -> None:
        # The stack unwinds in reverse: it removes the old sidecar, renames the shard into place,
        # then renames the new sidecar. So a sidecar never lies beside a shard that it does not
        # describe.
        stack = self._shards[path]
        for name in (sidecar_path(path), path):
            self._partial[name] = stack.enter_context(files.staged(name, is_locked=True))
        stack.push(functools.partial(_remove_on_success, sidecar_path(path)))

    def _finish_all(self, *failure: Any) -> None:
        def finish(path: str) -> None:
            nonlocal failure
            try:
                self._shards[path].__exit__(*failure)
            # After one failure, the remaining shards must not get their final names.
            except BaseException:
                failure = sys.exc_info()
                raise

        map_concurrently(finish, list(self._shards)[::-1])

    def write(
        self,
        paths: Sequence[str],
        records: Iterator[bytes],
        count: int,
        on_write: Callable[[int], object],
    ) -> None:
        if count < len(paths):
            raise UserError(f"{count} records cannot fill {len(paths)} shards. Ask for fewer.")
        vocabulary = self._vocabulary
        for index, path in enumerate(paths):
            share, digest = len(range(index, count, len(paths))), hashlib.sha256()
            with files.writing(path), files.open_binary(self._partial[path], "wb") as file:
                for batch in blocks_of(itertools.islice(records, share), _RECORDS_PER_WRITE):
                    file.write(b"".join(map(frame, batch)))
                    digest.update(b"".join(batch))
                    on_write(len(batch))
            sidecar = {
                "format_version": FORMAT_VERSION,
                "fingerprint": files.fingerprint(self._partial[path], whole=False),
                "digest": digest.hexdigest()[:16],
                "records": share,
                "vocab_size": len(vocabulary.tokens),
                "vocab_digest": vocabulary.digest,
                **vocabulary.settings,
                **self.recipe.saved(),
            }
            self._stage(sidecar_path(path), json.dumps(sidecar, indent=2) + "\n")
            beside = vocabulary_path(path, vocabulary.digest, type(vocabulary))
            if not self._is_attempt and beside not in self._partial:
                self._partial[beside] = self.enter_context(files.staged(beside))
                self._stage(beside, vocabulary.text)

    def _stage(self, path: str, content: str) -> None:
        with files.writing(path), files.open_binary(self._partial[path], "wb") as file:
            file.write(content.encode())
