"""Imports TensorFlow and Keras when they are first needed. An ONNX export never needs them."""

from pert_lib import process


def start() -> str:
    """Returns Keras's back end. The scripts' environment is used, so results match bit for bit."""
    with process.backend(None, sets_keras=False), process.collection_paused():
        import keras
        import tensorflow  # noqa: F401  (It reads checkpoints and records on either back end.)

    return keras.backend.backend()
