"""Builds ONNX graphs from arithmetic on symbolic tensors. In shapes, B is the batch axis."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

# ONNX Runtime loads these from version 1.22. The onnx package's defaults are too new for any release.
IR_VERSION, OPSETS = 8, {"": 17, "ai.onnx.ml": 3}

_END_OF_AXIS = 2**31

type Operand = Tensor | ArrayLike


@dataclass(frozen=True)
class Tensor:
    """A symbolic value. Each operation adds a node to `graph` and returns the node's output.

    Methods that NumPy or ONNX also has are named as they are there.
    """

    graph: Graph
    name: str

    __array_ufunc__ = None  # makes NumPy defer `array @ tensor` to the reflected operators

    def apply_op(self, operator: str, *operands: Operand, **attributes: Any) -> Tensor:
        """Apply the ONNX `operator` to this tensor and `operands`."""
        return self.graph.add_op(operator, self, *operands, **attributes)

    def __add__(self, other: Operand) -> Tensor:
        return self.apply_op("Add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.apply_op("Sub", other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.apply_op("Mul", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.apply_op("Div", other)

    def __matmul__(self, other: Operand) -> Tensor:
        return self.apply_op("MatMul", other)

    def __rsub__(self, other: Operand) -> Tensor:
        return self.graph.add_op("Sub", other, self)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return self.graph.add_op("MatMul", other, self)

    def __abs__(self) -> Tensor:
        return self.apply_op("Abs")

    def log(self) -> Tensor:
        return self.apply_op("Log")

    def exp(self) -> Tensor:
        return self.apply_op("Exp")

    def relu(self) -> Tensor:
        return self.apply_op("Relu")

    def clip(self, low: float, high: float) -> Tensor:
        return self.apply_op("Clip", low, high)

    def reshape(self, *shape: int) -> Tensor:
        """Reshape as ONNX does: a size of 0 keeps that axis, and -1 is inferred."""
        return self.apply_op("Reshape", self.graph.add_integers(shape))

    def swap_last_axes(self) -> Tensor:
        """Swap the last two of three axes."""
        return self.apply_op("Transpose", perm=(0, 2, 1))

    def slice_axis(self, start: int, end: int | None = None, axis: int = -1) -> Tensor:
        """Return the range `start:end` of `axis`."""
        bounds = (self.graph.add_integers([bound]) for bound in (start, end or _END_OF_AXIS, axis))
        return self.apply_op("Slice", *bounds)

    def take_indices(self, indices: ArrayLike, axis: int = -1) -> Tensor:
        """Gather `indices` along `axis`."""
        return self.apply_op("Gather", self.graph.add_integers(indices), axis=axis)

    def fill_missing(self) -> tuple[Tensor, Tensor]:
        """Return the values with 0 in place of NaN, and a float mask that is 1 where they are present."""
        is_missing = self.apply_op("IsNaN")
        filled = self.apply_op(
            "Imputer", domain="ai.onnx.ml", imputed_value_floats=(0.0,), replaced_value_float=np.nan
        )
        return filled, 1 - is_missing.apply_op("Cast", to=onnx.TensorProto.FLOAT)


def concat_tensors(parts: Sequence[Tensor], axis: int = -1) -> Tensor:
    """Concatenate `parts` along `axis`."""
    return parts[0].apply_op("Concat", *parts[1:], axis=axis)


class Graph:
    """An ONNX graph under construction, with common subexpression and dead code elimination."""

    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: dict[Hashable, onnx.TensorProto] = {}
        self._nodes: dict[Hashable, onnx.NodeProto] = {}

    def add_input(self, name: str, *shape: int) -> Tensor:
        """Declare a float32 input of shape [B, *shape]."""
        self._inputs.append(_make_value_info(name, shape))
        return Tensor(self, name)

    def add_integers(self, value: ArrayLike) -> Tensor:
        """Add an int64 constant."""
        return self._add_constant(np.asarray(value, np.int64))

    def add_float16(self, value: ArrayLike) -> Tensor:
        """Add a constant that is stored as float16 and cast to float32 when the file is loaded."""
        return self._add_constant(np.asarray(value, np.float16)).apply_op("Cast", to=onnx.TensorProto.FLOAT)

    def add_op(self, operator: str, *operands: Operand, domain: str = "", **attributes: Any) -> Tensor:
        """Add a node and return its output. An operand that is no tensor becomes a float32 constant."""
        names = [
            (value if isinstance(value, Tensor) else self._add_constant(np.asarray(value, np.float32))).name
            for value in operands
        ]
        return self._add_node(helper.make_node(operator, names, [], domain=domain, **attributes))

    def splice_model(self, model: onnx.ModelProto, inputs: Mapping[str, Tensor], output_name: str) -> Tensor:
        """Copy the nodes of `model`, connected to `inputs`, and return its tensor `output_name`.

        Only the first output of each node is kept.
        """
        tensors = dict(inputs) | {
            constant.name: self._add_compact_constant(numpy_helper.to_array(constant))
            for constant in model.graph.initializer
        }
        for node in model.graph.node:
            names = [name and tensors[name].name for name in node.input]  # "" is an omitted optional input
            copy = helper.make_node(node.op_type, names, [], domain=node.domain)
            copy.attribute.extend(node.attribute)
            tensors[node.output[0]] = self._add_node(copy)
        return tensors[output_name]

    def build_model(self, **outputs: tuple[Tensor, Sequence[int]]) -> onnx.ModelProto:
        """Return the model that computes `outputs`: each a tensor and its shape after the batch axis."""
        nodes = [helper.make_node("Identity", [tensor.name], [name]) for name, (tensor, _) in outputs.items()]
        required = {tensor.name for tensor, _ in outputs.values()}
        for node in reversed(self._nodes.values()):
            if node.output[0] in required:
                nodes.append(node)
                required.update(node.input)
        graph = helper.make_graph(
            nodes[::-1],
            "hazecast",
            self._inputs,
            [_make_value_info(name, shape) for name, (_, shape) in outputs.items()],
            [constant for constant in self._constants.values() if constant.name in required],
        )
        opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets)

    def _add_compact_constant(self, array: np.ndarray) -> Tensor:
        """Add a constant, as float16 if it is a matrix of weights that loses nothing by it."""
        with np.errstate(over="ignore"):
            is_exact = array.dtype == np.float32 and (array.astype(np.float16) == array).all()
        return self.add_float16(array) if is_exact and array.size > 16 else self._add_constant(array)

    def _add_constant(self, array: np.ndarray) -> Tensor:
        key = array.dtype.str, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"c{len(self._constants)}")
        return Tensor(self, self._constants[key].name)

    def _add_node(self, node: onnx.NodeProto) -> Tensor:
        key = node.SerializeToString(deterministic=True)
        if key not in self._nodes:
            node.output.append(f"t{len(self._nodes)}")
            self._nodes[key] = node
        return Tensor(self, self._nodes[key].output[0])


def _make_value_info(name: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["B", *shape])
