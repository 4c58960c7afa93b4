"""Installs signal handlers temporarily, and restores the previous handlers afterwards."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def handled_by(handler: Callable[[int], object], *numbers: int) -> Iterator[None]:
    """Calls `handler` with the signal's number if one of these signals arrives during the block.

    Outside the main thread this does nothing, because Python cannot set handlers there.
    """
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                previous = signal.signal(number, lambda received, _: handler(received))
                stack.callback(signal.signal, number, previous or signal.SIG_DFL)
        yield
