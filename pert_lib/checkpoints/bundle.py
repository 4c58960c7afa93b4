"""TensorFlow's name-based checkpoint files, which the original BERT also wrote.

`tf.train.Checkpoint` would replace BERT's variable names with paths through Python objects.
TensorFlow is imported only to read or write one, so that other kinds of model open without it.
"""

import posixpath
import re
from collections.abc import Mapping

import numpy as np

from pert_lib import files
from pert_lib.checkpoints.manifest import FORMAT_VERSION
from pert_lib.messages import UserError, log

VERSION_KEY = "pert/format_version"
Arrays = dict[str, np.ndarray]
_NUMBERED = re.compile(r"model\.ckpt-(\d+)\.index")


class DamagedError(UserError):
    """The files of a checkpoint are cut short or fail their checksums."""


def prefix_for(folder: str, step: int) -> str:
    return files.join(folder, f"model.ckpt-{step}")


def step_of(prefix: str) -> int:
    return int(prefix.rpartition("-")[2])


def steps_in(folder: str) -> list[int]:
    """Returns the steps that have a checkpoint, in ascending order.

    A checkpoint counts only once its index file exists, because that file is written last.
    """
    return sorted(int(m[1]) for m in map(_NUMBERED.fullmatch, files.names_in(folder)) if m)


def write(prefix: str, arrays: Mapping[str, np.ndarray]) -> None:
    import tensorflow as tf

    with files.writing(prefix), tf.device("CPU:0"):
        try:
            tensors = [tf.constant(array) for array in arrays.values()]
            tf.raw_ops.SaveV2(
                prefix=prefix,
                tensor_names=list(arrays),
                shape_and_slices=[""] * len(arrays),
                tensors=tensors,
            )
        except tf.errors.OpError:
            remove(prefix)
            raise


def write_pointer(folder: str, prefixes: list[str]) -> None:
    """Writes the file that `tf.train.latest_checkpoint` reads. The last prefix is the latest."""
    names = [posixpath.basename(prefix) for prefix in prefixes]
    lines = [f'model_checkpoint_path: "{names[-1]}"\n']
    lines += [f'all_model_checkpoint_paths: "{name}"\n' for name in names]
    files.write(files.join(folder, "checkpoint"), "".join(lines))


def remove(prefix: str) -> None:
    folder, name = posixpath.split(prefix)
    found = [other for other in files.names_in(folder) if other.startswith(f"{name}.")]
    # Remove the index first, so that files left by a killed process are not taken for a checkpoint.
    for other in sorted(found, key=lambda other: not other.endswith(".index")):
        files.remove(files.join(folder, other))


def shapes(prefix: str) -> dict[str, list[int]]:
    import tensorflow as tf

    return tf.compat.v1.train.NewCheckpointReader(prefix).get_variable_to_shape_map()


def is_slot(name: str) -> bool:
    return name.endswith(("/adam_m", "/adam_v"))


def read(prefix: str, with_slots: bool = False) -> Arrays:
    import tensorflow as tf

    # If the checkpoint does not even open, `_is_damaged` can probe it with any tensor name.
    arrays, name = {}, VERSION_KEY
    dtypes = {name: tf.int64}
    try:
        reader = tf.compat.v1.train.NewCheckpointReader(prefix)
        dtypes |= reader.get_variable_to_dtype_map()
        for name in reader.get_variable_to_shape_map():
            if with_slots or not is_slot(name):
                arrays[name] = np.asarray(reader.get_tensor(name))
    except (tf.errors.OpError, RuntimeError, IndexError, ValueError) as error:
        if _is_damaged(prefix, name, dtypes[name]):
            raise DamagedError(f"{prefix} is damaged or incomplete ({error}).") from None
        raise files.StorageError(
            f"Cannot read {prefix}: {error}. Check its permissions, and try again."
        ) from None
    if arrays.get(VERSION_KEY, 0) > FORMAT_VERSION:
        raise UserError(f"{prefix} was written by a newer release of PERT. Upgrade to read it.")
    return arrays


def _is_damaged(prefix: str, name: str, dtype: object) -> bool:
    """Returns True only if the checkpoint is provably damaged, and not just unreadable.

    The checkpoint reader raises the same error for every failure, but `RestoreV2` tells them apart.
    """
    import tensorflow as tf

    try:
        with tf.device(None), tf.device("CPU:0"):
            tf.raw_ops.RestoreV2(
                prefix=prefix, tensor_names=[name], shape_and_slices=[""], dtypes=[dtype]
            )
    except (tf.errors.DataLossError, tf.errors.OutOfRangeError):
        return True
    except tf.errors.NotFoundError as error:
        lost = re.search(r"\.data-\d+-of-\d+", error.message)
        return bool(lost and files.is_file(f"{prefix}.index") and not files.stat(prefix + lost[0]))
    except tf.errors.OpError:
        pass
    return False


def read_latest(folder: str, with_slots: bool = False) -> tuple[str, Arrays] | None:
    """Returns the newest intact checkpoint's prefix and arrays, or None if the folder has none."""
    steps = steps_in(folder)
    for step in reversed(steps):
        try:
            return prefix_for(folder, step), read(prefix_for(folder, step), with_slots)
        except DamagedError as error:
            if step == steps[0]:
                raise UserError(f"{error} No earlier checkpoint is left in {folder}.") from None
            log.warning("%s Falling back to the checkpoint before it.", error)
    return None
