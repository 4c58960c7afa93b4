"""Runs a function over a stream in worker processes: in order, and in bounded memory."""

import collections
import concurrent.futures
import contextlib
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from pert_lib.messages import UserError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_function: Any = None


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def warm_up() -> None:
    """Starts the fork server, which imports the workers' modules once for all of them.

    Calling this early lets those imports overlap with the caller's own.
    """
    if available_cores() > 1:
        multiprocessing.set_forkserver_preload(["pert_lib.data.examples.making"])
        multiprocessing.forkserver.ensure_running()


def ordered_map(
    function: Callable[[_Item], _Result], items: Iterable[_Item], workers: int
) -> Iterator[_Result]:
    _raise_mmap_threshold()
    if workers == 1:
        yield from map(function, items)
        return
    context = multiprocessing.get_context("forkserver")
    pool = concurrent.futures.ProcessPoolExecutor(workers, context, _start_worker, (function,))
    pending: collections.deque[concurrent.futures.Future[_Result]] = collections.deque()
    try:
        for item in items:
            with without_main():
                pending.append(pool.submit(_call, item))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except concurrent.futures.BrokenExecutor:
        raise UserError("A worker was killed, perhaps for memory. Lower `num_workers`.") from None
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def without_main() -> Iterator[None]:
    """Hides `__main__` while workers start, so that they do not run the caller's script again.

    Few users guard their scripts with `if __name__ == "__main__"`.
    """
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _raise_mmap_threshold() -> None:
    """Raises glibc's mmap threshold by allocating and freeing one untouched 31 MB block.

    glibc adapts the threshold to freed blocks of up to 32 MB. It then reuses freed memory for
    allocations up to that size, instead of page-faulting in fresh memory for each chunk.
    """
    bytes(31 << 20)


def _start_worker(function: Callable[..., object]) -> None:
    global _function
    _function = function
    _raise_mmap_threshold()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(item: object) -> Any:
    return _function(item)
