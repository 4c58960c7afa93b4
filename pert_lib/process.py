"""Process-wide tuning for commands. Jobs never apply it: they may run in a user's process."""

import contextlib
import ctypes
import gc
import importlib.util
import os
import platform
import sys
from collections.abc import Iterator

from pert_lib.messages import UserError, log

_RESTARTS = "PERT_RESTARTS"
_OPTIONAL_TO_TENSORFLOW = (
    "cv2",
    "IPython",
    "jax",
    "matplotlib",
    "pandas",
    "scipy.signal",
    "sklearn",
)


def prepare() -> None:
    """Permanently applies all the tuning for TensorFlow. Call it before importing TensorFlow."""
    if "tensorflow" not in sys.modules:
        os.environ |= environment_for("tensorflow")
    collect_seldom()
    reuse_freed_memory()


def import_tensorflow() -> None:
    """Imports TensorFlow and Keras faster than usual. Call it inside `backend`.

    Both import these other libraries if they find them, for features that PERT does not use. The
    libraries are hidden only meanwhile, so that any other code can still import them.
    """
    hidden = [name for name in _OPTIONAL_TO_TENSORFLOW if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        with collection_paused():
            import keras  # noqa: F401
            import tensorflow  # noqa: F401

            gc.freeze()  # Their objects live until the end, so no collection needs to visit them.
    finally:
        for name in hidden:
            del sys.modules[name]


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """For a large import, whose objects all stay in use. It leaves the collector as it found it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def collect_seldom() -> None:
    """Makes garbage collection rare.

    Importing and tracing create millions of long-lived objects, which each collection would visit.
    """
    gc.set_threshold(100_000)


def reuse_freed_memory() -> None:
    """Stops glibc from returning each large tensor to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # From malloc.h.
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def environment_for(name: str) -> dict[str, str]:
    """The environment variables that TensorFlow and Keras read once, when they are imported.

    `name` is the Keras back end. For the other variables, a value that the user has set wins.
    """
    usual = {"TF_CPP_MIN_LOG_LEVEL": "3"}
    # TensorFlow leaves oneDNN off on CPUs that have only AVX2, although it helps there too.
    if platform.machine() == "x86_64":
        usual["TF_ENABLE_ONEDNN_OPTS"] = "1"
    return {key: os.environ.get(key, x) for key, x in usual.items()} | {"KERAS_BACKEND": name}


@contextlib.contextmanager
def backend(name: str | None, sets_keras: bool = True) -> Iterator[None]:
    """Sets the environment for the block, so that Keras is imported on the back end `name`."""
    if name == "jax" and not importlib.util.find_spec("jax"):
        raise UserError("`backend=jax` needs JAX. In this project's folder: pip install '.[jax]'")
    wanted = environment_for(name or "tensorflow")
    if "tensorflow" in sys.modules:
        wanted = {"KERAS_BACKEND": name} if name else {}
    if not sets_keras:
        wanted.pop("KERAS_BACKEND", None)
    before = {key: os.environ[key] for key in wanted if key in os.environ}
    os.environ |= wanted
    try:
        yield
    finally:
        for key in wanted:
            os.environ.pop(key, None)
        os.environ |= before


def may_restart(count: int, limit: int) -> bool:
    """Says whether a run that has lost a worker, and restarted `count` times, starts again."""
    if count >= limit:
        log.warning("Lost a worker, and `max_restarts=%d` allows no more restarts.", limit)
        return False
    log.warning(
        "Lost a worker. Starting again from the last checkpoint (%d of %d).", count + 1, limit
    )
    return True


def restart(limit: int) -> None:
    """Replaces this process with a fresh copy, since a process can join a cluster only once.

    It returns instead if the command has already restarted `limit` times.
    """
    if may_restart(count := int(os.environ.get(_RESTARTS, 0)), limit):
        sys.stdout.flush()
        command = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, command, {**os.environ, _RESTARTS: str(count + 1)})
