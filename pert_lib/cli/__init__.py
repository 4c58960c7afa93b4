"""Turns a frozen dataclass into absl flags, and a job into a command.

Nothing here imports TensorFlow, and scripts import it only once their flags have been read, so
that `--help` and a wrong flag answer at once.
"""

import contextlib
import inspect
import logging
import math
import os
import re
import sys
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from absl import flags as absl_flags
from absl import logging as absl_logging

from pert_lib import configs, fields, files, settings
from pert_lib.cli import manual, process
from pert_lib.messages import UserError, log

_Flags = TypeVar("_Flags")
_MODULE = "flags"
_OUT_OF_MEMORY = (
    "Out of memory. Lower the batch size (--train_batch_size, --eval_batch_size, "
    "--predict_batch_size or --batch_size) or --max_seq_length, pass --recompute, or raise "
    "--gradient_accumulation_steps. When making records, lower --num_workers."
)


def parse(kind: type[_Flags], arguments: Sequence[str], usage: str = "") -> _Flags:
    if {"-h", "-help", "--help", "--helpshort", "--helpfull"} & set(arguments):
        print(manual.page(kind, usage))
        raise SystemExit(0)
    values = _define(kind)
    try:
        leftovers = values(["", *_with_presets(arguments)])[1:]
    except (absl_flags.Error, ValueError) as error:
        for name in _presets_in(arguments):
            if getattr(error, "flagname", None) in configs.flags_of(name):
                raise UserError(f"--preset={name} is for {configs.script_of(name)}.") from None
        raise UserError(f"{error} (--help lists the flags)") from None
    # `--do_train True` worked in the original, by accident. `--do_train False` also meant True.
    if stray := [word for word in leftovers if word.lower() != "true"]:
        raise UserError(
            f"Unexpected argument {stray[0]!r}. Write flags as --name=value, and quote patterns "
            "that hold a *."
        )
    for field in fields.flags_of(kind):
        value = values[field.name].value
        is_excused = getattr(values, field.metadata["unless"], None)
        if field.metadata["required"] and not value and not is_excused:
            raise UserError(f"--{field.name} is required. {field.metadata['text']}")
        if isinstance(value, float) and not math.isfinite(value):
            raise UserError(f"--{field.name} must be a finite number, not {value}.")
    if values.only_check_args:
        raise SystemExit(0)
    parsed = {field.name: values[field.name].value for field in fields.flags_of(kind)}
    if issubclass(kind, settings.TrainingSettings):
        parsed["given"] = frozenset(name for name in parsed if values[name].present)
    return kind(**parsed)


def prepare_process() -> None:
    """Tunes this process for good. A command does it; a library caller may ask for it."""
    if "tensorflow" not in sys.modules:
        os.environ |= process.environment_for("tensorflow")
    process.collect_seldom()
    process.reuse_freed_memory()


def run(kind: type[_Flags], job: Callable[[_Flags], object], argv: Sequence[str] | None) -> None:
    """Runs `job` on the parsed flags. `argv` holds the arguments, without the program's name.

    With no `argv` the process is the job's own. Otherwise it is left as it was found.
    """
    if argv is None:
        process.collect_seldom()
    flags = None
    with logging_to_terminal(lambda message: manual.with_flags(message, kind)):
        try:
            usage = inspect.getdoc(inspect.getmodule(job)) or ""
            flags = parse(kind, sys.argv[1:] if argv is None else argv, usage)
            is_plan = getattr(flags, "plan_for", None)  # It compiles in another process.
            backend = None if is_plan else getattr(flags, "backend", None)
            if argv is None and backend == "tensorflow":
                process.reuse_freed_memory()
            with process.backend(backend), files.data_in(getattr(flags, "encoding", "utf-8")):
                job(flags)
        except KeyboardInterrupt:
            log.error("Interrupted.")
            raise SystemExit(130) from None
        except Exception as error:
            if argv is None and _is_lost_worker(error):
                process.restart(getattr(flags, "max_restarts", 0))
            message = explain(error)
            if message is None:
                raise
            log.error("%s", message)
            raise SystemExit(1) from None


