"""An export for ONNX Runtime: `modeling.py` again, in the standard operators of ONNX.

Written out, the graph is small, and has LayerNormalization and Gelu as one node each.
Shapes: B rows, N positions, H hidden size, A attention heads, D size of one head, C classes.
"""

from typing import Any

import numpy as np
import onnx
import scipy.special
from keras import ops
from onnx import TensorProto, helper, numpy_helper

import modeling
from pert_lib import __version__, files
from pert_lib.jobs import onnx_runner
from pert_lib.jobs.export.contents import Contents
from pert_lib.messages import UserError
from pert_lib.tasks.head import Head, weight_names
from pert_lib.training import direct

_OPSET = 20  # The first with Gelu.
_ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "linear": "Identity"}
# Without VNNI, x86 adds two products of a byte and a weight in 16 bits. With this, they fit.
_LARGEST_WEIGHT = 64


def write(contents: Contents, folder: str, int8: bool) -> None:
    model = _Bert(contents, int8).model()
    if model.ByteSize() > onnx.checker.MAXIMUM_PROTOBUF:
        raise UserError("An ONNX file holds at most 2 GB. Pass `int8`, or choose another `format`.")
    contents.describe_in(folder)
    files.write(files.join(folder, onnx_runner.MODEL_FILE), model.SerializeToString())


