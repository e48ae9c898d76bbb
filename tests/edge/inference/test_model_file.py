import json

import numpy as np
import onnx
import pytest

from hazecast_edge.common.errors import UserError
from hazecast_edge.inference.metadata import ALLOWED_OPERATORS, METADATA_KEY
from hazecast_edge.inference.model_file import Model, load_model, read_model_bytes
from tests.support.models import build_tiny_model

STARTER_BYTES = read_model_bytes("starter")


def override_metadata(overrides):
    """Return the starter with `overrides` in its metadata, or without metadata if it is None."""
    model = onnx.load_model_from_string(STARTER_BYTES)
    metadata = json.loads(model.metadata_props[0].value)
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(metadata | overrides)} if overrides else {})
    return model.SerializeToString()


def test_the_starter_is_small_and_site_independent():
    metadata, graph = load_model("starter").info, onnx.load_model_from_string(STARTER_BYTES).graph
    assert len(STARTER_BYTES) <= 500_000
    assert (metadata.channels, metadata.outlook_channels, metadata.utc_offset) == (("pm25",), (), None)
    assert {node.op_type for node in graph.node} <= ALLOWED_OPERATORS


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no ONNX file"),
        (b"time,pm25\n", "no ONNX file"),
        (STARTER_BYTES[:50_000], "damaged"),
        (override_metadata(None), "not a Hazecast model"),
        (override_metadata({"format": 3, "window": "new"}), "format 3"),
        (override_metadata({"window": "long"}), "metadata is damaged"),
        (override_metadata({"window": 100}), "differ from what its metadata says"),
        (build_tiny_model(channels=("pm25", "no2")), "differ from what its metadata says"),
        (override_metadata({"trained_targets": ["no2"]}), "lacks one of the outputs forecast_no2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_file_is_rejected_with_its_cause(data, cause):
    with pytest.raises(UserError, match=cause):
        Model(data)


def test_the_error_for_a_missing_file_names_its_path(tmp_path):
    with pytest.raises(UserError, match=r"no model file .*lost\.onnx"):
        load_model(str(tmp_path / "lost.onnx"))


def test_modified_weights_fail_the_test_vectors():
    model = onnx.load_model_from_string(STARTER_BYTES)
    weights = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weights.raw_data = np.frombuffer(weights.raw_data, np.float16)[::-1].tobytes()
    with pytest.raises(UserError, match="other results"):
        Model(model.SerializeToString()).check_vectors()
