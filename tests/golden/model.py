"""The golden replay's model. It only adds and multiplies, so every CPU gives the same output."""

import json

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WINDOW_HOURS, LEAD_COUNT = 100, 96
INPUT_SHAPES = {
    "own": [WINDOW_HOURS, 1],
    "others": [WINDOW_HOURS, 1],
    "outlook": [LEAD_COUNT, 1],
    "calendar": [3],
}
CONSTANTS = {
    "start": np.array([WINDOW_HOURS - 1]),
    "end": np.array([WINDOW_HOURS]),
    "axis": np.array([1]),
    "zero": np.float32(0),
    "half": np.float32(0.5),
    "quantile_factors": np.tile(np.float32([1.125, 0.75, 1, 1.5]), (LEAD_COUNT, 1)),
}
NODES = [  # operator, inputs, output
    ("Slice", "own start end axis", "latest"),
    ("Slice", "others start end axis", "neighbours"),
    ("IsNaN", "neighbours", "no_neighbours"),
    ("Where", "no_neighbours latest neighbours", "filled_neighbours"),
    ("Add", "latest filled_neighbours", "total"),
    ("Mul", "total half", "level"),
    ("IsNaN", "outlook", "no_outlook"),
    ("Where", "no_outlook zero outlook", "filled_outlook"),
    ("Add", "level filled_outlook", "median"),
    ("Mul", "median quantile_factors", "forecast"),
]


def build_model():
    """Return an ONNX file whose median is the mean of a sensor and its neighbours, plus the wind speed."""
    graph = helper.make_graph(
        [helper.make_node(operator, inputs.split(), [output]) for operator, inputs, output in NODES],
        "golden",
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["B", *shape])
            for name, shape in INPUT_SHAPES.items()
        ],
        [helper.make_tensor_value_info("forecast", TensorProto.FLOAT, ["B", LEAD_COUNT, 4])],
        [numpy_helper.from_array(value, name) for name, value in CONSTANTS.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    vector = {"hours": 48, "own": [[20, 0]], "others": [], "outlook": [], "expected": [22.5, 15, 20, 30] * 5}
    metadata = {"format": 1, "window": WINDOW_HOURS, "outlook_channels": ["wind_speed"], "vectors": [vector]}
    helper.set_model_props(model, {"hazecast": json.dumps(metadata)})
    return model.SerializeToString()
