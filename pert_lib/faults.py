"""Tells user errors and machine failures from bugs of ours, and writes their messages."""

import os
import re
import sys
from typing import Any

from pert_lib.messages import UserError

_OUT_OF_MEMORY = (
    "Out of memory. Lower the batch size (`train_batch_size`, `eval_batch_size`, "
    "`predict_batch_size` or `batch_size`) or `max_seq_length`, pass `recompute`, or raise "
    "`gradient_accumulation_steps`. When making records, lower `num_workers`."
)


def explain(error: Exception) -> str | None:
    """The message for an error that the user or the machine caused. None for a bug of ours."""
    if isinstance(error, MemoryError):
        return _OUT_OF_MEMORY
    if isinstance(error, UserError | OSError):
        return str(error)
    # A user's permutation rule runs inside `tf.data`, which wraps a UserError in an error of its
    # own.
    if wrapped := re.search(rf"{UserError.__module__}\.UserError: (.*)", str(error)):
        return wrapped[1]
    if not (fault := _machine_fault(error)):
        return None
    message, is_exhausted = fault
    detail = message.split("\n\t [[")[0].strip().rpartition("\n")[2]
    if is_exhausted and re.search("OOM|[Mm]emory", message):
        return f"{detail}. {_OUT_OF_MEMORY}"
    return detail


def _machine_fault(error: Any) -> tuple[str, bool] | None:
    """The message, and whether a resource ran out. None if the machine is not to blame."""
    tf, jax = sys.modules.get("tensorflow"), sys.modules.get("jax")
    if jax and isinstance(error, jax.errors.JaxRuntimeError | ValueError):
        # JAX's message begins with XLA's status code.
        codes = "RESOURCE_EXHAUSTED|UNAVAILABLE|DEADLINE_EXCEEDED|ABORTED|.*Gloo"
        message = str(error).strip().partition("\n")[0]
        return (message, "EXHAUSTED" in message) if re.match(codes, message) else None
    if tf is None or not isinstance(error, tf.errors.OpError):
        return None
    if isinstance(error, tf.errors.InvalidArgumentError):
        return None
    return error.message, isinstance(error, tf.errors.ResourceExhaustedError)


def is_lost_worker(error: Exception) -> bool:
    jax = sys.modules.get("jax")
    is_cluster = "TF_CONFIG" in os.environ or (jax and jax.distributed.is_initialized())
    if not is_cluster or not (fault := _machine_fault(error)):
        return False
    message, is_exhausted = fault
    return not is_exhausted and bool(re.search("[Cc]ollective|[Cc]oordination|Gloo", message))
