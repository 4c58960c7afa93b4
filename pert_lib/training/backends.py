"""Creates the devices and the trainer for Keras's back end, importing only that back end."""

import sys
from typing import Any

import keras
from keras import ops

import modeling
from objectives import Objective
from pert_lib.messages import UserError, log
from pert_lib.settings.common import DeviceSettings
from pert_lib.training.interface import Devices, MakeBatches
from pert_lib.training.update import Schedule, Trainer


def connect(settings: DeviceSettings) -> Devices:
    """Sets up the devices. Call this before any computation, or no cluster can be joined."""
    if (running := keras.backend.backend()) != settings.backend:
        raise UserError(
            f"`backend` is {settings.backend}, but this process has already imported Keras on "
            f"{running}. Start a new one, or set KERAS_BACKEND={settings.backend} beforehand."
        )
    if settings.backend == "tensorflow":
        from pert_lib.training.on_tensorflow import devices

        return devices.connect(settings)
    from pert_lib.training.on_jax import devices as jax_devices

    # On JAX, TensorFlow only reads the data, so it must not claim a GPU.
    if tf := sys.modules.get("tensorflow"):
        tf.config.set_visible_devices(tf.config.list_physical_devices("CPU"))
    return jax_devices.connect(settings)


def single() -> Devices:
    """The default device, with no change to the process's settings."""
    if keras.backend.backend() == "tensorflow":
        from pert_lib.training.on_tensorflow import devices

        return devices.single()
    from pert_lib.training.on_jax import devices as jax_devices

    return jax_devices.single()


def trainer(
    objective: Objective, schedule: Schedule, devices: Any, batches_from: MakeBatches
) -> Trainer:
    """Creates the trainer for the active back end, which `devices` must also belong to.

    `batches_from(step)` returns the training batches from that step on.
    """
    if keras.backend.backend() == "tensorflow":
        from pert_lib.training.on_tensorflow import trainer as on_tensorflow

        return on_tensorflow.Trainer(objective, schedule, devices, batches_from)
    from pert_lib.training.on_jax import trainer as on_jax

    devices = devices.for_training_in(schedule.precision)
    if devices.fused_attention:
        log.info("Training with fused attention.")
    return on_jax.Trainer(objective, schedule, devices, batches_from)


def init_as_on_tensorflow(layer: keras.Layer, config: modeling.BertConfig, seed: int) -> None:
    """Gives a new model the random weights that it would have on TensorFlow."""
    if keras.backend.backend() == "tensorflow":
        return
    import tensorflow as tf

    for name, variable in modeling.named_variables(layer).items():
        if ops.ndim(variable) == 2:  # Biases and gains start as constants.
            key = tf.constant([modeling.weight_seed(seed, name), 0])
            drawn = tf.random.stateless_truncated_normal(
                variable.shape, key, stddev=config.initializer_range
            )
            variable.assign(drawn.numpy())
