"""Keeps XLA's greeting off the terminal."""

import functools
import os

import tensorflow as tf


@functools.cache
def hide_xlas_first_message() -> None:
    """Compiles a trivial function with stderr closed off, to hide XLA's start-up message.

    XLA prints that message on its first compilation, whatever the log level.
    """
    terminal = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere, tf.init_scope(), tf.device("CPU:0"):
            os.dup2(nowhere.fileno(), 2)
            tf.function(tf.square, jit_compile=True)(tf.constant(1.0))
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)
