"""Runs a compiler in a process of its own: Keras and libtpu read their settings only once."""

import importlib.metadata
import multiprocessing
import os
import pkgutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pert_lib.jobs.planning.step import CompilerReport, Step

_LIBTPU_OF_TENSORFLOW = "0.0.14"


def has_tpu_compiler() -> bool:
    """Whether JAX and a libtpu for it are installed. JAX cannot load TensorFlow's libtpu."""
    try:
        importlib.metadata.version("jax")
        return importlib.metadata.version("libtpu") != _LIBTPU_OF_TENSORFLOW
    except importlib.metadata.PackageNotFoundError:
        return False


def settings(accelerator_type: str, log_folder: str) -> dict[str, str]:
    return {
        # Without TPU_SKIP_MDS_QUERY, libtpu asks the cloud's metadata server about the machine.
        "TPU_SKIP_MDS_QUERY": "1",
        "JAX_PLATFORMS": "cpu",
        "TPU_ACCELERATOR_TYPE": accelerator_type,
        "TPU_WORKER_HOSTNAMES": "localhost",
        "TPU_LOG_DIR": log_folder,
        "KERAS_BACKEND": "jax",
    }


def compile_in_subprocess(function: str, step: "Step", *arguments: Any) -> "CompilerReport":
    """Calls `function` in a new process. It is given as "module:name" to avoid importing it."""
    with tempfile.TemporaryDirectory() as folder:
        environment = settings(step.machine.accelerator_type, folder)
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, context, _prepare, (environment,)) as process:
            return process.submit(_call, function, step, *arguments).result()


def _prepare(environment: dict[str, str]) -> None:
    os.environ |= environment


def _call(function: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(function)(*arguments)
