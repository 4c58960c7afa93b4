"""Jobs for a process of their own. This file imports no TensorFlow, so they start at once."""

import os
import signal
import time
from pathlib import Path

from pert_lib import faults
from pert_lib.messages import UserError, log


def saves_when_stopped(number, settings):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    time.sleep(0.5)
    os.kill(os.getppid(), number)
    print("saved" if signal.sigtimedwait([signal.SIGTERM], 20) else "left running")
    raise SystemExit(143)


def warns(settings):
    log.info("Step 1")
    log.warning("62% are [UNK].")


def refuses(settings):
    raise UserError("Pass `vocab_file`.")


def has_a_bug(settings):
    return 1 / 0


def fails_natively(settings):
    os.write(2, b"Starting\nCheck failed\n")
    os._exit(6)


def is_killed(settings):
    os.kill(os.getpid(), signal.SIGKILL)


def loses_a_worker(settings):
    faults.is_lost_worker = lambda error: True
    with Path(settings.output_dir, "starts").open("a") as file:
        file.write("x")
    raise UserError("A worker is gone.")
