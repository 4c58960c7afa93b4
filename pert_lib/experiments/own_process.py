"""Runs a job in a child process, which receives the settings and sends back its log.

A process can choose its back end and join a cluster only once, and it keeps everything that XLA has
compiled until it exits. So runs cannot share a process if they may differ in back end or cluster,
or if together they last for days.
"""

import contextlib
import io
import itertools
import logging
import logging.handlers
import multiprocessing
import os
import signal
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NamedTuple

from pert_lib import faults, messages, process, signals
from pert_lib.data.runners import workers
from pert_lib.messages import UserError, log
from pert_lib.settings.base import Settings

Job = Callable[[Settings], object]


class _Failure(NamedTuple):
    reason: str
    is_lost_worker: bool = False


def call(job: Job, settings: Settings) -> None:
    """The job's log and output appear in this process, and its failure is a `UserError` here."""
    for restarts in itertools.count():
        if not (failure := _call_once(job, settings)):
            return
        limit = getattr(settings, "max_restarts", 0)
        if not (failure.is_lost_worker and process.may_restart(restarts, limit)):
            raise UserError(failure.reason)


def _call_once(job: Job, settings: Settings) -> _Failure | None:
    """Native code writes its errors to standard error, which is passed on when the job ends."""
    with tempfile.NamedTemporaryFile("r", errors="replace") as errors:
        try:
            status, failure = _run_child(job, settings, errors.name)
        finally:
            print(written := errors.read(), end="")
    if status == -signal.SIGKILL:
        return _Failure(
            "It was killed, as happens when memory runs out. Lower its batch size or length."
        )
    if status and not failure:
        last_line = written.strip().rpartition("\n")[2]
        return _Failure(f"It ended with the status {status}. {last_line}".strip())
    return failure


def _run_child(job: Job, settings: Settings, errors: str) -> tuple[int | None, _Failure | None]:
    """Returns the exit status. On SIGTERM or Ctrl-C, stops the job and waits while it saves."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_in_child, args=(job, settings, sender, errors))
    received: list[int] = []
    failure = None

    def pass_on(number: int) -> None:
        received.append(number)
        child.terminate()
        log.warning("Stopping. A step in progress is finished and saved first.")

    with workers.without_main():
        child.start()
    sender.close()
    try:
        with signals.handled_by(pass_on, signal.SIGTERM, signal.SIGINT):
            with contextlib.suppress(EOFError):
                while True:
                    match receiver.recv():
                        case str(printed):
                            print(printed, end="")
                        case logging.LogRecord() as record:
                            log.handle(record)
                        case _Failure() as reported:
                            failure = reported
            child.join()
    finally:  # If this process fails, it releases the run's lock, so the child must stop too.
        child.terminate()
        receiver.close()
        child.join()

    if received:
        raise SystemExit(128 + received[0])
    return child.exitcode, failure


def _in_child(job: Job, settings: Settings, parent: Connection, errors: str) -> None:
    os.dup2(os.open(errors, os.O_WRONLY), 2)
    process.collect_seldom()
    if settings.keras_backend == "tensorflow":
        process.reuse_freed_memory()
    with messages.logging_to(_LogSender(parent)), contextlib.redirect_stdout(_TextSender(parent)):
        try:
            with process.backend(settings.keras_backend):
                job(settings)
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        except Exception as error:
            if (reason := faults.explain(error)) is None:
                print(traceback.format_exc(), end="")
                reason = repr(error)
            parent.send(_Failure(reason, faults.is_lost_worker(error)))


class _LogSender(logging.handlers.QueueHandler):
    def __init__(self, parent: Connection) -> None:
        super().__init__(parent)  # type: ignore[arg-type]
        self._parent = parent

    def enqueue(self, record: logging.LogRecord) -> None:
        self._parent.send(record)


class _TextSender(io.TextIOBase):
    def __init__(self, parent: Connection) -> None:
        self._parent = parent

    def write(self, text: str) -> int:
        self._parent.send(text)
        return len(text)
