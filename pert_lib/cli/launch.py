"""Runs one of the scripts, as a rule in a process of its own, and reads its results."""

import importlib.util
import posixpath
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Mapping

from pert_lib import fields, files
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


def check(script: str, flags: Mapping[str, object]) -> None:
    """Fails if the script would refuse these flags."""
    command = _command(script, {**flags, "only_check_args": True})
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UserError(f"{script} would fail: {done.stderr.strip().removeprefix('Error: ')}")


def run(script: str, flags: Mapping[str, object], log_file: str | None = None) -> None:
    """Output goes to the terminal, or to `log_file`, whose end is quoted if the script fails."""
    command = _command(script, flags)
    if not log_file:
        if status := subprocess.run(command, check=False).returncode:
            raise UserError(f"{script} failed. {_if_killed(status) or 'See the message above.'}")
        return
    files.make_folder(posixpath.dirname(log_file))
    line, flushed_at = b"", time.monotonic()
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process,
        files.writing(log_file),
        files.open_binary(log_file, "ab") as file,  # A resumed run adds to its log.
    ):
        for line in process.stdout or ():
            file.write(line)
            if time.monotonic() - flushed_at >= files.seconds_between_flushes(log_file):
                file.flush()
                flushed_at = time.monotonic()
    if process.returncode:
        reason = _if_killed(process.returncode) or line.decode(errors="replace").strip()
        raise UserError(f"{script} failed: {reason} See {log_file}.")


def _if_killed(status: int) -> str:
    advice = "It was killed, as happens when memory runs out. Lower its batch size or length."
    return advice * (status == -signal.SIGKILL)


def read_results(path: str) -> dict[str, float]:
    pairs = (line.split(" = ") for line in files.read_lines(path) if line)
    return {name: float(value) for name, value in pairs}
