"""Translates a traced TensorFlow graph into the standard operators of ONNX."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import helper, numpy_helper, reference

from pert_lib.messages import UserError

OPSET = 20  # The first ONNX opset that has Gelu.
Value = Any  # The name of a node's result, or a NumPy constant.
# TensorFlow ops that map to a single ONNX operator with the same inputs.
_DIRECT_EQUIVALENTS = {
    **{x: x for x in ("Mul", "Sub", "Neg", "Exp", "Log", "Sqrt", "Erf", "Equal", "Less", "Range")},
    **{x: x for x in ("Greater", "Relu", "Sigmoid", "Softmax", "Softplus", "Tanh")},
    "AddV2": "Add", "BiasAdd": "Add", "RealDiv": "Div", "Maximum": "Max", "Minimum": "Min",
    "LogicalNot": "Not", "SelectV2": "Where", "MatMul": "MatMul", "BatchMatMulV2": "MatMul",
}  # fmt: skip
_TRANSPOSING = ("transpose_a", "transpose_b", "adj_x", "adj_y")


class Translator:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}

    def graph(self, traced: Any, weights: Iterable[tf.Variable]) -> onnx.GraphProto:
        """`traced` is a concrete function from a dict of tensors to another."""
        (inputs,), _ = traced.structured_input_signature
        by_handle = {id(weight.handle): weight for weight in weights}
        values = {
            inner.name: by_handle[id(outer)].numpy() for outer, inner in traced.graph.captures
        }
        values |= {f"{name}:0": name for name in inputs}
        for op in traced.graph.get_operations():
            if op.outputs and op.outputs[0].name not in values:
                results = self.translate(op, *(values[x.name] for x in op.inputs))
                results = results if isinstance(results, list) else [results]
                values.update(zip((x.name for x in op.outputs), results, strict=False))
        outputs = tf.nest.pack_sequence_as(traced.structured_outputs, traced.outputs)
        for name, tensor in outputs.items():
            self._nodes.append(helper.make_node("Identity", [values[tensor.name]], [name], name))
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        constants = (
            numpy_helper.from_array(x, n) for n, x in self._constants.items() if n in needed
        )
        return helper.make_graph(nodes[::-1], "bert", _typed(inputs), _typed(outputs), constants)

    def node(self, operator: str, *inputs: Value, **attributes: Any) -> Value:
        """Adds a node or, if its inputs are all constants, computes it at once."""
        name = f"{operator}_{len(self._nodes)}"
        names = [x if isinstance(x, str) else f"{name}_input_{i}" for i, x in enumerate(inputs)]
        known = {n: np.asarray(x) for n, x in zip(names, inputs, strict=True) if n is not x}
        node = helper.make_node(operator, names, [name], name, **attributes)
        if len(known) == len(inputs):
            return reference.ReferenceEvaluator(node).run(None, known)[0]
        self._constants |= known
        self._nodes.append(node)
        return name

    def translate(self, op: tf.Operation, *inputs: Value) -> Value | list[Value]:
        node, dtype = self.node, op.outputs[0].dtype
        match op.type, inputs:
            case "Const", _:
                return np.asarray(tf.get_static_value(op.outputs[0]))
            case "Identity" | "ReadVariableOp", (x,):
                return x
            case name, _ if name in _DIRECT_EQUIVALENTS and not _transposes(op):
                return node(_DIRECT_EQUIVALENTS[name], *inputs)
            case "Cast", (x,):
                return self._cast(x, dtype)
            case "Shape", (x,):
                return self._cast(node("Shape", x), dtype)
            case "OnesLike" | "ZerosLike", (x,):
                filler = dtype.as_numpy_dtype(op.type == "OnesLike")
                return node("Expand", filler, node("Shape", x))
            case "Square", (x,):
                return node("Mul", x, x)
            case "Rsqrt", (x,):
                return node("Reciprocal", node("Sqrt", x))
            case "Mean" | "Sum" | "Max", (x, np.ndarray() as axes):
                keeps = int(op.get_attr("keep_dims"))
                return node(f"Reduce{op.type}", x, integers(*axes.flat), keepdims=keeps)
            case "Cumsum", (x, np.ndarray() as axis):
                directions = {name: int(op.get_attr(name)) for name in ("exclusive", "reverse")}
                return node("CumSum", x, axis, **directions)
            case "Reshape", (x, shape):
                return node("Reshape", x, self._cast(shape, tf.int64))
            case "Transpose", (x, np.ndarray() as order):
                return node("Transpose", x, perm=order.tolist())
            case "ExpandDims", (x, np.ndarray() as axis):
                return node("Unsqueeze", x, integers(*axis.flat))
            case "GatherV2", (x, indices, axis) if not op.get_attr("batch_dims"):
                return node("Gather", x, indices, axis=int(axis))
            case "ConcatV2", (*parts, axis):
                return node("Concat", *parts, axis=int(axis))
            case "Pack", parts:
                axis = op.get_attr("axis")
                return node(
                    "Concat", *(node("Unsqueeze", x, integers(axis)) for x in parts), axis=axis
                )
            case "Unpack", (x,):
                indices = np.arange(len(op.outputs))
                return [node("Gather", x, index, axis=op.get_attr("axis")) for index in indices]
            case "StridedSlice", (x, np.ndarray() as begin, np.ndarray() as end, steps) if (
                min(steps) > 0
            ):
                return self._slice(op, x, zip(begin, end, steps, strict=True))
        raise UserError(
            f"PERT cannot write {op.name} ({op.type}) in ONNX. Choose another `format`."
        )

    def _cast(self, x: Value, dtype: tf.DType) -> Value:
        return self.node("Cast", x, to=_element_type(dtype))

    def _slice(self, op: tf.Operation, x: Value, parts: Iterable[tuple[int, int, int]]) -> Value:
        """Translates a StridedSlice, one axis at a time.

        `parts` holds a (begin, end, step) for each index expression. Bit i of each of the op's
        masks, such as `begin_mask`, applies to the i-th expression.
        """
        axis, count = 0, op.inputs[1].shape[0]
        for place, (begin, end, step) in enumerate(parts):
            marks = {name for name in op.node_def.attr if name.endswith("_mask")}
            marks = {name.removesuffix("_mask") for name in marks if op.get_attr(name) >> place & 1}
            if "shrink_axis" in marks:
                x = self.node("Gather", x, np.int64(begin), axis=axis)
                continue
            if "ellipsis" in marks:
                axis += op.inputs[0].shape.rank - count + op.get_attr("new_axis_mask").bit_count()
            elif "new_axis" in marks:
                x = self.node("Unsqueeze", x, integers(axis))
            elif marks != {"begin", "end"} or step > 1:
                bounds = 0 if "begin" in marks else begin, 2**62 if "end" in marks else end
                x = self.node("Slice", x, *map(integers, (*bounds, axis, step)))
            axis += 1
        return x


def integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def _transposes(op: tf.Operation) -> bool:
    return any(op.get_attr(name) for name in _TRANSPOSING if name in op.node_def.attr)


def _element_type(dtype: tf.DType) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype.as_numpy_dtype))


def _typed(tensors: Mapping[str, Any]) -> list[onnx.ValueInfoProto]:
    described = []
    for name, x in tensors.items():
        shape = [size or ("length" if axis else "batch") for axis, size in enumerate(x.shape)]
        described.append(helper.make_tensor_value_info(name, _element_type(x.dtype), shape))
    return described
