"""Lets one job at a time write to a place. A killed job's lock blocks nobody for long."""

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
    """Locks the file `path` for the block, or raises `refusal` if a living job has it.

    Yields a function to call before each write, which raises if the lock has been lost.
    """
    files.make_folder(posixpath.dirname(path))
    with (_Lease if files.is_remote(path) else _locked)(path, refusal) as confirm:
        yield confirm


@contextlib.contextmanager
def _locked(path: str, refusal: str) -> Iterator[Callable[[], None]]:
    """On a disk, the system ends a lock when its process dies or executes another program."""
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
    """A bucket has no locks. So the holder keeps changing a file, and a newcomer watches it."""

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
        with contextlib.suppress(UserError):  # A lock that stays will lapse.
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
        """Of two jobs that found the place free at one moment, the one that wrote first yields."""
        if not (self._read() or self._owner).startswith(self._owner):
            raise UserError(self._refusal)

    def _renew(self) -> None:
        files.write(self._path, f"{self._owner} {time.time()}\n")

    def _keep_renewing(self) -> None:
        while not self._ended.wait(RENEWAL_SECONDS):
            with contextlib.suppress(UserError):  # The job learns of a loss before it next writes.
                self._confirm()
                self._renew()