class _Bert:
    """Each method adds nodes to the graph, and returns the name of their result."""

    def __init__(self, contents: Contents, int8: bool) -> None:
        self._contents, self._int8 = contents, int8
        self._arrays, self._config = contents.arrays, contents.config
        self._model = helper.make_model_gen_version(
            helper.make_graph([], "bert", [], []),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            producer_name="pert",
            producer_version=__version__,
        )
        self._graph = self._model.graph

    def model(self) -> onnx.ModelProto:
        head, rows, width = self._contents.head, ["batch", "length"], self._config.hidden_size
        for name in direct.INPUTS:
            self._graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT32, rows))
        is_pooled = bool(head and head.reads_pooler)
        states = self._encoder(only_first=is_pooled)
        if head:
            self._head(head, self._pooler(states) if is_pooled else states, rows[: 2 - is_pooled])
        else:
            self._output("sequence_output", states, [*rows, width])
            self._output("pooled_output", self._pooler(states), ["batch", width])
        return self._model

    def _node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input is the name of a result, or a NumPy constant."""
        name = f"{operator}_{len(self._graph.node)}"
        names: list[str] = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"{name}_input_{len(names)}")
            if not isinstance(value, str):
                constant = numpy_helper.from_array(np.asarray(value), names[-1])
                self._graph.initializer.append(constant)
        self._graph.node.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def _output(self, name: str, value: str, shape: list[Any]) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name], name))
        self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def _encoder(self, only_first: bool) -> str:
        """With `only_first`, the last layer is computed just at [CLS]: [B, 1, H]."""
        node = self._node
        is_real = node("Cast", "input_mask", to=TensorProto.BOOL)
        bias = node("Where", is_real, np.float32(0), np.float32(modeling.MASKED))
        bias = node("Unsqueeze", bias, _integers(1, 2))  # [B, 1, 1, N]
        x, layers = self._embeddings(), self._config.num_hidden_layers
        for index in range(layers):
            scope, seen = f"bert/encoder/layer_{index}", x
            if only_first and index == layers - 1:
                x = node("Gather", x, _integers(0), axis=1)
            context = self._attention(x, seen, bias, f"{scope}/attention/self")
            x = self._residual(context, x, f"{scope}/attention/output")
            inner = self._activate(self._dense(x, f"{scope}/intermediate/dense"))
            x = self._residual(inner, x, f"{scope}/output")
        return x

    def _embeddings(self) -> str:
        node = self._node
        words, segments, positions = (
            self._arrays[f"bert/embeddings/{name}_embeddings"]
            for name in ("word", "token_type", "position")
        )
        summed = node(
            "Add", node("Gather", words, "input_ids"), node("Gather", segments, "segment_ids")
        )
        places = node("Slice", positions, _integers(0), node("Shape", "input_ids", start=1))
        return self._norm(node("Add", summed, places), "bert/embeddings")

    def _attention(self, x: str, seen: str, bias: str, scope: str) -> str:
        node, heads = self._node, self._config.num_attention_heads
        size = self._config.hidden_size // heads

        def by_head(states: str, order: tuple[int, ...]) -> str:
            return node(
                "Transpose", node("Reshape", states, _integers(0, 0, heads, size)), perm=order
            )

        query = by_head(self._dense(x, f"{scope}/query", size**-0.5), (0, 2, 1, 3))  # [B, A, N, D]
        key = by_head(self._dense(seen, f"{scope}/key"), (0, 2, 3, 1))  # [B, A, D, N]
        value = by_head(self._dense(seen, f"{scope}/value"), (0, 2, 1, 3))
        weights = node("Softmax", node("Add", node("MatMul", query, key), bias))
        context = node("Transpose", node("MatMul", weights, value), perm=(0, 2, 1, 3))
        return node("Reshape", context, _integers(0, 0, heads * size))

    def _residual(self, x: str, shortcut: str, scope: str) -> str:
        return self._norm(self._node("Add", self._dense(x, f"{scope}/dense"), shortcut), scope)

    def _norm(self, x: str, scope: str) -> str:
        gamma, beta = (self._arrays[f"{scope}/LayerNorm/{name}"] for name in ("gamma", "beta"))
        epsilon = float(self._config.layer_norm_eps)
        return self._node("LayerNormalization", x, gamma, beta, epsilon=epsilon)

    def _activate(self, x: str) -> str:
        if (name := self._config.hidden_act.lower()) in _ACTIVATIONS:
            return self._node(_ACTIVATIONS[name], x)
        return self._node(
            "Gelu", x, approximate="tanh" if self._config.gelu_approximate else "none"
        )

    def _dense(self, x: str, scope: str, scale: float = 1) -> str:
        kernel, bias = (self._arrays[f"{scope}/{name}"] * scale for name in ("kernel", "bias"))
        product = (
            self._product_in_int8(x, kernel) if self._int8 else self._node("MatMul", x, kernel)
        )
        return self._node("Add", product, bias)

    def _product_in_int8(self, x: str, kernel: np.ndarray) -> str:
        """Each token has a scale of its own, and so has each column of the kernel.

        ONNX Runtime's quantizer has one scale for a whole batch. BERT's few huge activations then
        cost every token its precision, and a text's result depends on the texts beside it.
        """
        node, tiny, zero = self._node, np.float32(1e-12), np.uint8(128)
        steps = np.maximum(np.abs(kernel).max(0), tiny) / np.float32(_LARGEST_WEIGHT)
        peaks = node("Max", node("ReduceMax", node("Abs", x), _integers(-1)), tiny)  # [B, N, 1]
        rounded = node("QuantizeLinear", node("Div", x, peaks), np.float32(1 / 127), zero)
        product = node("MatMulInteger", rounded, np.rint(kernel / steps).astype(np.int8), zero)
        product = node("Mul", node("Cast", product, to=TensorProto.FLOAT), steps / np.float32(127))
        return node("Mul", product, peaks)

    def _pooler(self, states: str) -> str:
        first = self._node("Gather", states, np.int64(0), axis=1)
        kernel, bias = (self._arrays[f"bert/pooler/dense/{name}"] for name in ("kernel", "bias"))
        return self._node("Tanh", self._node("Gemm", first, kernel, bias))

    def _head(self, head: Head, states: str, rows: list[str]) -> None:
        kernel, bias = (self._arrays[name] for name in weight_names(head.scope))
        logits = self._node("Add", self._node("MatMul", states, kernel.T), bias)
        helper.set_model_props(self._model, {"head": head.name, "classes": str(len(bias))})
        outputs = _operators_of(head, len(bias))
        for name, (operator, column) in ({"logits": ("Identity", None)} | outputs).items():
            if column is None:
                self._output(name, self._node(operator, logits), [*rows, len(bias)])
            else:
                self._output(name, self._node(operator, logits, np.int64(column), axis=-1), [*rows])


def _operators_of(head: Head, classes: int) -> dict[str, tuple[str, int | None]]:
    """How each of the head's outputs is made from its logits, found by trying them on a sample."""
    sample = np.random.default_rng(0).normal(size=(3, classes)).astype(np.float32)
    known: dict[tuple[str, int | None], np.ndarray] = {
        ("Identity", None): sample,
        ("Softmax", None): scipy.special.softmax(sample, -1),
        ("Sigmoid", None): scipy.special.expit(sample),
        **{("Gather", column): sample[:, column] for column in range(classes)},
    }
    found = {}
    for name, output in head.outputs(ops.convert_to_tensor(sample)).items():
        value = ops.convert_to_numpy(output)
        alike = [k for k, x in known.items() if x.shape == value.shape and np.allclose(x, value)]
        if not alike:
            raise UserError(f"ONNX cannot hold the {head.name} head's output {name}.")
        found[name] = alike[0]
    return found


def _integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)
