"""Writes a model for other programs: transformers, the original BERT, TF Serving, ONNX Runtime."""

import contextlib
from collections.abc import Callable, Mapping

import keras

from pert_lib import files
from pert_lib.checkpoints import resolution, sources
from pert_lib.files import locks
from pert_lib.jobs import onnx_runner
from pert_lib.jobs.export import huggingface, saved_model, tf1
from pert_lib.jobs.export.contents import Contents
from pert_lib.messages import UserError, log
from pert_lib.settings.export import ExportSettings


def run(settings: ExportSettings) -> None:
    source = sources.open_source(settings.init_checkpoint)
    config, vocabulary = resolution.resolve_with_vocabulary(settings, source)
    contents = Contents(source, config, vocabulary, settings.max_seq_length)
    write(contents, settings.export_dir, settings.format, settings.int8)


def write(contents: Contents, folder: str, export_format: str, int8: bool = False) -> None:
    """Exports `contents` into `folder`, which must be empty or new.

    Each format writes its identifying file (such as model.safetensors) last, so a folder that has
    that file holds a complete export.
    """
    write_format = _writer(export_format, int8)
    advice = "Choose an empty or new folder."
    with locks.hold(files.join(folder, ".export"), f"Another job writes to {folder}. {advice}"):
        if names := [name for name in files.names_in(folder) if not name.startswith(".")]:
            raise UserError(f"{folder} already holds {names[0]}. {advice}")
        try:
            write_format(contents, folder)
        except BaseException:  # Remove the partial export, which would block the next attempt.
            with contextlib.suppress(files.StorageError):
                files.clear(folder)
            raise
    head = f"its {contents.head_name}" if contents.head_name else "no task"
    log.info("Wrote %s from %s, with %s head.", folder, contents.origin, head)


def _writer(export_format: str, int8: bool) -> Callable[[Contents, str], None]:
    if export_format in ("saved_model", "onnx") and keras.backend.backend() != "tensorflow":
        raise UserError(
            f"`format={export_format}` needs Keras on TensorFlow. Export it in a new process."
        )
    if export_format == "onnx":
        onnx_runner.require_extra("onnx")
        from pert_lib.jobs.export import onnx_graph

        return lambda contents, folder: onnx_graph.write(contents, folder, int8)
    if int8:
        raise UserError("`int8` needs `format=onnx`.")
    writers: Mapping[str, Callable[[Contents, str], None]] = {
        "huggingface": huggingface.write,
        "tf1": tf1.write,
        "saved_model": saved_model.write,
    }
    if export_format not in writers:
        raise UserError(f"`format` must be {', '.join(writers)} or onnx, not {export_format!r}.")
    return writers[export_format]
