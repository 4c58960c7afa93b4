"""Opens one of our ONNX exports, and runs it under ONNX Runtime."""

import dataclasses
import importlib.util
import os
import posixpath
from typing import Any

import numpy as np

from pert_lib import files
from pert_lib.checkpoints import manifest, model_config, model_files, sources
from pert_lib.checkpoints.description import CONFIG_FILE
from pert_lib.messages import UserError
from pert_lib.objective_kinds import INPUTS

MODEL_FILE = "model.onnx"


def require_extra(module: str) -> None:
    if not importlib.util.find_spec(module):
        raise UserError(f"ONNX needs {module}. In this project's folder: pip install '.[onnx]'")


@dataclasses.dataclass(frozen=True)
class Export:
    source: sources.Source  # It has no arrays: the weights are in the session.
    session: Any
    head_fault = None  # A model with a faulty head is not exported.

    @property
    def head(self) -> str | None:
        return self.session.get_modelmeta().custom_metadata_map.get("head")

    @property
    def head_size(self) -> int:
        return int(self.session.get_modelmeta().custom_metadata_map["classes"])

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        return self._output("logits", inputs)

    def states(self, inputs: np.ndarray) -> np.ndarray:
        return self._output("sequence_output", inputs)

    def _output(self, name: str, inputs: np.ndarray) -> np.ndarray:
        return self.session.run([name], dict(zip(INPUTS, inputs, strict=True)))[0]


def open_export(path: str) -> Export | None:
    """The export that `path` names, by its folder or its file, if it names one."""
    folder = posixpath.dirname(path) if posixpath.basename(path) == MODEL_FILE else path
    locate = model_files.in_folder(folder)
    # Many hub models have a model.onnx beside their weights that is not one of our exports.
    if not files.is_folder(folder or ".") or not locate(MODEL_FILE):
        return None
    if not (run_file := locate(manifest.RUN_FILE)) or locate("checkpoint"):
        return None
    run = manifest.read(run_file)
    config = model_config.read(files.join(folder, CONFIG_FILE))
    vocabulary = model_files.vocabulary_beside(locate, run)
    session = _session(files.join(folder, MODEL_FILE))
    return Export(sources.Source(path, {}, "", config, vocabulary, run), session)


def _session(path: str) -> Any:
    require_extra("onnxruntime")
    # ONNX Runtime's official builds send usage reports to Microsoft unless this variable is set. It
    # is read once, when the library is loaded.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    with files.reading(path), files.open_binary(path) as file:
        model = file.read() if files.is_remote(path) else path
    try:
        return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no narrower base class.
        raise UserError(f"ONNX Runtime cannot load {path}. Export it again. {error}") from None
