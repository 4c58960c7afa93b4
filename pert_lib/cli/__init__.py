"""The command line: it reads flags into settings, runs a job, and reports its errors.

Nothing here imports TensorFlow, and a script imports its job only once the flags have been read.
So `--help` and a wrong flag answer at once, and `--backend` is known before Keras is imported.
"""

import gc
import inspect
import logging
import re
import shlex
import sys
import typing
from collections.abc import Callable, Sequence
from typing import TypeVar

from absl import flags as absl_flags
from absl import logging as absl_logging

from pert_lib import faults, fields, files, flag_text, log_file, process
from pert_lib.cli import manual, outputs
from pert_lib.messages import UserError, log
from pert_lib.settings import base
from pert_lib.settings.base import Settings

_Settings = TypeVar("_Settings", bound=Settings)


def run(
    kind: type[_Settings], job: Callable[[_Settings], object], argv: Sequence[str] | None
) -> None:
    """Runs `job` on the parsed flags. `argv` holds the arguments, without the program's name.

    With no `argv`, the job owns the process, so the garbage collector and the allocator are tuned
    for it. With an `argv`, the process belongs to a caller and is left as it was found.
    """
    if owns_process := argv is None:
        process.collect_seldom()
    settings, arguments = None, sys.argv[1:] if argv is None else argv
    with log_file.reporting(flag_text.with_flags):
        try:
            settings = parse(kind, arguments, inspect.getdoc(inspect.getmodule(job)) or "")
            log.debug("Flags: %s", shlex.join(arguments))
            folder = outputs.folder_of(settings)
            with files.removed_if_unused(folder), process.backend(settings.keras_backend):
                if owns_process and settings.keras_backend == "tensorflow":
                    process.reuse_freed_memory()
                    process.import_tensorflow()
                job(settings)
            outputs.log_next_step(settings)
        except KeyboardInterrupt:
            log.error("Interrupted. The same command goes on from whatever was saved.")
            raise SystemExit(130) from None
        except Exception as error:
            if owns_process and faults.is_lost_worker(error):
                process.restart(getattr(settings, "max_restarts", 0))
            if (message := faults.explain(error)) is None:
                raise
            log.error("%s", message)
            raise SystemExit(1) from None
    if owns_process:
        gc.freeze()  # Or Python spends a second on collecting the model's graphs before it exits.


def parse(kind: type[_Settings], arguments: Sequence[str], usage: str = "") -> _Settings:
    if {"-h", "-help", "--help", "--helpshort", "--helpfull"} & set(arguments):
        print(manual.page(kind, usage))
        raise SystemExit(0)
    flags = _define(kind)
    try:
        leftovers = flags(["", *arguments])[1:]
    except (absl_flags.Error, ValueError) as error:
        unknown = getattr(error, "flagname", None)
        hint = base.nearest(unknown, list(flags)) if unknown else ""
        said = f"There is no flag --{unknown}.{hint}" if unknown else error
        raise UserError(f"{said} (--help lists the flags)") from None
    # The original BERT accepted `--do_train True` by accident: absl ignores the second word. So
    # `--do_train False` also meant True, which is why any other stray word is refused.
    if stray := [word for word in leftovers if word.lower() != "true"]:
        raise UserError(
            f"Unexpected argument {stray[0]!r}. Write flags as --name=value, and quote patterns "
            "that hold a *."
        )
    names = ["preset", *(field.name for field in fields.flags_of(kind))]
    settings = kind.of({name: flags[name].value for name in names})
    if re.fullmatch(r"debug|[1-9]\d*", flags.verbosity.lower()):
        for handler in log.handlers:
            handler.setLevel(logging.DEBUG)
    if flags.only_check_args:
        raise SystemExit(0)
    return settings


def _define(kind: type[Settings]) -> absl_flags.FlagValues:
    """absl only splits the command line. The settings know their own defaults, types and limits."""
    flags = absl_flags.FlagValues()
    flags.set_gnu_getopt()
    common = {"flag_values": flags, "module_name": "flags"}
    for field in fields.flags_of(kind):
        is_switch = bool in (typing.get_args(field.type) or (field.type,))
        define = absl_flags.DEFINE_boolean if is_switch else absl_flags.DEFINE_string
        define(field.name, None, "", **common)
    absl_flags.DEFINE_multi_string("preset", None, manual.PRESET, **common)
    absl_flags.DEFINE_boolean("only_check_args", False, manual.ONLY_CHECK, **common)
    # Commands for the original BERT often carry absl's own logging flags.
    for logging_flag in absl_flags.FLAGS.get_flags_for_module(absl_logging):
        if logging_flag.name != "verbosity":
            flags[logging_flag.name] = logging_flag
    absl_flags.DEFINE_string("verbosity", "0", manual.VERBOSITY, short_name="v", **common)
    return flags
