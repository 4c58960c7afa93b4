"""Turns a frozen dataclass into absl flags, and a job into a command.

Nothing here imports TensorFlow, and scripts import it only once their flags have been read, so
that `--help` and a wrong flag answer at once.
"""

import dataclasses
import gc
import importlib.util
import inspect
import logging
import math
import os
import platform
import re
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from absl import flags as absl_flags
from absl import logging as absl_logging

from pert_lib import configs
from pert_lib.messages import UserError, log

_Flags = TypeVar("_Flags")
_MODULE = "flags"
_OUT_OF_MEMORY = (
    "Out of memory. Lower the batch size (--train_batch_size, --eval_batch_size, "
    "--predict_batch_size or --batch_size) or --max_seq_length, pass --recompute, or raise "
    "--gradient_accumulation_steps. When making records, lower --num_workers."
)


def flag(
    default: Any,
    text: str,
    *,
    choices: Sequence[str] = (),
    low: float | None = None,
    high: float | None = None,
    required: bool = False,
    unless: str = "",
) -> Any:
    """Declares a dataclass field as a flag. Its annotation gives the flag's type.

    A `required` flag may be left out if the flag that `unless` names is given.
    """
    metadata = {"text": text, "choices": choices, "bounds": (low, high), "required": required}
    metadata["unless"] = unless
    return dataclasses.field(default=default, metadata=metadata)


def comma_list(value: str | None) -> list[str]:
    return [item.strip() for item in (value or "").split(",") if item.strip()]


def narrow(flags: Any, kind: type[_Flags], **overrides: Any) -> _Flags:
    """Builds the dataclass `kind` from the flags that have its fields' names."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(
        **{name: getattr(flags, name) for name in names if name not in overrides} | overrides
    )


def as_arguments(values: Mapping[str, Any]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def parse(kind: type[_Flags], arguments: Sequence[str], usage: str = "") -> _Flags:
    values = _define(kind)
    if {"-h", "-help", "--help", "--helpshort", "--helpfull"} & set(arguments):
        print(f"{usage}\n{values.module_help(_MODULE)}")
        raise SystemExit(0)
    try:
        leftovers = values(["", *_with_presets(arguments)])[1:]
    except (absl_flags.Error, ValueError) as error:
        raise UserError(f"{error} (--help lists the flags)") from None
    # `--do_train True` worked in the original, by accident. `--do_train False` also meant True.
    if stray := [word for word in leftovers if word.lower() != "true"]:
        raise UserError(
            f"Unexpected argument {stray[0]!r}. Write flags as --name=value, and quote patterns "
            "that hold a *."
        )
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    for field in fields:
        value = values[field.name].value
        is_excused = getattr(values, field.metadata["unless"], None)
        if field.metadata["required"] and not value and not is_excused:
            raise UserError(f"--{field.name} is required. {field.metadata['text']}")
        if isinstance(value, float) and not math.isfinite(value):
            raise UserError(f"--{field.name} must be a finite number, not {value}.")
    if values.only_check_args:
        raise SystemExit(0)
    return kind(**{field.name: values[field.name].value for field in fields})


def prepare_process() -> None:
    """Settings that count only if they are made before TensorFlow is imported."""
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if platform.machine() == "x86_64":  # TensorFlow leaves it off with AVX2, where it also helps.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # Importing and tracing make millions of lasting objects, which each collection would visit.
    gc.set_threshold(100_000)


def choose_backend(name: str) -> None:
    """Keras fixes its back end when it is imported."""
    if name == "jax" and not importlib.util.find_spec("jax"):
        raise UserError("--backend=jax needs JAX. In this project's folder: pip install '.[jax]'")
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = name
    elif (running := sys.modules["keras"].backend.backend()) != name:
        raise UserError(
            f"--backend is {name}, but this process has already imported Keras on {running}. "
            f"Start a new one, or set KERAS_BACKEND={name} before the import."
        )


def run(kind: type[_Flags], job: Callable[[_Flags], object], argv: Sequence[str] | None) -> None:
    """Runs `job` on the parsed flags. `argv` holds the arguments, without the program's name."""
    prepare_process()
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    before = log.handlers, log.propagate
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    try:
        usage = inspect.getdoc(inspect.getmodule(job)) or ""
        flags = parse(kind, sys.argv[1:] if argv is None else argv, usage)
        if hasattr(flags, "backend") and not getattr(flags, "plan_for", None):
            choose_backend(flags.backend)
        job(flags)
    except KeyboardInterrupt:
        log.error("Interrupted.")
        raise SystemExit(130) from None
    except Exception as error:
        if argv is None and _is_lost_worker(error):
            # A process can join a cluster only once, so this one begins again.
            log.warning("Lost a worker. Starting again from the last checkpoint.")
            sys.stdout.flush()
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
        message = _explain(error)
        if message is None:
            raise
        log.error("%s", message)
        raise SystemExit(1) from None
    finally:
        log.handlers, log.propagate = before


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        return level + record.getMessage()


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
    if "TF_CONFIG" not in os.environ or not (fault := _machine_fault(error)):
        return False
    message, is_exhausted = fault
    return not is_exhausted and bool(re.search("[Cc]ollective|[Cc]oordination|Gloo", message))


def _explain(error: Exception) -> str | None:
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
    for field in dataclasses.fields(kind):
        declared = (field.name, field.default, field.metadata["text"])
        types = typing.get_args(field.type) or (field.type,)
        if field.metadata["choices"]:
            choices = field.metadata["choices"]
            parser = absl_flags.EnumParser(choices, case_sensitive=False)
            text = f"<{'|'.join(choices)}>: {declared[2]}"
            absl_flags.DEFINE(parser, *declared[:2], text, **common)
        elif bool in types:
            absl_flags.DEFINE_boolean(*declared, **common)
        elif int in types:
            absl_flags.DEFINE_integer(*declared, *field.metadata["bounds"], **common)
        elif float in types:
            absl_flags.DEFINE_float(*declared, *field.metadata["bounds"], **common)
        else:
            absl_flags.DEFINE_string(*declared, **common)
    text = f"A flag file to start from; other flags win. {', '.join(configs.names('.flags'))}."
    absl_flags.DEFINE_string("preset", None, text, **common)
    absl_flags.DEFINE_boolean("only_check_args", False, "Check the flags, and stop.", **common)
    # Old commands often carry absl's own logging flags.
    for logging_flag in absl_flags.FLAGS.get_flags_for_module(absl_logging):
        values[logging_flag.name] = logging_flag
    return values


def _with_presets(arguments: Sequence[str]) -> list[str]:
    """Puts the flag file of each `--preset` first, so that every other flag overrides it."""
    names = []
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name in ("--preset", "-preset"):
            names.append(value if equals else following)
    return [*(f"--flagfile={configs.flag_file(name)}" for name in names), *arguments]
