"""Writes TensorBoard event files, without uploading the same bytes to a bucket over and over."""

import collections
import math
import time
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from pert_lib import files

# Each flush to a bucket uploads the whole file, so start a new file after this many flushes.
_FLUSHES_PER_REMOTE_FILE = 12
_MAX_QUEUE = 10**6  # TensorFlow's default would flush after every ten scalars.


class Summaries:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._writers: dict[str, Any] = {}
        self._waiting: dict[str, list[tuple[int, str, float]]] = collections.defaultdict(list)
        self._flushes, self._flushed_at = 0, -math.inf

    def add(self, kind: str, step: int, metrics: Mapping[str, float]) -> None:
        self._waiting[kind] += [(step, name, value) for name, value in metrics.items()]
        if time.monotonic() - self._flushed_at >= files.seconds_between_flushes(self._folder):
            self._flush()
            self._flushes, self._flushed_at = self._flushes + 1, time.monotonic()
            if files.is_remote(self._folder) and self._flushes % _FLUSHES_PER_REMOTE_FILE == 0:
                self.close()

    def _flush(self) -> None:
        while self._waiting:
            kind, scalars = self._waiting.popitem()
            with files.writing(path := files.join(self._folder, kind)):
                if kind not in self._writers:
                    self._writers[kind] = tf.summary.create_file_writer(path, _MAX_QUEUE)
                with self._writers[kind].as_default():  # Leaving this block flushes the writer.
                    for step, name, value in scalars:
                        tf.summary.scalar(name, value, step)

    def close(self) -> None:
        """Writes the pending summaries and closes the files. A later summary starts a new file."""
        self._flush()
        with files.writing(self._folder):
            while self._writers:
                self._writers.popitem()[1].close()
