"""Runs one of the scripts, in this process or in one of its own, and reads its results."""

import contextlib
import gc
import importlib.util
import io
import posixpath
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pert_lib import fields, files, signals
from pert_lib.messages import UserError, log


def as_text(script: str, flags: Mapping[str, object]) -> str:
    """The command as a user would type it: a script in a checkout, or else its installed name."""
    is_script = sys.argv[0].endswith(".py")
    program = ["python", f"{script}.py"] if is_script else [f"pert-{script.replace('_', '-')}"]
    return shlex.join([*program, *fields.as_arguments(flags)])


def _command(script: str, flags: Mapping[str, object]) -> list[str]:
    spec = importlib.util.find_spec(script)
    return [sys.executable, str(spec and spec.origin), *fields.as_arguments(flags)]


def run_here(script: str, flags: Mapping[str, object]) -> None:
    """In this process, so that TensorFlow is imported once."""
    log.info("\n$ %s", as_text(script, flags))
    importlib.import_module(script).main(fields.as_arguments(flags))


def run_here_quietly(script: str, flags: Mapping[str, object], log_file: str) -> list[str]:
    """As `run_here`, with the output in `log_file`. Returns the script's warnings."""
    with _appending(log_file) as append:
        output = _Copied(append)
        try:
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                print(f"$ {as_text(script, flags)}")
                importlib.import_module(script).main(fields.as_arguments(flags))
        except SystemExit as stop:
            if stop.code != 1:  # A signal.
                log.warning("Stopped. The same command resumes.")
                raise
            reason = output.getvalue().rpartition("\nError: ")[2].strip()
            raise UserError(f"{script} failed: {reason}") from None
    gc.collect()  # A traced model is full of cycles, and a command seldom collects them.
    return re.findall("^Warning: (.*)", output.getvalue(), re.MULTILINE)


class _Copied(io.StringIO):
    def __init__(self, append: Callable[[bytes], None]) -> None:
        super().__init__()
        self._append = append

    def write(self, text: str) -> int:
        self._append(text.encode(errors="replace"))
        return super().write(text)


@contextlib.contextmanager
def _appending(log_file: str) -> Iterator[Callable[[bytes], None]]:
    """A resumed run adds to its log."""
    files.make_folder(posixpath.dirname(log_file))
    flushed_at = time.monotonic()

    def append(content: bytes) -> None:
        nonlocal flushed_at
        with files.writing(log_file):
            file.write(content)
            if time.monotonic() - flushed_at >= files.seconds_between_flushes(log_file):
                file.flush()
                flushed_at = time.monotonic()

    with files.writing(log_file):
        file = files.open_binary(log_file, "ab")
    try:
        yield append
    finally:
        with files.writing(log_file):
            file.close()


def check(script: str, flags: Mapping[str, object]) -> None:
    """Fails if the script would refuse these flags."""
    command = _command(script, {**flags, "only_check_args": True})
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UserError(f"{script} would fail: {done.stderr.strip().removeprefix('Error: ')}")


def run(script: str, flags: Mapping[str, object], log_file: str | None = None) -> None:
    """Output goes to the terminal, or to `log_file`, whose warnings and error are repeated."""
    command = _command(script, flags)
    if not log_file:
        with _started(command) as process:
            status = process.wait()
        if status:
            raise UserError(f"{script} failed. {_if_killed(status) or 'See the message above.'}")
        return
    line = b""
    with (
        _appending(log_file) as append,
        _started(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process,
    ):
        for line in process.stdout or ():
            append(line)
            if line.startswith(b"Warning: "):
                log.warning("%s", line.decode(errors="replace").removeprefix("Warning: ").strip())
    if process.returncode:
        reason = _if_killed(process.returncode) or line.decode(errors="replace").strip()
        raise UserError(f"{script} failed: {reason} See {log_file}.")


@contextlib.contextmanager
def _started(command: list[str], **streams: Any) -> Iterator[subprocess.Popen[bytes]]:
    """On SIGTERM or Ctrl-C, stops the script and waits while it saves."""
    received: list[int] = []

    def pass_on(number: int) -> None:
        received.append(number)
        process.terminate()
        log.info("Stopping. A step in progress is finished and saved first.")

    with contextlib.ExitStack() as stack, subprocess.Popen(command, **streams) as process:
        stack.enter_context(signals.handled_by(pass_on, signal.SIGTERM, signal.SIGINT))
        yield process
    if received:
        raise SystemExit(128 + received[0])


def _if_killed(status: int) -> str:
    advice = "It was killed, as happens when memory runs out. Lower its batch size or length."
    return advice * (status == -signal.SIGKILL)


def read_results(path: str) -> dict[str, float]:
    pairs = (line.split(" = ") for line in files.read_lines(path) if line)
    return {name: float(value) for name, value in pairs}
