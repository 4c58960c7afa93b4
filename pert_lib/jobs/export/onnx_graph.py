"""An export for ONNX Runtime, traced from the Keras model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import TensorProto, helper

import modeling
from pert_lib import __version__, files
from pert_lib.checkpoints import tokenizer_files
from pert_lib.jobs import onnx_runner
from pert_lib.jobs.export.contents import Contents
from pert_lib.jobs.export.onnx_operators import OPSET, Translator, Value, integers
from pert_lib.messages import UserError
from pert_lib.objective_kinds import INPUTS

# Without VNNI, x86 sums pairs of uint8 * int8 products in 16 bits. Limiting the quantized weights
# to +-64 keeps that sum from overflowing: 2 * 255 * 64 < 2**15.
_LARGEST_WEIGHT = 64


def write(contents: Contents, folder: str, int8: bool) -> None:
    weights = (weight.value for weight in contents.model.weights)
    model = helper.make_model_gen_version(
        _OptimizingTranslator(contents.config, int8).graph(_trace(contents), weights),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="pert",
        producer_version=__version__,
    )
    if head := contents.head_name:
        helper.set_model_props(model, {"head": head, "classes": str(contents.head_size)})
    if model.ByteSize() > onnx.checker.MAXIMUM_PROTOBUF:
        raise UserError("An ONNX file holds at most 2 GB. Pass `int8`, or choose another `format`.")
    contents.write_description(folder)
    # Turn off the tokenizer's truncation for heads with an output for each token. They need sliding
    # windows over a long text, and truncation would silently drop outputs.
    is_cut = not contents.head or contents.head.reads_pooler
    tokenizer_files.write_pipeline(
        contents.vocabulary, folder, contents.max_seq_length * is_cut, contents.truncation_side
    )
    files.write(files.join(folder, onnx_runner.MODEL_FILE), model.SerializeToString())


def _trace(contents: Contents) -> Any:
    model, head = contents.model, contents.head

    def serve(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        if not head:
            return contents.outputs(inputs)
        logits = model.logits(inputs)
        return {"logits": logits} | contents.head_outputs(logits)

    def as_one_node(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
        """Traces each layer norm and GELU as one IdentityN placeholder instead of eight ops.

        `_OptimizingTranslator` turns the placeholder into ONNX's LayerNormalization or Gelu.
        """
        is_gelu = contents.config.hidden_act.lower() == "gelu"
        return lambda x, *norm: tf.identity_n([x, *norm])[0] if norm or is_gelu else function(x)

    encoder = model.encoder if head else model
    usual, encoder.kernels = encoder.kernels, modeling.Kernels(recompute_cheap=as_one_node)
    specs = {name: tf.TensorSpec([None, None], tf.int32, name) for name in INPUTS}
    traced = tf.function(serve, autograph=False).get_concrete_function(specs)
    encoder.kernels = usual
    return traced


class _OptimizingTranslator(Translator):
    """Emits ONNX's fused GELU and layer norm and, with `int8`, quantized encoder matmuls."""

    def __init__(self, config: modeling.BertConfig, int8: bool) -> None:
        super().__init__()
        self._config, self._int8 = config, int8

    def translate(self, op: tf.Operation, *inputs: Value) -> Value | list[Value]:
        match op.type, inputs:
            case "IdentityN", (x,):
                form = "tanh" if self._config.gelu_approximate else "none"
                return self.node("Gelu", x, approximate=form)
            case "IdentityN", _:
                epsilon = float(self._config.layer_norm_eps)
                return self.node("LayerNormalization", *inputs, epsilon=epsilon)
            case "MatMul", (x, kernel) if self._int8 and "encoder_layer_" in op.name:
                return self._product_in_int8(x, kernel)
        return super().translate(op, *inputs)

    def _product_in_int8(self, x: str, kernel: np.ndarray) -> str:
        """An int8 matmul, with one quantization scale per token and one per column of the kernel.

        ONNX Runtime's quantizer has one scale for a whole batch. BERT's few huge activations then
        cost every token its precision, and a text's result depends on the other texts in its batch.
        """
        node, tiny, zero = self.node, np.float32(1e-12), np.uint8(128)
        steps = np.maximum(np.abs(kernel).max(0), tiny) / np.float32(_LARGEST_WEIGHT)
        peaks = node("Max", node("ReduceMax", node("Abs", x), integers(-1)), tiny)
        rounded = node("QuantizeLinear", node("Div", x, peaks), np.float32(1 / 127), zero)
        product = node("MatMulInteger", rounded, np.rint(kernel / steps).astype(np.int8), zero)
        product = node("Mul", node("Cast", product, to=TensorProto.FLOAT), steps / np.float32(127))
        return node("Mul", product, peaks)
