"""Finds out what a set of TFRecord files holds, whoever wrote them."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from pert_lib import files, objective_kinds, releases
from pert_lib.data.records import shards
from pert_lib.messages import UserError, log
from pert_lib.text.pipeline_vocabulary import PipelineVocabulary
from pert_lib.text.vocabulary import Vocabulary
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary

_FRAME_BYTES = 16  # TFRecord's overhead per record: its length and two checksums.


@dataclasses.dataclass(frozen=True)
class RecordLayout:
    """The length of each feature of a record."""

    lengths: Mapping[str, int]

    @classmethod
    def from_sidecar(cls, sidecar: Mapping[str, Any]) -> "RecordLayout":
        """Takes the lengths measured from the file, or else derives them from its recipe."""
        if "lengths" in sidecar:
            return cls(sidecar["lengths"])
        sizes = (
            sidecar["max_seq_length"],
            sidecar["max_predictions_per_seq"],
            sidecar["pack_sequences"],
        )
        return cls(objective_kinds.OBJECTIVES[sidecar["objective"]].record_lengths(*sizes))

    @property
    def kind(self) -> objective_kinds.ObjectiveKind:
        return objective_kinds.of_features(self.lengths) or objective_kinds.DEFAULT

    @property
    def objective(self) -> str:
        return self.kind.name

    @property
    def max_seq_length(self) -> int:
        return self.lengths["input_ids"]

    @property
    def max_predictions_per_seq(self) -> int:
        return self.lengths[self.kind.labels]

    def __str__(self) -> str:
        kind = "packed " * ("document_ids" in self.lengths) + self.objective
        return f"{kind}, length {self.max_seq_length}, {self.max_predictions_per_seq} predictions"

    def parse(self, serialized: tf.Tensor) -> dict[str, tf.Tensor]:
        """Parses a batch. Integers become int32, which a TPU needs."""
        spec = {
            name: tf.io.FixedLenFeature([n], tf.float32 if name.endswith("weights") else tf.int64)
            for name, n in self.lengths.items()
        }
        return {
            name: tf.cast(values, tf.int32) if values.dtype == tf.int64 else values
            for name, values in tf.io.parse_example(serialized, spec).items()
        }


@dataclasses.dataclass(frozen=True)
class RecordSet:
    """A set of TFRecord files with one layout, and the sidecar (metadata) of each by its path.

    A file from another program has no sidecar on disk, so a shorter one is built by reading it.
    """

    layout: RecordLayout
    sidecars: Mapping[str, Mapping[str, Any]]

    @property
    def counts(self) -> list[int]:
        return [sidecar["records"] for sidecar in self.sidecars.values()]

    @property
    def are_ours(self) -> bool:
        """Whether this project wrote all the files. Only then is it known how they were made."""
        return not self.counted

    @property
    def vocab_size(self) -> int:
        return max(sidecar["vocab_size"] for sidecar in self.sidecars.values())

    @property
    def fingerprint(self) -> str:
        joined = " ".join(sorted(sidecar["fingerprint"] for sidecar in self.sidecars.values()))
        return hashlib.sha256(joined.encode()).hexdigest()[:16]

    @property
    def identity(self) -> dict[str, Any]:
        """Identifies this data in a run's manifest. `shards` has the files' digests in order."""
        digests = [releases.shard_digests(sidecar)[0] for sidecar in self.sidecars.values()]
        return {"data": self.fingerprint, "shards": digests}

    @property
    def counted(self) -> dict[str, Mapping[str, Any]]:
        """The sidecars that were built by reading a file, to be passed to `inspect` as `known`."""
        return {
            sidecar["stamp"]: sidecar for sidecar in self.sidecars.values() if "stamp" in sidecar
        }

    def ordered_as(self, digests: Sequence[str]) -> "RecordSet":
        """Puts the files in the order of an earlier `identity`, even if they have been renamed."""
        waiting, sidecars = collections.defaultdict(list), {}
        for path, sidecar in self.sidecars.items():
            for key in releases.shard_digests(sidecar):
                waiting[key].append(path)
        for digest in digests:
            if waiting[digest]:
                path = waiting[digest].pop(0)
                sidecars[path] = {**self.sidecars[path], "digest": digest}
        return RecordSet(self.layout, sidecars) if len(sidecars) == len(self.sidecars) else self

    def ordered_as_patterns(self, patterns: str) -> "RecordSet":
        order = releases.shard_order(self.sidecars, patterns)
        return RecordSet(self.layout, {path: self.sidecars[path] for path in order})

    def recorded(self, key: str, default: Any = None) -> Any:
        return next((sidecar[key] for sidecar in self.sidecars.values() if key in sidecar), default)

    @property
    def settings(self) -> dict[str, Any]:
        """The tokenizer settings that the sidecars record, or {} if none does."""
        return next(filter(None, map(_settings, self.sidecars.values())), {})

    def vocabulary(self) -> Vocabulary | None:
        for shard, sidecar in self.sidecars.items():
            for kind in (WordPieceVocabulary, PipelineVocabulary):
                path = shards.vocabulary_path(shard, sidecar.get("vocab_digest", ""), kind)
                if "vocab_digest" in sidecar and files.is_file(path):
                    return kind.read(path).with_settings(self.settings)
        return None

    def vocabulary_to_use(
        self, given: Vocabulary | None, do_lower_case: bool | None
    ) -> Vocabulary | None:
        """Returns the `given` vocabulary, or else the records' own, with the records' casing."""
        if do_lower_case not in (None, self.settings.get("do_lower_case", do_lower_case)):
            raise UserError(
                f"`do_lower_case` is {do_lower_case}, but the records were made with "
                f"{not do_lower_case}. Leave it out, or make the records again."
            )
        if not given:
            return self.vocabulary()
        if self.recorded("vocab_digest", given.digest) != given.digest:
            return given  # Another vocabulary's settings do not apply. The caller refuses the two.
        fitted = given.with_settings(self.settings).with_kept_tokens(given.kept_tokens)
        if fitted != given:
            log.info("The model takes the records' way of tokenizing: %s.", fitted.settings)
        return fitted

    @contextlib.contextmanager
    def locating_corruption(self) -> Iterator[None]:
        """Finds and names the damaged file when `tf.data` reports a bad checksum without a path."""
        try:
            yield
        except tf.errors.DataLossError:
            log.info("A record is damaged. Looking for its file.")
            with _threads() as pool:
                list(pool.map(_read_through, self.sidecars))
            raise


def _settings(sidecar: Mapping[str, Any]) -> dict[str, Any]:
    if "do_lower_case" not in sidecar:
        return {}
    return {"do_lower_case": sidecar["do_lower_case"], "tokenizer": sidecar.get("tokenizer", {})}


@contextlib.contextmanager
def _threads() -> Iterator[concurrent.futures.Executor]:
    pool = concurrent.futures.ThreadPoolExecutor(8)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def inspect(patterns: str, setting: str, known: Mapping[str, Any]) -> RecordSet:
    """Describes the files, reading only those with no sidecar either on disk or in `known`."""
    paths = files.expand(patterns, setting)
    with _threads() as pool:
        results = zip(paths, pool.map(lambda path: _inspect_file(path, known), paths), strict=True)
        found = {path: result for path, result in results if result}
    if not found:
        raise UserError(f"`{setting}={patterns}` holds no records.")
    first_path, (layout, _) = next(iter(found.items()))
    for path, (other, _) in found.items():
        if other != layout:
            raise UserError(f"`{setting}` mixes {first_path} ({layout}) with {path} ({other}).")
    sidecars = {path: sidecar for path, (_, sidecar) in found.items()}
    if len({sidecar.get("vocab_digest") for sidecar in sidecars.values()} - {None}) > 1:
        raise UserError(f"`{setting}` mixes records made with different vocabularies.")
    by_settings = {json.dumps(_settings(sidecar)): path for path, sidecar in sidecars.items()}
    if len(ways := [f"{path} ({way})" for way, path in by_settings.items() if way != "{}"]) > 1:
        raise UserError(f"`{setting}` mixes two ways of tokenizing: {ways[0]} and {ways[1]}.")
    numbered = [match.groups() for match in map(shards.NUMBERED.fullmatch, paths) if match]
    for stem, count in sorted(set(numbered)):
        if (present := numbered.count((stem, count))) < int(count):
            log.warning(
                "`%s` holds only %d of the %d shards of %s.", setting, present, int(count), stem
            )
    return RecordSet(layout, sidecars)


def _inspect_file(
    path: str, known: Mapping[str, Any]
) -> tuple[RecordLayout, dict[str, Any]] | None:
    found = files.stat(path)
    if not found or files.is_stream(path):
        raise UserError(f"{path} is a pipe, or is gone. Records must be in files.")
    stamp = f"{files.canonical(path)} {found.length} {found.mtime_nsec}"
    sidecar = shards.sidecar_for_size(path, found.length) or known.get(stamp)
    if not sidecar and not found.length:
        log.warning("%s is empty.", path)
        return None
    sidecar = sidecar or {"stamp": stamp, **_count(path, found.length)}
    return RecordLayout.from_sidecar(sidecar), sidecar


@contextlib.contextmanager
def _reading_records(path: str) -> Iterator[tf.data.Dataset]:
    with files.reading(path):
        try:
            yield tf.data.TFRecordDataset(path, buffer_size=8 << 20)
        except tf.errors.DataLossError:
            raise _damaged(path) from None
        except tf.errors.InvalidArgumentError:
            raise UserError(f"{path} holds records of different lengths or kinds.") from None


def _damaged(path: str) -> UserError:
    return UserError(
        f"{path} is truncated, damaged or not a TFRecord file. Copy it again, or make it from text "
        "with create_pretraining_data.py."
    )


def _read_through(path: str) -> None:
    with _reading_records(path) as records:
        for _ in records.batch(1024):
            pass


def _layout_of(serialized: bytes, path: str) -> RecordLayout:
    features = tf.train.Example.FromString(serialized).features.feature
    names = set(features)
    if not objective_kinds.of_features(names):
        raise UserError(f"{path} holds no pre-training records: its features are {sorted(names)}.")
    targets = (name for x in objective_kinds.OBJECTIVES.values() for name in x.targets)
    wanted = sorted(names & {*objective_kinds.INPUTS, *targets, *objective_kinds.OPTIONAL_FEATURES})
    return RecordLayout(
        {n: len(features[n].int64_list.value or features[n].float_list.value) for n in wanted}
    )


def _count(path: str, size: int) -> dict[str, Any]:
    log.info("Counting the records of %s.", path)
    layout, count, highest, size_read = None, 0, 0, 0
    digest = hashlib.sha256()
    with _reading_records(path) as records:
        for serialized in records.batch(1024).prefetch(1):
            layout = layout or _layout_of(serialized[0].numpy(), path)
            batch = layout.parse(serialized)
            count += len(serialized)
            digest.update(joined := b"".join(serialized.numpy()))
            size_read += len(joined)
            for name in {"input_ids", "masked_lm_ids"} & set(batch):
                highest = max(highest, int(batch[name].numpy().max()))
    # TensorFlow mistakes a truncation inside a record's header for the normal end of the file, so
    # check that the records account for every byte.
    if not layout or size_read + count * _FRAME_BYTES != size:
        raise _damaged(path)
    return {
        "fingerprint": files.fingerprint(path, whole=False),
        "digest": digest.hexdigest()[:16],
        "lengths": layout.lengths,
        "records": count,
        "vocab_size": highest + 1,
    }