@contextlib.contextmanager
def logging_to_terminal(worded: Callable[[str], str], least: int = logging.INFO) -> Iterator[None]:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(worded))
    handlers, propagate, level = log.handlers, log.propagate, log.level
    log.handlers, log.propagate = [handler], False
    log.setLevel(least)
    try:
        yield
    finally:
        log.handlers, log.propagate = handlers, propagate
        log.setLevel(level)


class _Formatter(logging.Formatter):
    def __init__(self, worded: Callable[[str], str]) -> None:
        super().__init__()
        self._worded = worded

    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        return level + self._worded(record.getMessage())


def _machine_fault(error: Any) -> tuple[str, bool] | None:
    """The message, and whether a resource ran out. None if the machine is not to blame."""
    tf, jax = sys.modules.get("tensorflow"), sys.modules.get("jax")
    if jax and isinstance(error, jax.errors.JaxRuntimeError | ValueError):
        # JAX passes on XLA's status, whose code opens the message.
        codes = "RESOURCE_EXHAUSTED|UNAVAILABLE|DEADLINE_EXCEEDED|ABORTED|.*Gloo"
        message = str(error).strip().partition("\n")[0]
        return (message, "EXHAUSTED" in message) if re.match(codes, message) else None
    if tf is None or not isinstance(error, tf.errors.OpError):
        return None
    if isinstance(error, tf.errors.InvalidArgumentError):
        return None
    return error.message, isinstance(error, tf.errors.ResourceExhaustedError)


def _is_lost_worker(error: Exception) -> bool:
    jax = sys.modules.get("jax")
    is_cluster = "TF_CONFIG" in os.environ or (jax and jax.distributed.is_initialized())
    if not is_cluster or not (fault := _machine_fault(error)):
        return False
    message, is_exhausted = fault
    return not is_exhausted and bool(re.search("[Cc]ollective|[Cc]oordination|Gloo", message))


def explain(error: Exception) -> str | None:
    """The message for an error that the user or the machine caused. None for a bug of ours."""
    if isinstance(error, MemoryError):
        return _OUT_OF_MEMORY
    if isinstance(error, UserError | OSError):
        return str(error)
    if not (fault := _machine_fault(error)):
        return None
    message, is_exhausted = fault
    detail = message.split("\n\t [[")[0].splitlines()[-1]
    if is_exhausted and re.search("OOM|[Mm]emory", message):
        return f"{detail}. {_OUT_OF_MEMORY}"
    return detail


def _define(kind: type) -> absl_flags.FlagValues:
    values = absl_flags.FlagValues()
    values.set_gnu_getopt()
    common = {"flag_values": values, "module_name": _MODULE}
    for field in fields.flags_of(kind):
        declared = (field.name, field.default, "")
        types = typing.get_args(field.type) or (field.type,)
        if field.metadata["choices"]:
            parser = absl_flags.EnumParser(field.metadata["choices"], case_sensitive=False)
            absl_flags.DEFINE(parser, *declared, **common)
        elif bool in types:
            absl_flags.DEFINE_boolean(*declared, **common)
        elif int in types:
            absl_flags.DEFINE_integer(*declared, *field.metadata["bounds"], **common)
        elif float in types:
            absl_flags.DEFINE_float(*declared, *field.metadata["bounds"], **common)
        else:
            absl_flags.DEFINE_string(*declared, **common)
    absl_flags.DEFINE_string("preset", None, manual.PRESET, **common)
    absl_flags.DEFINE_boolean("only_check_args", False, manual.ONLY_CHECK, **common)
    # Old commands often carry absl's own logging flags.
    for logging_flag in absl_flags.FLAGS.get_flags_for_module(absl_logging):
        values[logging_flag.name] = logging_flag
    return values


def _presets_in(arguments: Sequence[str]) -> Iterator[str]:
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name in ("--preset", "-preset"):
            yield value if equals else following


def _with_presets(arguments: Sequence[str]) -> list[str]:
    """Puts the flag file of each `--preset` first, so that every other flag overrides it."""
    paths = map(configs.flag_file, _presets_in(arguments))
    return [*(f"--flagfile={path}" for path in paths), *arguments]
