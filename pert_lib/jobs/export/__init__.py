"""Writes a model for other programs: transformers, the original BERT, TF Serving, ONNX Runtime."""

import contextlib
import re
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

# A hidden file that is there only while an export is being written.
_UNFINISHED = ".unfinished"
_WRITTEN_BY_EXPORTS = re.compile(
    r"README\.md|vocab\.txt|(\w*(config|token)\w*|pert_run|modules)\.json|1_Pooling|assets(\.extra)?"
    r"|variables|\w+\.pb|model\.(onnx|safetensors)|bert_model\.ckpt.*"
)


def run(settings: ExportSettings) -> None:
    source = sources.open_source(settings.init_checkpoint)
    config, vocabulary = resolution.resolve_with_vocabulary(settings, source)
    contents = Contents(source, config, vocabulary, settings.max_seq_length)
    write(contents, settings.export_dir, settings.format, settings.int8)


def write(contents: Contents, folder: str, export_format: str, int8: bool = False) -> None:
    """Exports `contents` into `folder`, which must be empty, new, or left by a killed export.

    Each format writes its identifying file (such as model.safetensors) last, so a folder that has
    that file holds a complete export.
    """
    write_format = _writer(export_format, int8)
    advice = "Choose an empty or new folder."
    with locks.hold(files.join(folder, ".export"), f"Another job writes to {folder}. {advice}"):
        names = [name for name in files.names_in(folder) if not name.startswith(".")]
        was_killed = files.is_file(mark := files.join(folder, _UNFINISHED))
        if kept := [x for x in names if not (was_killed and _WRITTEN_BY_EXPORTS.fullmatch(x))]:
            raise UserError(f"{folder} already holds {kept[0]}. {advice}")
        files.clear(folder)
        files.write(mark, "")
        try:
            write_format(contents, folder)
        except BaseException:
            with contextlib.suppress(files.StorageError):
                files.clear(folder)
                files.remove(mark)
            raise
        files.remove(mark)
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
