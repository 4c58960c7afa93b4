"""A file system that counts its calls, and fails those that it is told to."""

import collections
import contextlib
from unittest import mock

import tensorflow as tf

from pert_lib.files import storage

_CALLS = ("stat", "open", "listdir", "glob", "makedirs", "rename", "remove")


class Storage(contextlib.ExitStack):
    """Sees the calls on paths under `root`. `fails` gets each one's number, from 1."""

    def __init__(self, root, fails=lambda number: False):
        super().__init__()
        self.root, self.fails, self.calls = str(root), fails, []
        for name in _CALLS:
            self._watch(storage.Disk, name, lambda *details: OSError(details[-1]))
        self._watch(tf.raw_ops, "SaveV2", tf.errors.UnavailableError)
        self._watch(tf.raw_ops, "RestoreV2", tf.errors.UnavailableError)
        self._watch(tf.compat.v1.train, "NewCheckpointReader", tf.errors.UnknownError)
        self._watch(tf.data, "TFRecordDataset", tf.errors.UnavailableError)

    def _watch(self, owner, name, error):
        real = getattr(owner, name)

        def call(*args, **kwargs):
            path = args[owner is storage.Disk] if args else kwargs["prefix"]
            if isinstance(path, str | bytes) and self.root in (path := tf.compat.as_str(path)):
                self.calls.append((name, path))
                if self.fails(len(self.calls)):
                    raise error(None, None, f"{path}; the storage is unavailable")
            return real(*args, **kwargs)

        self.enter_context(mock.patch.object(owner, name, call))

    @property
    def opened(self):
        reads = ("open", "TFRecordDataset")
        return collections.Counter(path for name, path in self.calls if name in reads)
