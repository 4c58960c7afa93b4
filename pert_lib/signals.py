"""Handles signals for a while, and leaves the process's own handlers as they were found."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def handled_by(handler: Callable[[int], object], *numbers: int) -> Iterator[None]:
    """Does nothing outside the main thread, where Python allows no handler to be set."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                usual = signal.signal(number, lambda received, _: handler(received))
                stack.callback(signal.signal, number, usual or signal.SIG_DFL)
        yield
