"""Tiny ONNX models, valid or defective. Run those that hang or exhaust memory only in a subprocess."""

import msgspec
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from hazecast_edge.inference.metadata import METADATA_KEY, CheckVector, ModelMetadata
from hazecast_edge.inference.model_file import Model

WINDOW = 100


def make_node(operator, inputs, output, **attributes):
    return helper.make_node(operator, inputs.split(), [output], **attributes)


def _build_square_matrix(side):
    """Return nodes and constants of a matrix that depends on the input, which prevents constant folding."""
    nodes = [make_node("ReduceMean", "last", "one", keepdims=0), make_node("Expand", "one side", "square0")]
    return nodes, {"side": np.array([side, side])}


def _add_matrix_minimum(nodes, constants, matrix):
    return [
        *nodes,
        make_node("ReduceMin", matrix, "least", keepdims=0),
        make_node("Add", "last least", "level"),
    ], constants


def _build_endless_computation():
    nodes, constants = _build_square_matrix(2000)
    nodes += [make_node("MatMul", f"square{n} square0", f"square{n + 1}") for n in range(2000)]
    return _add_matrix_minimum(nodes, constants, "square2000")


# Each returns the nodes and constants that compute `level` from `last`, the newest reading.
DEFECTS = {
    None: lambda: ([make_node("Identity", "last", "level")], {}),
    "hang": _build_endless_computation,
    "memory": lambda: _add_matrix_minimum(*_build_square_matrix(20_000), "square0"),
    "nan": lambda: (
        [make_node("Sub", "minus last", "below"), make_node("Sqrt", "below", "level")],
        {"minus": -1.0},
    ),
    # Passes verification, but raises an error for a reading of 300 µg/m³ or more.
    "fails live": lambda: (
        [
            make_node("Div", "last limit", "share"),
            make_node("Cast", "share", "index", to=TensorProto.INT64),
            make_node("Gather", "unit index", "one"),
            make_node("Mul", "last one", "level"),
        ],
        {"limit": 300.0, "unit": np.float32([1])},
    ),
}


def build_tiny_model(offset=0.0, defect=None, padding=0, spread=0.3, **metadata):
    """Return an ONNX file that forecasts the newest reading plus `offset`, with `padding` extra bytes."""
    nodes, constants = DEFECTS[defect]()
    constants |= {
        "from": np.array([WINDOW - 1]),
        "to": np.array([WINDOW]),
        "axis": np.array([1]),
        "offset": float(offset),
        "bands": np.tile(np.float32([1, 1 - min(spread, 1), 1, 1 + spread]), (96, 1)),
    }
    shapes = {"own": [WINDOW, 1], "others": [WINDOW, 1], "outlook": [96, 0], "calendar": [3]}
    graph = helper.make_graph(
        [
            make_node("Slice", "own from to axis", "last"),
            *nodes,
            make_node("Add", "level offset", "median"),
            make_node("Mul", "median bands", "forecast"),
        ],
        "tiny",
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["B", *shape])
            for name, shape in shapes.items()
        ],
        [helper.make_tensor_value_info("forecast", TensorProto.FLOAT, ["B", 96, 4])],
        [
            numpy_helper.from_array(np.float32(value) if isinstance(value, float) else value, name)
            for name, value in constants.items()
        ],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    model.doc_string = np.random.default_rng(0).bytes(padding // 2).hex()
    vector = CheckVector(hours=48, own=[(20, 5)], others=[], outlook=[])
    if defect in (None, "fails live"):
        expected = (
            Model(_serialize_with_metadata(model, ModelMetadata(format=1, window=WINDOW)))
            .evaluate_vector(vector)
            .tolist()
        )
    else:
        expected = [0.0] * 20
    vectors = (msgspec.structs.replace(vector, expected=expected),)
    return _serialize_with_metadata(
        model, ModelMetadata(**{"format": 1, "window": WINDOW, "vectors": vectors} | metadata)
    )


def _serialize_with_metadata(model, metadata):
    helper.set_model_props(model, {METADATA_KEY: msgspec.json.encode(metadata).decode()})
    return model.SerializeToString()


def modify_model(data, modify):
    model = onnx.load_from_string(data)
    modify(model)
    return model.SerializeToString()


def make_external(tensor):
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="weights.bin")
    return tensor
