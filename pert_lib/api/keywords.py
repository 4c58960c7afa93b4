"""Turns an API call's arguments into a job's settings, and uses their names in its messages."""

import contextlib
import hashlib
import logging
import re
import signal
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from pert_lib import faults, fields, files, log_file, messages
from pert_lib.api import data, frameworks
from pert_lib.messages import UserError
from pert_lib.settings import base
from pert_lib.settings.base import Settings

_Settings = TypeVar("_Settings", bound=Settings)
_OF_DATA = (
    "input_file", "train_file", "eval_file", "predict_file", "clean_file", "unlabelled_file",
)  # fmt: skip
# A file of in-memory data, whole or partly written.
_DATA_FILE = re.compile(r"\.+\w+-[0-9a-f]{12}\.(parquet|jsonl)(\..+\.partial)?")
_GIVE_NO_MODEL = ("plan_for", "predictions_file", "dry_run", "table")


class Argument(NamedTuple):
    """A named parameter of an API function, such as `train`, which supplies one setting."""

    name: str
    value: Any


def names_of(kind: type[Settings]) -> set[str]:
    return {field.name for field in fields.flags_of(kind)}.difference(_GIVE_NO_MODEL) | {"preset"}


def check_known(keywords: Iterable[str], known: Collection[str]) -> None:
    for name in keywords:
        if name not in known:
            raise UserError(f"`{name}` is not a keyword here.{base.nearest(name, known)}")


@contextlib.contextmanager
def as_settings(
    kind: type[_Settings],
    arguments: Mapping[str, Argument],
    keywords: Mapping[str, Any],
    level: int = logging.INFO,
) -> Iterator[_Settings]:
    """Yields the settings for a job, which the caller runs inside the `with` block.

    `arguments` is keyed by setting, as in {"train_file": Argument("train", rows)}. In-memory data
    is written to `output_dir` for the duration of the block. Logs and errors name the caller's
    arguments instead of those settings and files.
    """
    check_known(keywords, known := names_of(kind))
    if twice := sorted(arguments.keys() & keywords.keys()):
        raise UserError(
            f"`{twice[0]}` is not a keyword here. `{arguments[twice[0]].name}` gives it."
        )
    if not keywords.get("output_dir"):
        raise UserError("`output_dir` is required. The model goes there, and resumes from there.")
    output_dir = base.as_text(keywords["output_dir"], "output_dir")
    names = {setting: argument.name for setting, argument in arguments.items()}
    backend = frameworks.start()
    values = {"backend": backend} if "backend" in known else {}
    values |= {name: x for name, x in keywords.items() if x is not None}
    values |= {setting: argument.value for setting, argument in arguments.items()}

    in_memory: dict[str, tuple[str, bytes]] = {}  # Maps a file's path to (keyword, contents).
    for setting in (x for x in _OF_DATA if x in values and not data.is_path(values[x])):
        content, suffix = data.as_file(values[setting], keyword := names.get(setting, setting))
        # The file is named by its contents, so that a repeated call has the same settings.
        name = f".{keyword}-{hashlib.sha256(content).hexdigest()[:12]}.{suffix}"
        values[setting] = files.join(output_dir, name)
        in_memory[values[setting]] = keyword, content

    def spell(message: str) -> str:
        message = messages.spelled(message, names, "`{}`")
        for path, (keyword, _) in in_memory.items():
            message = message.replace(f"{path}, line", f"{path}, row").replace(path, f"`{keyword}`")
        return message

    try:
        with contextlib.ExitStack() as stack:
            settings = kind.of(values)
            stack.enter_context(files.removed_if_unused(output_dir))
            files.check_writable(output_dir)
            for path, (_, content) in in_memory.items():
                # A file that is there already may belong to a call that is still running.
                if not files.is_file(path):
                    files.write(path, content)
                    stack.callback(files.remove, path)
            stack.enter_context(log_file.reporting(spell, level))
            yield settings
        # A call that was killed has left its data behind. None is running: this one had the lock.
        if values.get("do_train") or values.get("train_file"):
            for name in filter(_DATA_FILE.fullmatch, files.names_in(output_dir)):
                files.remove(files.join(output_dir, name))
    except SystemExit as stop:
        # The job has saved a checkpoint after Ctrl-C. SystemExit would end a notebook's kernel.
        if stop.code == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        raise
    except Exception as error:
        if (message := faults.explain(error)) is None:
            raise
        raise UserError(spell(message)) from None
