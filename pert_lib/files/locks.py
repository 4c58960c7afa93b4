"""Lets one job at a time write to a location. The lock of a killed job soon expires."""

import contextlib
import posixpath
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator

import filelock

from pert_lib import files
from pert_lib.messages import UserError, log

RENEWAL_SECONDS = 20.0
_RENEWALS_TO_MISS = 3


@contextlib.contextmanager
def hold(path: str, refusal: str) -> Iterator[Callable[[], None]]:
    """Holds the lock file `path` for the block.

    Raises a `UserError` with the message `refusal` if a running job holds the lock. Yields a
    function to call before each write, which raises if the lock has been lost.
    """
    files.make_folder(posixpath.dirname(path))
    with (_Lease if files.is_remote(path) else _locked)(path, refusal) as confirm:
        yield confirm


@contextlib.contextmanager
def _locked(path: str, refusal: str) -> Iterator[Callable[[], None]]:
    """Holds a local file lock, which the OS releases when the process dies or calls `exec`."""
    lock = filelock.FileLock(files.canonical(path), timeout=0.5)
    with files.writing(path):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(refusal) from None
    try:
        yield lambda: None
    finally:
        with contextlib.suppress(files.StorageError):
            files.remove(path)
        lock.release()


class _Lease:
    """A lock for buckets, which have no file locks of their own.

    The holder rewrites the lock file regularly, as a heartbeat. Another job that finds the file
    watches it, and takes the lock only if the file disappears or stops changing.
    """

    def __init__(self, path: str, refusal: str) -> None:
        self._path, self._refusal = path, refusal
        self._owner = f"{socket.gethostname()} {uuid.uuid4().hex}"
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> Callable[[], None]:
        if seen := self._read():
            patience = _RENEWALS_TO_MISS * RENEWAL_SECONDS
            log.info("Waiting up to %d s to see if the job of %s is alive.", patience, self._path)
            deadline = time.monotonic() + patience
            while (now := self._read()) == seen and time.monotonic() < deadline:
                time.sleep(RENEWAL_SECONDS / 10)
            if now and now != seen:
                raise UserError(self._refusal)
        self._renew()
        self._renewer.start()
        return self._confirm

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._renewer.join()
        with contextlib.suppress(UserError):  # A lock file that is left behind expires by itself.
            self._confirm()
            files.remove(self._path)

    def _read(self) -> str:
        with files.reading(self._path):
            try:
                with files.open_binary(self._path) as file:
                    return file.read().decode()
            except FileNotFoundError:
                return ""

    def _confirm(self) -> None:
        """Raises if the lock file names another job.

        If two jobs take a free lock at the same moment, the later write wins, and the job that
        wrote first stops here.
        """
        if not (self._read() or self._owner).startswith(self._owner):
            raise UserError(self._refusal)

    def _renew(self) -> None:
        files.write(self._path, f"{self._owner} {time.time()}\n")

    def _keep_renewing(self) -> None:
        while not self._ended.wait(RENEWAL_SECONDS):
            # If the lock is lost, the job finds out when it calls `_confirm` before its next write.
            with contextlib.suppress(UserError):
                self._confirm()
                self._renew()
