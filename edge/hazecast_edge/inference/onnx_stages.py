"""Splits an ONNX file into stages and runs them, without the `onnx` package.

ONNX Runtime executes every node of a graph whichever outputs are requested. So each stage gets a session of
its own, on a copy of the graph that keeps only the nodes that the stage's outputs need.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnxruntime
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from hazecast_edge.data.arrays import Floats

INFERENCE_BATCH_SIZE = 64  # rows; keeps the graph's intermediate tensors in the CPU cache

type Schema = Mapping[str, Mapping[str, tuple[int, str]]]  # each message's fields, as (number, type)

# The fields of onnx.proto that pruning reads. Protobuf carries all others along as unknown fields.
_SCHEMA: Schema = {
    "ModelProto": {"graph": (7, "GraphProto"), "metadata_props": (14, "StringStringEntryProto")},
    "StringStringEntryProto": {"key": (1, "bytes"), "value": (2, "bytes")},
    "GraphProto": {
        "node": (1, "NodeProto"),
        "initializer": (5, "TensorProto"),
        "input": (11, "ValueInfoProto"),
        "output": (12, "ValueInfoProto"),
    },
    "NodeProto": {"input": (1, "bytes"), "output": (2, "bytes")},
    "TensorProto": {"name": (8, "bytes")},
    "ValueInfoProto": {"name": (1, "bytes")},
}


class Stage:
    """A CPU session. Loading from bytes prevents the graph from reading external data files."""

    def __init__(self, data: bytes, output_names: Sequence[str] | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # idle worker threads busy-wait
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        self._output_names = output_names
        # Both without the row axis.
        self.input_shapes = {tensor.name: tensor.shape[1:] for tensor in self._session.get_inputs()}
        self.output_shapes = [tensor.shape[1:] for tensor in self._session.get_outputs()]

    def run(self, tensors: Mapping[str, Floats], batch_size: int = INFERENCE_BATCH_SIZE) -> list[Floats]:
        """Return the outputs for all rows of `tensors`, of which the stage takes those that it declares."""
        inputs = {name: np.asarray(tensors[name], np.float32) for name in self.input_shapes}
        batches = [
            self._session.run(
                self._output_names, {name: rows[start : start + batch_size] for name, rows in inputs.items()}
            )
            for start in range(0, max(map(len, inputs.values()), default=1), batch_size)
        ]
        if len(batches) == 1:
            return list(batches[0])
        return [np.concatenate(output) for output in zip(*batches, strict=True)]


class OnnxFile:
    """The constructor raises unless `data` is an ONNX model with one graph."""

    def __init__(self, data: bytes) -> None:
        self._data, self._model = data, _get_model_class().FromString(data)
        if len(self._model.graph) != 1:
            raise ValueError(f"it holds {len(self._model.graph)} graphs instead of one")

    def get_property(self, key: str) -> bytes | None:
        entries = (entry for entry in self._model.metadata_props if entry.key == [key.encode()])
        return next((b"".join(entry.value) for entry in entries), None)

    def open_stage(self, output_names: Sequence[str] | None) -> Stage:
        """Return the stage that computes `output_names`, or the whole graph for None."""
        if output_names is None:
            return Stage(self._data)
        model, needed = _get_model_class().FromString(self._data), {name.encode() for name in output_names}
        graph = model.graph[0]
        _keep_named(graph.output, needed)
        if len(graph.output) != len(needed):
            raise ValueError(f"it lacks one of the outputs {', '.join(output_names)}")
        for index in reversed(range(len(graph.node))):  # ONNX sorts nodes topologically
            if needed.isdisjoint(graph.node[index].output):
                del graph.node[index]
            else:
                needed.update(graph.node[index].input)
        _keep_named(graph.input, needed)
        _keep_named(graph.initializer, needed)
        return Stage(model.SerializeToString(), [*output_names])


def build_model_class(schema: Schema) -> Any:
    """Return a ModelProto class in which every field is repeated, so that no occurrence is overwritten."""
    field = descriptor_pb2.FieldDescriptorProto
    scalar_types = {"bytes": field.TYPE_BYTES, "uint64": field.TYPE_UINT64}
    file = descriptor_pb2.FileDescriptorProto(name="outline.proto")
    for type_name, fields in schema.items():
        message = file.message_type.add(name=type_name)
        for name, (number, field_type) in fields.items():
            kind = (
                {"type": scalar_types[field_type]}
                if field_type in scalar_types
                else {"type_name": field_type}
            )
            message.field.add(name=name, number=number, label=field.LABEL_REPEATED, **kind)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("ModelProto"))


@cache
def _get_model_class() -> Any:
    return build_model_class(_SCHEMA)


def _keep_named(messages: Any, names: set[bytes]) -> None:
    for index in reversed(range(len(messages))):
        if names.isdisjoint(messages[index].name):
            del messages[index]
