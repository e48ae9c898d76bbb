"""Inspects the operators and tensors of an ONNX file before ONNX Runtime loads it, without `onnx`."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf.message import DecodeError

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.inference.metadata import ALLOWED_OPERATORS
from hazecast_edge.inference.onnx_stages import build_model_class

_ALLOWED_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")

# Every path in onnx.proto from a model to a node or a tensor. Each field is (number, type).
SCHEMA = {
    "ModelProto": {
        "graph": (7, "GraphProto"),
        "training_info": (20, "TrainingInfoProto"),
        "functions": (25, "FunctionProto"),
    },
    "TrainingInfoProto": {"initialization": (1, "GraphProto"), "algorithm": (2, "GraphProto")},
    "FunctionProto": {"node": (7, "NodeProto"), "attribute_proto": (11, "AttributeProto")},
    "GraphProto": {
        "node": (1, "NodeProto"),
        "initializer": (5, "TensorProto"),
        "sparse_initializer": (15, "SparseTensorProto"),
    },
    "NodeProto": {"op_type": (4, "bytes"), "attribute": (5, "AttributeProto"), "domain": (7, "bytes")},
    "AttributeProto": {
        "t": (5, "TensorProto"),
        "g": (6, "GraphProto"),
        "tensors": (10, "TensorProto"),
        "graphs": (11, "GraphProto"),
        "sparse_tensor": (22, "SparseTensorProto"),
        "sparse_tensors": (23, "SparseTensorProto"),
    },
    "SparseTensorProto": {"values": (1, "TensorProto"), "indices": (2, "TensorProto")},
    "TensorProto": {"external_data": (13, "bytes"), "data_location": (14, "uint64")},
}


def check_onnx_contents(data: bytes) -> None:
    """Raise BadMessageError if `data` uses an operator outside ALLOWED_OPERATORS or external tensor data."""
    # ONNX Runtime parses a file with this magic number as its own format, even if it is also valid ONNX.
    if data[4:8] == b"ORTM":
        raise BadMessageError("the model is in ONNX Runtime's own format, not ONNX")
    try:
        model = _build_model_class().FromString(data)
    except DecodeError:
        raise BadMessageError("the model is not an ONNX file, or is cut short") from None
    for type_name, message in _walk_messages(model, "ModelProto"):
        if type_name == "TensorProto" and (message.external_data or any(message.data_location)):
            raise BadMessageError("the model refers to external data")
        if type_name == "NodeProto":
            _check_operator(message)


def _check_operator(node: Any) -> None:
    # As in every protobuf parser, the last occurrence of a repeated scalar field applies.
    domain, name = ([b"", *values][-1].decode(errors="replace") for values in (node.domain, node.op_type))
    if domain not in _ALLOWED_DOMAINS or name not in ALLOWED_OPERATORS:
        operator = f"{domain}.{name}".lstrip(".")
        raise BadMessageError(f"the model uses the forbidden operator {operator[:80]!r}")


def _walk_messages(message: Any, type_name: str) -> Iterator[tuple[str, Any]]:
    """Yield `message` and its descendants, each with its type name. The parser limits the depth to 100."""
    yield type_name, message
    for name, (_, field_type) in SCHEMA[type_name].items():
        if field_type in SCHEMA:
            for child in getattr(message, name):
                yield from _walk_messages(child, field_type)


@cache
def _build_model_class() -> Any:
    return build_model_class(SCHEMA)
