from contextlib import suppress

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.inference.metadata import ALLOWED_OPERATORS
from hazecast_edge.inference.model_file import read_model_bytes
from hazecast_edge.updates.verification.onnx_contents import SCHEMA, check_onnx_contents
from tests.support.models import build_tiny_model, make_external, make_node

VALID_MODEL = build_tiny_model()


def test_schema_covers_every_path_to_a_node_or_tensor():
    def reaches_node_or_tensor(message, seen=()):
        children = [field.message_type for field in message.fields if field.message_type]
        return message.name in ("NodeProto", "TensorProto") or any(
            reaches_node_or_tensor(child, (*seen, message)) for child in children if child not in seen
        )

    for type_name, fields in SCHEMA.items():
        onnx_fields = getattr(onnx, type_name).DESCRIPTOR.fields_by_name
        assert {name: number for name, (number, _) in fields.items()} == {
            name: onnx_fields[name].number for name in fields
        }
        assert {name: field_type for name, (_, field_type) in fields.items() if field_type in SCHEMA} == {
            name: field.message_type.name
            for name, field in onnx_fields.items()
            if field.message_type and reaches_node_or_tensor(field.message_type)
        }


def test_starter_and_test_models_are_accepted():
    assert check_onnx_contents(read_model_bytes("starter")) is check_onnx_contents(VALID_MODEL) is None


def make_attribute_injector(value):
    return lambda model: model.graph.node[0].attribute.append(helper.make_attribute("x", value))


def make_subgraph(nodes=(), tensors=()):
    return helper.make_graph(nodes, "inner", [], [], tensors)


EXTERNAL_TENSOR = make_external(numpy_helper.from_array(np.float32([1]), "w"))
SPARSE_TENSOR = helper.make_sparse_tensor(numpy_helper.from_array(np.float32([1]), "v"), EXTERNAL_TENSOR, [2])
LOOP_NODE = make_node("Loop", "a", "b")

NESTED_VIOLATIONS = {
    "constant": ("external", make_attribute_injector(EXTERNAL_TENSOR)),
    "list of tensors": ("external", make_attribute_injector([EXTERNAL_TENSOR])),
    "sparse constant": ("external", make_attribute_injector(SPARSE_TENSOR)),
    "sparse initializer": ("external", lambda model: model.graph.sparse_initializer.append(SPARSE_TENSOR)),
    "subgraph's tensor": ("external", make_attribute_injector([make_subgraph(tensors=[EXTERNAL_TENSOR])])),
    "function's default": (
        "external",
        lambda model: model.functions.add().attribute_proto.append(
            helper.make_attribute("x", EXTERNAL_TENSOR)
        ),
    ),
    "subgraph": ("'Loop'", make_attribute_injector(make_subgraph([LOOP_NODE]))),
    "function": ("'Loop'", lambda model: model.functions.add(name="Add").node.append(LOOP_NODE)),
    "training": ("'Loop'", lambda model: model.training_info.add().algorithm.node.append(LOOP_NODE)),
    "another domain": (
        "'com.microsoft.Add'",
        lambda model: model.graph.node.add(op_type="Add", domain="com.microsoft"),
    ),
}


@pytest.mark.parametrize("location", NESTED_VIOLATIONS)
def test_nested_violation_is_detected(location):
    expected_error, inject = NESTED_VIOLATIONS[location]
    inject(model := onnx.load_from_string(VALID_MODEL))
    with pytest.raises(BadMessageError, match=expected_error):
        check_onnx_contents(model.SerializeToString())


def encode_field(number, content):
    assert len(content) < 128
    return bytes([number << 3 | 2, len(content)]) + content


@pytest.mark.parametrize(
    "suffix",
    [
        encode_field(7, encode_field(1, encode_field(4, b"Loop"))),
        encode_field(7, encode_field(1, encode_field(4, b"Add") + encode_field(4, b"Loop"))),
    ],
    ids=["a second graph, which parsers merge", "a second operator, which overrides the first"],
)
def test_repeated_field_is_parsed_as_onnx_parses_it(suffix):
    assert onnx.load_from_string(VALID_MODEL + suffix).graph.node[-1].op_type == "Loop"
    with pytest.raises(BadMessageError, match="'Loop'"):
        check_onnx_contents(VALID_MODEL + suffix)


def test_onnx_runtime_format_is_rejected():
    with pytest.raises(BadMessageError, match="own format"):
        check_onnx_contents(encode_field(2, b"..ORTM") + VALID_MODEL)


def test_deep_nesting_is_rejected():
    model = onnx.ModelProto()
    inner = model.graph
    for _ in range(200):
        inner = inner.node.add(op_type="Add").attribute.add().g
    with pytest.raises(BadMessageError, match="not an ONNX file"):
        check_onnx_contents(model.SerializeToString())


@given(st.integers(0, 400), st.binary(max_size=4))
def test_corrupt_file_is_accepted_only_without_forbidden_operators(offset, corruption):
    data = VALID_MODEL[:offset] + corruption + VALID_MODEL[offset + len(corruption) :]
    with suppress(BadMessageError, DecodeError):
        check_onnx_contents(data)
        assert {node.op_type for node in onnx.load_from_string(data).graph.node} <= ALLOWED_OPERATORS
